//! What the portal and the database must hold once all is calm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use feedflip_core::record::Mapping;
use feedflip_engine::Message;
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::actor::Actor;
use super::database::{SITE, check_tables, shown_version};
use super::portal::{PORTAL, Style, is_refused};
use super::world::{CoveragePoint, FEED, World};

/// Ticks alone have to bring each destination to the active version, less what it has refused.
pub async fn check(world: &Arc<World>) {
    for _ in 0..4 {
        tokio::time::sleep(Duration::from_secs(600)).await;
        world.post(&Message::tick(world.now()));
        world.settle().await;
    }
    for name in [PORTAL, SITE] {
        let status =
            Actor::calmly(world, async |engine| engine.destinations.destination(FEED, name).await)
                .await;
        assert!(status.up_to_date && !status.sending, "the delivery is not over: {status:?}");
    }
    check_portal(world).await;
    check_database(world).await;
}

async fn parked_at(world: &Arc<World>, destination: &str) -> BTreeSet<String> {
    Actor::calmly(world, async |engine| {
        let parked = engine.destinations.parked(FEED, destination, "").await?;
        parked.map_ok(|parked| parked.id).try_collect().await
    })
    .await
}

async fn check_database(world: &Arc<World>) {
    let contents = world.database.contents().clone();
    let active = world.item()["head"]["version"].as_u64().filter(|version| *version > 0);
    assert_eq!(shown_version(&contents), active, "the database is behind");
    let Some(rows) = contents.rows else { return };
    let config = Actor::calmly(world, async |engine| engine.config().await).await;
    let mapping = Mapping::new(&config.feeds[FEED], &config.feeds[FEED].destinations[SITE]);
    let refused = check_tables(world, &mapping, &rows);
    assert_eq!(parked_at(world, SITE).await, refused, "the wrong ones are parked at the database");
}

async fn check_portal(world: &Arc<World>) {
    let config = Actor::calmly(world, async |engine| engine.config().await).await;
    let filter = json!(config.feeds[FEED].destinations[PORTAL].filter);
    let mut wanted = world.audit().model.objects.clone();
    wanted.retain(|_, object| filter != format!("price != {}", object["price"]));
    let refused = Vec::from_iter(wanted.extract_if(.., |_, object| is_refused(object)));
    let parked = parked_at(world, PORTAL).await;
    assert_eq!(
        parked,
        refused.into_iter().map(|(id, _)| id).collect(),
        "the wrong ones are parked"
    );
    let mut listed = listed_by_own_ids(world).await;
    listed.retain(|id, _| !parked.contains(id));
    assert_eq!(listed, wanted, "the portal is not the active version");
}

async fn listed_by_own_ids(world: &Arc<World>) -> BTreeMap<String, Value> {
    if world.portal_style != Style::AssignsIds {
        return world.shared().portal.objects.clone();
    }
    let (ids, mut ledger) = (world.shared().portal.own_ids(), BTreeMap::new());
    for id in ids {
        let deliveries = Actor::calmly(world, async |engine| engine.reader.why(FEED, &id).await)
            .await
            .deliveries;
        ledger
            .extend(deliveries.into_iter().find(|at| at.destination == PORTAL).map(|at| (id, at)));
    }
    let (listed, has_stray) = world.shared().portal.by_own_ids(&ledger);
    if has_stray {
        world.see(CoveragePoint::CreatedTwice);
    }
    listed
}
