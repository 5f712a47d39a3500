//! The port for a database destination.
//!
//! A *load* takes the tables to one version. Its changes are first put into a *stage*, tables that
//! no site reads, in steps that are each committed. One transaction then applies the stage and
//! stores the new [`Position`].
//!
//! A [`Database`] remembers the position and the stage as it last saw or left them, and every
//! write fails if either has changed since. So of two senders at most one gets through.

use async_trait::async_trait;
use feedflip_core::config::Destination;
use feedflip_core::error::SinkError;
use feedflip_core::record::{Mapping, Rows};
use jiff::Timestamp;

use crate::delivery::Parked;
pub use crate::delivery::Position;

/// Reaches the databases that a feed names.
#[async_trait]
pub trait Databases: Send + Sync {
    async fn connect(
        &self,
        config: &Destination,
        mapping: &Mapping,
        purpose: Purpose,
    ) -> Result<(Box<dyn Database>, Survey), SinkError>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Load,
    /// Nothing in the database changes: the stage is temporary, and is only compared.
    Compare,
}

/// What a database held when it was connected to.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    pub position: Option<Position>,
    /// If there is a stage that can be added to: the last id in it, which is empty if it has none.
    pub staged_up_to: Option<String>,
    /// In the order of the mapping's tables.
    pub tables: Vec<TableSurvey>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TableSurvey {
    pub has_rows: bool,
    /// Whether it exists, with every column of the mapping.
    pub has_columns: bool,
    pub has_indexes: bool,
}

/// One connection. After an error it is of no further use, and dropping it undoes what is not
/// committed.
#[async_trait]
pub trait Database: Send {
    /// Stores `position`, adds the columns that existing tables lack, and makes an empty stage.
    /// For a comparison it only makes the stage.
    async fn begin_load(&mut self, position: &Position) -> Result<(), SinkError>;

    /// Adds `changes`, which are in order of id, to the stage: all or none. An object that does not
    /// fit its columns is staged as parked since `now`.
    async fn stage(&mut self, changes: Vec<RowChange>, now: Timestamp) -> Result<(), SinkError>;

    /// Begins the transaction that [`Database::commit`] ends, and applies the stage in it. If
    /// `is_full`, the rows of ids that the stage lacks are deleted.
    async fn apply(&mut self, is_full: bool, now: Timestamp) -> Result<Applied, SinkError>;

    /// The next objects that are staged as parked, in order of id. None are left if it is empty.
    async fn next_parked(&mut self) -> Result<Vec<Parked>, SinkError>;

    /// Makes the applied stage visible together with `position`, removes the stage, and adds the
    /// missing indexes. After an error it may have done so all the same.
    async fn commit(&mut self, position: &Position) -> Result<(), SinkError>;

    /// What [`Database::apply`] would do.
    async fn compare(&mut self, is_full: bool) -> Result<Comparison, SinkError>;
}

#[derive(Debug, Clone, PartialEq)]
pub enum RowChange {
    Write {
        id: String,
        rows: Rows,
    },
    Remove {
        id: String,
    },
    /// The object's rows stay as they are.
    Park(Parked),
}

impl RowChange {
    pub fn id(&self) -> &str {
        match self {
            Self::Write { id, .. } | Self::Remove { id } | Self::Park(Parked { id, .. }) => id,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Applied {
    /// The objects and removals that the tables have taken.
    pub accepted: u64,
    /// Those that they have refused, by a constraint or a trigger.
    pub refused: Vec<Parked>,
    /// For each table, whether it now has any row.
    pub has_rows: Vec<bool>,
}

#[derive(Debug, Clone, Default)]
pub struct Comparison {
    /// The SQL that would change the site's tables.
    pub statements: Vec<String>,
    pub differences: Vec<RowDifference>,
}

/// The rows of one table that are wrong in one way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RowDifference {
    pub table: String,
    pub kind: DifferenceKind,
    pub rows: u64,
    /// The ids of the first of them.
    pub ids: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DifferenceKind {
    Missing,
    Changed,
    Surplus,
}
