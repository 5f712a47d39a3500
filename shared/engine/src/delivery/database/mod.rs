//! Delivery to a database: its tables go from one whole version to the next.
//!
//! The [`Position`] in the database says what the tables show. From it, `plan` decides on a load,
//! `changes` lists what that load stages, and `sender` carries it out. `checker` goes the same way
//! but only compares. The destination's state record just follows the position, for `status`.

mod changes;
mod checker;
mod coverage;
mod plan;
mod position;
mod sender;
#[cfg(test)]
mod tests;

use feedflip_core::error::{Error, SinkError};

pub(super) use self::checker::{DatabaseChecker, Verdict};
pub use self::position::Position;
pub(super) use self::sender::DatabaseSender;

/// Why work on a database has stopped.
pub(super) enum Stop {
    Database(SinkError),
    Own(Error),
}

impl From<SinkError> for Stop {
    fn from(error: SinkError) -> Self {
        Self::Database(error)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

impl Stop {
    /// Splits a result into feedflip's own error, outside, and the database's, inside.
    pub fn split<T>(result: Result<T, Self>) -> Result<Result<T, SinkError>, Error> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Database(error)) => Ok(Err(error)),
            Err(Self::Own(error)) => Err(error),
        }
    }
}
