//! Counts the archive's batches, one after another.

use std::time::Duration;

use feedflip_core::error::{Error, Result};
use feedflip_core::format;
use feedflip_core::time::{age, later};
use jiff::Timestamp;
use tracing::{info, warn};

use super::Verdicts;
use super::batch_counter::{BatchCounter, BatchCounts, CountedBatch};
use super::layout::StreamLayout;
use super::state::{Generation, Lane, StreamState, Turn, Witness};
use crate::engine::Engine;
use crate::message::Job;

/// How long a batch is left to the one who has begun it.
const TURN: Duration = Duration::from_secs(120);
const POLL_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    Counted,
    /// It is another's turn, and that one will go on to the end.
    Busy,
    Idle,
}

impl Engine {
    /// Sees to it that `batch` is counted, and returns what became of its events.
    pub async fn count_through(&self, stream: &str, batch: u64) -> Result<Verdicts> {
        loop {
            let state = self.stream_state(stream).await?;
            let Some(active) = state.active.filter(|active| active.counted >= batch) else {
                self.count_or_wait(stream, Lane::Active).await?;
                continue;
            };
            // Whoever has found it this caller's turn relies on it for the batches that follow.
            if active.counted < state.archived && active.turn.is_none() {
                self.send(Job::Count { stream: stream.to_owned() }).await?;
            }
            let tally: BatchCounts =
                self.read_document(&StreamLayout(stream).tally(active.number, batch)).await?;
            return Ok(tally.verdicts);
        }
    }

    /// Counts the batches that wait, and goes on with a recount, unless another is doing so. What
    /// is left at `hand_over_at` goes to a successor.
    pub async fn count_waiting(&self, stream: &str, hand_over_at: Option<Timestamp>) -> Result<()> {
        loop {
            let active = self.count_next(stream, Lane::Active).await?;
            if active != Step::Counted
                && self.count_next(stream, Lane::Next).await? != Step::Counted
            {
                return Ok(());
            }
            // Each hop has counted a batch, so the archive bounds this chain of messages.
            if hand_over_at.is_some_and(|at| self.now() >= at) {
                return self.send(Job::Count { stream: stream.to_owned() }).await;
            }
        }
    }

    pub(super) async fn count_or_wait(&self, stream: &str, lane: Lane) -> Result<()> {
        if self.count_next(stream, lane).await? == Step::Busy {
            self.dependencies.clock.sleep(POLL_EVERY).await;
        }
        Ok(())
    }

    async fn count_next(&self, stream: &str, lane: Lane) -> Result<Step> {
        let Some(seen) = self.stream_state(stream).await?.lagging(lane).cloned() else {
            return Ok(Step::Idle);
        };
        if let Some(turn) = &seen.turn
            && self.is_live(turn).await
        {
            return Ok(Step::Busy);
        }
        let turn =
            Some(Turn { holder: self.dependencies.state.holder(), ends: later(self.now(), TURN) });
        let set_turn = |from: &Option<Turn>, to: &Option<Turn>, state: &mut StreamState| {
            let is_as_seen =
                |now: &&mut Generation| now.counted == seen.counted && now.turn == *from;
            state.generation(seen.number).filter(is_as_seen).map(|now| now.turn.clone_from(to))
        };
        if self.update_stream(stream, |state| set_turn(&seen.turn, &turn, state)).await?.is_none() {
            return Ok(Step::Busy);
        }
        if let Err(error) = self.count_batch(stream, lane, &seen).await {
            // A recount cannot get past damage, and would make every tick fail.
            let ends_recount = lane == Lane::Next && matches!(error, Error::Damaged { .. });
            let give_up = |state: &mut StreamState| {
                if set_turn(&turn, &None, state).is_some() && ends_recount {
                    state.next.take_if(|next| next.number == seen.number);
                }
            };
            // If this fails too, the turn runs out.
            let _ = self.update_stream(stream, give_up).await;
            return Err(error);
        }
        let at_least = self.dependencies.tuning.tallies_per_fold;
        if seen.counted + 1 >= seen.folded + at_least {
            self.fold(stream, seen.number, at_least).await?;
        }
        Ok(Step::Counted)
    }

    async fn is_live(&self, turn: &Turn) -> bool {
        // One that ends much later than any would was taken by a clock far ahead.
        let left = age(self.now(), turn.ends);
        let is_running = !left.is_zero() && left <= 2 * TURN;
        is_running && !self.is_gone(turn.holder.as_deref()).await
    }

    async fn count_batch(&self, stream: &str, lane: Lane, generation: &Generation) -> Result<()> {
        let (layout, number) = (StreamLayout(stream), generation.counted + 1);
        let config = &self.definition(stream, &generation.definition).await?;
        let batch = &self.read_batch(stream, number).await?;
        // A recount must not sync its events' objects all over again.
        let target = match lane {
            Lane::Active => self.config().await?.stream(stream)?.sync.clone(),
            Lane::Next => None,
        };
        let object = target.as_ref().map(|target| &target.id);
        let counter = BatchCounter { engine: self, stream, config, generation, batch, object };
        let Some(CountedBatch { tally, aside, objects, nameless, witness }) =
            counter.batch().await?
        else {
            return Ok(());
        };
        let mut files =
            vec![(layout.tally(generation.number, number), format::encode(&tally).into())];
        if !aside.is_empty() {
            files.push((layout.aside(generation.number, number), format::encode_lines(aside)));
        }
        self.dependencies.blobs.put(files).await?;
        if let Some(target) = &target {
            self.ask_for_sync(stream, number, target.feed.as_str(), objects).await?;
            if nameless > 0 {
                warn!(stream, batch = number, "{nameless} events have no `{}` to sync", target.id);
            }
        }
        let now = self.now();
        if self
            .update_stream(stream, |state| enter(state, generation, &tally, witness, now))
            .await?
            && lane == Lane::Active
        {
            info!(stream, batch = number, "[event summary] {}", tally.verdicts);
        }
        Ok(())
    }
}

/// The one write that makes a tally count. Returns whether this attempt was the first.
fn enter(
    state: &mut StreamState,
    attempt: &Generation,
    tally: &BatchCounts,
    witness: Option<Witness>,
    now: Timestamp,
) -> bool {
    if !state.awaits(attempt) {
        return false;
    }
    let is_active = state.active.as_ref().is_some_and(|active| active.number == attempt.number);
    let revises = tally.table.slots().any(|slot| slot.closes <= state.closed_through);
    let revision = (is_active && revises).then(|| state.revise());
    if let Some(generation) = state.generation(attempt.number) {
        (generation.counted, generation.turn) = (generation.counted + 1, None);
        generation.witness = witness.or(generation.witness);
        generation.revised.extend(revision.map(|revision| (generation.counted, revision)));
    }
    if is_active {
        state.totals += tally.verdicts;
        // Under a steady backlog, this is how periods close.
        state.closed_through = state.closed_through.max(tally.received.min(now));
        state.close_periods(now);
    }
    state.switch_if_ready();
    true
}
