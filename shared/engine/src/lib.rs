//! The roles of feedflip and the protocol between them, free of any back end.
//!
//! An [`Engine`] is built from [`Dependencies`]. Whatever delivers its queue, Lambda or a loop in
//! one process, passes each [`Message`] to [`Engine::handle`]. The engine spawns nothing, and takes
//! time and randomness from its ports, so a seed can replay any interleaving.
//!
//! A changed record goes through three roles:
//!
//! 1. `coordinator`: `scan` reads it, the `detector` finds it changed, and the `outbox` sends it in
//!    a batch.
//! 2. `worker`: the `processor` applies the feed's rules to it, and writes its object.
//! 3. `finalizer`: `gather` collects the results, `decide` asks the guard, and `flip` publishes.
//!
//! The other roles start from a published version: `delivery`, `reading`, `operator` and `upkeep`.
//! Each role is a type that holds only the ports it uses. All of them build on `feed_store` and on
//! the pure state machine in `state`, and none knows of the [`Engine`].
//!
//! `docs/architecture.md` gives the protocol, and the reason for each step.
//!
//! This crate is internal to feedflip, whose interface is its commands, routes and files.

mod coordinator;
mod delivery;
mod dependencies;
mod engine;
mod feed_store;
mod finalizer;
mod follow_up;
mod message;
mod operator;
pub mod ports;
mod rate;
mod reading;
mod report;
mod run;
mod scheduler;
mod state;
mod streams;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod upkeep;
mod usage;
mod worker;

pub use self::delivery::{
    Action, Delivered, Delivery, DeliveryOptions, DeliveryReader, DeliveryState, DestinationStatus,
    Inspector, ObjectDelivery, Parked, Step, TablesVerified,
};
pub use self::dependencies::{Dependencies, Tuning};
pub use self::engine::Engine;
pub use self::message::{Message, Role, RunOptions};
pub use self::operator::Operator;
pub use self::rate::limiter::RateLimiter;
pub use self::reading::{
    CachedReader, Change, Following, HeldRun, HistoryEntry, ObjectExplanation, ObjectPage,
    ObjectState, Reader, Rejected, Running, Stage, Status, StatusReader,
};
pub use self::report::{Counts, Outcome, Report, RunKind};
pub use self::streams::Streams;
pub use self::upkeep::{Collected, Collector, Compactor, Recovery, Upkeep, Verified, Verifier};
pub use self::usage::Usage;
