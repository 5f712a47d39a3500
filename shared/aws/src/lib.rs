//! The AWS back end: state in DynamoDB, files in S3, and work fanned out over SQS.

mod account;
mod bucket;
mod client;
#[cfg(feature = "lambda")]
pub mod lambda;
mod queues;
mod resources;
mod table;

pub use self::account::Account;
pub use self::bucket::Bucket;
pub use self::client::Aws;
pub use self::resources::Resources;
pub use self::table::Table;
