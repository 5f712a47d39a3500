//! The rules and the protocol of feedflip, free of any back end.
//!
//! An [`Engine`] is built from the traits in [`ports`]. Whatever delivers its queue, Lambda or a
//! loop in one process, passes each [`Message`] to [`Engine::handle`]. The engine spawns nothing
//! and takes time and randomness from its ports, so a seed can replay any interleaving.
//!
//! A changed record goes through the three roles in turn:
//!
//! 1. `coordinator`: `scan` reads it, the `ledger` finds it changed, and the `outbox` sends it in a batch.
//! 2. `worker`: `judge` takes it through `record::pipeline`, and writes its object.
//! 3. `finalizer`: `gather` collects the results, `decide` asks the guard, and `flip` publishes.
//!
//! `docs/architecture.md` gives the protocol and why each step of it is there.
//!
//! This crate is internal to feedflip, whose interface is its commands, routes and files.

mod concurrent;
mod coordinator;
mod delivery;
mod engine;
mod events;
mod finalizer;
mod message;
mod monitor;
pub mod ports;
mod rate;
mod reading;
mod run;
mod state;
mod store;
mod upkeep;
mod worker;

pub use self::delivery::{
    Delivered, DeliveryOptions, DeliveryState, DestinationStatus, ObjectDelivery, Parked,
};
pub use self::engine::{ConfigSource, Dependencies, Engine, Tuning};
pub use self::events::{
    CountQuery, PeriodCount, Recounted, SetAside, StreamStatus, Verdict, Verdicts, as_event_lines,
};
pub use self::message::{Message, Role, RunId, RunOptions};
pub use self::monitor::alert::{Alert, AlertKind, Condition};
pub use self::monitor::metric::{Metric, Sample, Subject};
pub use self::monitor::report::{Counts, Outcome, Report, RunKind};
pub use self::monitor::usage::Usage;
pub use self::rate::limiter::RateLimiter;
pub use self::reading::history::{Change, HistoryEntry, ObjectExplanation, ObjectState};
pub use self::reading::reader::{ObjectPage, Reader};
pub use self::reading::status::{Following, HeldRun, Running, Stage, Status};
pub use self::reading::version::Rejected;
pub use self::store::{Op, holds_objects};
pub use self::upkeep::{Collected, Verified};
