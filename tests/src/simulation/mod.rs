//! A deterministic simulation of the real engine.
//!
//! One seed drives time, scheduling, the operator and every fault. After each write the design's
//! promises are checked against a simple model, and once the faults stop the feed has to converge.
//! A broken promise panics.

mod actor;
mod audit;
mod database;
mod destinations;
mod events;
mod follower;
mod log;
mod model;
mod photos;
mod portal;
mod script;
mod source;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use tracing_subscriber::layer::SubscriberExt;

pub use self::world::CoveragePoint;
use self::world::World;

/// What a seed came to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Summary {
    /// A hash of every call to a port, with its time.
    pub trace: u64,
    pub sights: BTreeMap<CoveragePoint, u64>,
}

/// Runs one seed: every sixth a stream of events, as many a feed with photos, and the others a
/// plain feed, half of them with a follower. `is_verbose` prints every call and log line.
pub fn simulate(seed: u64, is_verbose: bool) -> Result<Summary, String> {
    let run = || {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.expect("a runtime needs only memory").block_on(async {
            let world = World::new(seed, is_verbose);
            let _log = tracing::subscriber::set_default(
                tracing_subscriber::registry().with(log::Log(world.clone())),
            );
            match seed % 3 {
                _ if world.has_photos => photos::play(&world).await,
                0 => events::play(&world).await,
                _ => script::play(&world).await,
            }
            world.summary()
        })
    };
    catch_unwind(run).map_err(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        format!("seed {seed}: {}", text.unwrap_or("panicked"))
    })
}

/// Runs `seeds` on all cores. Returns how often each thing was seen, or the lowest seed's failure.
pub fn simulate_all(seeds: Range<u64>) -> Result<BTreeMap<CoveragePoint, u64>, String> {
    const POISON: &str = "a seed's panic is caught before it gets here";
    let (seeds, results) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let next = || seeds.lock().expect(POISON).next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let result =
                        simulate(seed, false).inspect_err(|_| *seeds.lock().expect(POISON) = 0..0);
                    results.lock().expect(POISON).insert(seed, result);
                }
            });
        }
    });
    let mut sights = BTreeMap::new();
    for result in results.into_inner().expect(POISON).into_values() {
        result?
            .sights
            .into_iter()
            .for_each(|(sight, count)| *sights.entry(sight).or_default() += count);
    }
    Ok(sights)
}
