//! What the engine needs from the world, beyond the ports of the store. Back ends and connectors
//! implement these traits.

mod database;
mod photos;
mod pool;
mod runtime;
mod sink;
mod source;

pub use self::database::*;
pub use self::photos::*;
pub use self::pool::*;
pub use self::runtime::*;
pub use self::sink::*;
pub use self::source::*;
