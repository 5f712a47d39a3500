//! The errors of feedflip's libraries.
//!
//! An [`Error`] says what happened, and its [`ErrorKind`] says what the caller should do about it.
//! Its text is complete and includes the cause, because it ends up in reports and alerts. The cause
//! itself is kept as the error's `source`.

use std::sync::Arc;

use jiff::Timestamp;

use crate::config::ConfigError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, or just a text.
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why an operation did not finish.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The source could not be read to its end.
    #[error(transparent)]
    Source(#[from] SourceError),
    /// A call to the back end failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Another invocation has taken over the work, or ended it. There is nothing left to do.
    #[error("the run was taken over or ended elsewhere")]
    LostLock,
    /// What is asked for does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The version that is asked for has been collected. The text says which are left.
    #[error("{0}")]
    NotKept(String),
    /// An argument or an input is not acceptable.
    #[error("{0}")]
    Invalid(String),
    /// The request does not fit the present state. The text says what can be done.
    #[error("{0}")]
    Conflict(String),
    /// Something stored is gone, or is not what was written.
    #[error("{name} is damaged: {problem}")]
    Damaged {
        name: String,
        #[source]
        problem: Cause,
    },
    /// Something stored or queued was written by a later release.
    #[error(
        "{name} has format {found}, and this feedflip reads up to format {newest}: upgrade feedflip"
    )]
    NewerFormat { name: String, found: u32, newest: u32 },
}

/// What the caller should do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// Correct the configuration, or the name that was looked up in it.
    Config,
    /// Ask for something that exists.
    NotFound,
    /// Start again from a version that is still kept.
    Gone,
    /// Correct the input.
    Invalid,
    /// Look at the present state, and decide again.
    Conflict,
    /// Retry later.
    Transient,
    /// Tell a person: no retry will help.
    Permanent,
}

impl Error {
    pub fn damaged(name: &str, problem: impl Into<Cause>) -> Self {
        Self::Damaged { name: name.to_owned(), problem: problem.into() }
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Config(_) => ErrorKind::Config,
            Self::NotFound(_) => ErrorKind::NotFound,
            Self::NotKept(_) => ErrorKind::Gone,
            Self::Invalid(_) => ErrorKind::Invalid,
            Self::Conflict(_) | Self::LostLock => ErrorKind::Conflict,
            Self::Source(SourceError::Failed(_))
            | Self::Damaged { .. }
            | Self::NewerFormat { .. } => ErrorKind::Permanent,
            Self::Source(_) | Self::Store(_) => ErrorKind::Transient,
        }
    }
}

/// Turns [`Error::Damaged`] into `None`, for a caller that can do without the file.
pub fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// A failed call to a back end. A write that fails this way may still have happened.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot {action}: {reason}")]
pub struct StoreError {
    action: String,
    reason: String,
    #[source]
    cause: Arc<dyn std::error::Error + Send + Sync>,
}

impl StoreError {
    /// `action` completes the words "cannot …".
    pub fn new(action: impl Into<String>, cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        Self::explained(action, cause.to_string(), cause)
    }

    /// The same, for a `cause` whose own text says less than `reason` does.
    pub fn explained(action: impl Into<String>, reason: String, cause: impl Into<Cause>) -> Self {
        Self { action: action.into(), reason, cause: cause.into().into() }
    }
}

/// Why a source could not be read.
///
/// The text reaches reports, so it holds no secret. For the same reason the underlying error is not
/// kept: it may quote a URL or a header.
#[derive(Debug, Clone, thiserror::Error)]
pub enum SourceError {
    /// Asking again will not help. The run fails.
    #[error("{0}")]
    Failed(String),
    /// The failure may be transient. The run keeps its progress for the next attempt.
    #[error("{0}")]
    Interrupted(String),
    /// The source may not be asked again soon enough to wait for it.
    #[error("{reason}")]
    Deferred { until: Timestamp, reason: String },
    /// This scan cannot go on without a gap, but a new one may succeed.
    #[error("the source changed while it was read")]
    Changed,
}

impl SourceError {
    pub fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        if let Self::Failed(text) | Self::Interrupted(text) | Self::Deferred { reason: text, .. } =
            &mut self
        {
            *text = reword(text);
        }
        self
    }
}

/// Why a destination could not be reached or written. The text holds no secret.
#[derive(Debug, Clone, thiserror::Error)]
pub enum SinkError {
    /// It will not work until a person steps in.
    #[error("{0}")]
    Failed(String),
    /// The failure may be transient.
    #[error("{0}")]
    Interrupted(String),
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn an_error_names_its_cause_and_keeps_it() {
        let error = Error::from(StoreError::new("read a", io::Error::other("the disk is full")));
        assert_eq!(error.to_string(), "cannot read a: the disk is full");
        assert_eq!(error.source().unwrap().to_string(), "the disk is full");
        assert_eq!(error.kind(), ErrorKind::Transient);
    }
}
