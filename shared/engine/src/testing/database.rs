//! A database in memory that keeps the promises of the [`Database`] port, and no more.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use feedflip_core::config::Destination;
use feedflip_core::error::SinkError;
use feedflip_core::record::{Mapping, Rows};
use jiff::Timestamp;

use crate::Parked;
use crate::ports::{
    Applied, Comparison, Database, Databases, Position, Purpose, RowChange, Survey, TableSurvey,
};

/// A value that does not fit its column.
pub const MISFIT: &str = "4";
/// A value that a constraint of the tables refuses.
pub const REFUSED: &str = "6";

/// Clones share their contents. It is only loaded, never compared.
#[derive(Clone, Default)]
pub struct MemoryDatabase(Arc<Mutex<Contents>>);

#[derive(Debug, Clone, Default)]
pub struct Contents {
    pub position: Option<Position>,
    /// Each object's rows, if the tables exist.
    pub rows: Option<BTreeMap<String, Rows>>,
    pub stage: Option<Vec<RowChange>>,
    /// The ids that have been staged, for a test to take.
    pub staged_ids: Vec<String>,
    /// Whether the reply to the next commit is lost.
    pub loses_reply: bool,
}

pub fn has_value(rows: &Rows, value: &str) -> bool {
    rows.iter().flatten().flatten().any(|cell| cell.as_deref() == Some(value))
}

impl MemoryDatabase {
    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }
}

#[async_trait]
impl Databases for MemoryDatabase {
    async fn connect(
        &self,
        _: &Destination,
        mapping: &Mapping,
        _: Purpose,
    ) -> Result<(Box<dyn Database>, Survey), SinkError> {
        let Contents { position, rows, stage, .. } = self.contents().clone();
        let last_id = |stage: &Vec<RowChange>| stage.last().map_or("", RowChange::id).to_owned();
        let table = TableSurvey {
            has_rows: rows.as_ref().is_some_and(|rows| !rows.is_empty()),
            has_columns: rows.is_some(),
            has_indexes: true,
        };
        let survey = Survey {
            position: position.clone(),
            staged_up_to: stage.as_ref().map(last_id),
            tables: vec![table; mapping.tables.len()],
        };
        let connection = Connection {
            database: self.clone(),
            position,
            staged: stage.map(|stage| stage.len()),
            had_tables: rows.is_some(),
            applied: BTreeMap::new(),
            parked: Vec::new(),
        };
        Ok((Box::new(connection), survey))
    }
}

struct Connection {
    database: MemoryDatabase,
    /// What it last saw or left.
    position: Option<Position>,
    staged: Option<usize>,
    had_tables: bool,
    /// The rows as its open transaction has them.
    applied: BTreeMap<String, Rows>,
    parked: Vec<Parked>,
}

impl Connection {
    /// Changes the contents, unless someone else has.
    fn write(&mut self, change: impl FnOnce(&mut Contents)) -> Result<(), SinkError> {
        let summary = |contents: &Contents| {
            let Contents { position, stage, rows, .. } = contents;
            (position.clone(), stage.as_ref().map(Vec::len), rows.is_some())
        };
        let mut contents = self.database.contents();
        if summary(&contents) != (self.position.clone(), self.staged, self.had_tables) {
            return Err(SinkError::Interrupted("it has been changed meanwhile".to_owned()));
        }
        change(&mut contents);
        (self.position, self.staged, self.had_tables) = summary(&contents);
        Ok(())
    }
}

#[async_trait]
impl Database for Connection {
    async fn begin_load(&mut self, position: &Position) -> Result<(), SinkError> {
        self.write(|contents| {
            contents.position = Some(position.clone());
            contents.stage = Some(Vec::new());
        })
    }

    async fn stage(&mut self, changes: Vec<RowChange>, now: Timestamp) -> Result<(), SinkError> {
        self.write(|contents| {
            let stage = contents.stage.as_mut().unwrap();
            for change in changes {
                let last = stage.last().map(RowChange::id);
                assert!(last < Some(change.id()), "{change:?} is staged after {last:?}");
                contents.staged_ids.push(change.id().to_owned());
                stage.push(match change {
                    RowChange::Write { id, rows } if has_value(&rows, MISFIT) => {
                        RowChange::Park(Parked::new(&id, false, "it does not fit", now))
                    }
                    change => change,
                });
            }
        })
    }

    async fn apply(&mut self, is_full: bool, now: Timestamp) -> Result<Applied, SinkError> {
        self.write(|_| ())?;
        let Contents { rows, stage, .. } = self.database.contents().clone();
        let (stage, mut applied) = (stage.unwrap(), Applied::default());
        self.applied = rows.unwrap_or_default();
        self.applied.retain(|id, _| !is_full || stage.iter().any(|change| change.id() == id));
        for change in stage {
            match change {
                RowChange::Park(parked) => self.parked.push(parked),
                RowChange::Write { id, rows } if has_value(&rows, REFUSED) => {
                    applied.refused.push(Parked::new(&id, false, "it is refused", now));
                }
                RowChange::Write { id, rows } => {
                    self.applied.insert(id, rows);
                    applied.accepted += 1;
                }
                RowChange::Remove { id } => {
                    applied.accepted += u64::from(self.applied.remove(&id).is_some());
                }
            }
        }
        applied.has_rows = vec![!self.applied.is_empty()];
        Ok(applied)
    }

    async fn next_parked(&mut self) -> Result<Vec<Parked>, SinkError> {
        Ok(self.parked.drain(..self.parked.len().min(2)).collect())
    }

    async fn commit(&mut self, position: &Position) -> Result<(), SinkError> {
        let rows = std::mem::take(&mut self.applied);
        self.write(|contents| {
            (contents.position, contents.rows) = (Some(position.clone()), Some(rows));
            contents.stage = None;
        })?;
        match std::mem::take(&mut self.database.contents().loses_reply) {
            true => Err(SinkError::Interrupted("its reply was lost".to_owned())),
            false => Ok(()),
        }
    }

    async fn compare(&mut self, _: bool) -> Result<Comparison, SinkError> {
        unreachable!("comparing is tested on real databases")
    }
}
