//! What the tests share: a back end in memory, and the simulation that runs on it.

pub mod simulation;
