//! The worker: validates a batch of records and writes the good ones.

use feedflip_aws::lambda::{Role, serve};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    serve(Role::Worker).await
}
