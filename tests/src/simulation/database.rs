//! A database with faults in front of it, which has to show one whole version after each write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use feedflip_core::config::Destination;
use feedflip_core::error::SinkError;
use feedflip_core::record::{Mapping, Rows};
use feedflip_engine::Parked;
use feedflip_engine::ports::{
    Applied, Comparison, Database, Databases, Position, Purpose, RowChange, Survey,
};
use feedflip_engine::testing::database::{Contents, MISFIT, REFUSED, has_value};
use jiff::Timestamp;

use super::actor::Actor;
use super::world::{CoveragePoint, World};

pub const SITE: &str = "site";

pub struct Connector(pub Arc<Actor>);

struct Connection {
    actor: Arc<Actor>,
    mapping: Mapping,
    database: Box<dyn Database>,
    has_begun: bool,
}

#[async_trait]
impl Databases for Connector {
    async fn connect(
        &self,
        config: &Destination,
        mapping: &Mapping,
        purpose: Purpose,
    ) -> Result<(Box<dyn Database>, Survey), SinkError> {
        let actor = Arc::clone(&self.0);
        let connect = actor.world.database.connect(config, mapping, purpose);
        let (database, survey) = call(&actor, "connect", connect).await?;
        let connection = Connection { actor, mapping: mapping.clone(), database, has_begun: false };
        Ok((Box::new(connection), survey))
    }
}

/// Makes a call with the faults of a write. Unless it is a commit, the tables must not change.
async fn call<T>(
    actor: &Actor,
    name: &str,
    work: impl Future<Output = Result<T, SinkError>>,
) -> Result<T, SinkError> {
    let world = &actor.world;
    let checked = async {
        let before = world.database.contents().rows.clone();
        let result = work.await;
        let is_commit = name == "commit" && result.is_ok();
        assert!(is_commit || world.database.contents().rows == before, "{name} changed the tables");
        if result.is_err() {
            world.see(CoveragePoint::DatabaseSenderFenced);
        }
        Ok(result)
    };
    actor.write(name, checked).await.map_err(|error| SinkError::Interrupted(error.to_string()))?
}

#[async_trait]
impl Database for Connection {
    async fn begin_load(&mut self, position: &Position) -> Result<(), SinkError> {
        self.has_begun = true;
        call(&self.actor, "begin load", self.database.begin_load(position)).await
    }

    async fn stage(&mut self, changes: Vec<RowChange>, now: Timestamp) -> Result<(), SinkError> {
        if !self.has_begun {
            self.actor.world.see(CoveragePoint::DatabaseLoadResumed);
        }
        call(&self.actor, "stage", self.database.stage(changes, now)).await
    }

    async fn apply(&mut self, is_full: bool, now: Timestamp) -> Result<Applied, SinkError> {
        call(&self.actor, "apply", self.database.apply(is_full, now)).await
    }

    async fn next_parked(&mut self) -> Result<Vec<Parked>, SinkError> {
        call(&self.actor, "read parked", self.database.next_parked()).await
    }

    async fn commit(&mut self, position: &Position) -> Result<(), SinkError> {
        let Self { actor, mapping, database, .. } = self;
        let (world, mut is_committed) = (&actor.world, false);
        let commit = async {
            let before = world.database.contents().clone();
            database.commit(position).await?;
            assert!(
                shown_version(&before) <= position.shown.map(|load| load.version),
                "it went back"
            );
            check_tables(world, mapping, &before.rows.unwrap_or_default());
            is_committed = true;
            Ok(())
        };
        let result = call(actor, "commit", commit).await;
        if is_committed && result.is_err() {
            world.see(CoveragePoint::DatabaseCommitReplyLost);
        }
        result
    }

    async fn compare(&mut self, _: bool) -> Result<Comparison, SinkError> {
        unreachable!("the simulated operator does not compare")
    }
}

/// Unless the tables are gone.
pub fn shown_version(contents: &Contents) -> Option<u64> {
    contents.rows.as_ref().and(contents.position.as_ref()?.shown).map(|load| load.version)
}

/// The tables have to equal the version that their position names, but for the objects that they
/// cannot take, which keep their `old` rows. Returns the ids of those.
pub fn check_tables(
    world: &World,
    mapping: &Mapping,
    old: &BTreeMap<String, Rows>,
) -> BTreeSet<String> {
    let contents = world.database.contents().clone();
    let version = shown_version(&contents).expect("the tables show a version");
    let (mut expected, mut parked) = (BTreeMap::new(), BTreeSet::new());
    for (id, object) in world.audit().objects_at(version) {
        let rows = match mapping.rows(object.to_string().as_bytes()).expect("every price maps") {
            Some(rows) if has_value(&rows, MISFIT) || has_value(&rows, REFUSED) => {
                parked.insert(id.clone());
                old.get(id).cloned()
            }
            rows => rows,
        };
        expected.extend(rows.map(|rows| (id.clone(), rows)));
    }
    assert_eq!(contents.rows, Some(expected), "the tables are not version {version}");
    parked
}
