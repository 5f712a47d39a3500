//! Exit statuses, and the report of an error that ends a command.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use feedflip_core::config::ConfigError;
use feedflip_core::error::{Error, StoreError};
use feedflip_engine::Outcome;

use crate::output::printable;

/// An exit status. Variants are ordered by severity, not by code: a command on several feeds exits
/// with the most severe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    Skipped,
    Held,
    Failed,
    Usage,
}

impl Exit {
    /// Prints the error that ended a command.
    pub fn report(error: &anyhow::Error) -> Self {
        // The reader of the output, such as `head`, has closed the pipe. That is not a failure.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
        {
            return Self::Done;
        }
        let _ = writeln!(io::stderr(), "error: {}", printable(&describe(error)));
        if let Some(Error::Damaged { name, .. }) = error.downcast_ref()
            && let Some(advice) = way_out(name)
        {
            let _ = writeln!(io::stderr(), "{}", printable(&advice));
        }
        let is_config =
            error.is::<ConfigError>() || matches!(error.downcast_ref(), Some(Error::Config(_)));
        if is_config { Self::Usage } else { Self::Failed }
    }
}

/// The error and its causes, on one line.
fn describe(error: &anyhow::Error) -> String {
    let mut texts = Vec::new();
    for link in error.chain() {
        texts.push(link.to_string());
        // The text of these two already includes their cause.
        if link.is::<Error>() || link.is::<StoreError>() {
            break;
        }
    }
    texts.join(": ")
}

/// What to do about the damaged file `name`.
fn way_out(name: &str) -> Option<String> {
    match Vec::from_iter(name.split('/'))[..] {
        ["feeds", feed, ..] => Some(format!("`verify {feed}` lists all damage, and the way out.")),
        ["events", stream, "generations", ..] => {
            Some(format!("`events recount {stream}` makes it again from the archive."))
        }
        _ => None,
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Published | Outcome::Unchanged => Self::Done,
            Outcome::Skipped => Self::Skipped,
            Outcome::Held => Self::Held,
            Outcome::Failed => Self::Failed,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::Held => 3,
            Exit::Skipped => 4,
        })
    }
}
