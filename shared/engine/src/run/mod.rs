//! What the three roles share, and what begins and ends their runs.

pub(crate) mod batch;
pub(crate) mod catch_up;
pub(crate) mod defer;
pub(crate) mod hand_off;
pub(crate) mod lease;
pub(crate) mod manual;
pub(crate) mod pinned;
pub(crate) mod schedule;
pub(crate) mod tick;
