//! Counts the archive again, beside the counts that are being read.

use feedflip_core::config::{Per, StreamConfig};
use feedflip_core::error::{Error, Result, unless_damaged};
use feedflip_core::time::later;
use jiff::Timestamp;
use serde::Serialize;

use super::event::period_of;
use super::state::{Carried, Generation, Lane, StreamState};
use crate::engine::Engine;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Recounted {
    pub stream: String,
    pub definition: String,
    pub batches: u64,
    /// If the archive no longer has all events: periods before this have kept their old counts.
    pub kept_before: Option<Timestamp>,
}

impl Engine {
    /// Rebuilds the counts by the configured definition, and switches to them. If it is cut short,
    /// the same call or a tick goes on with it.
    pub async fn recount(&self, stream: &str, includes_late: bool) -> Result<Recounted> {
        let config = self.config().await?;
        let config = config.stream(stream)?;
        let archived = self.open_stream(stream, config).await?;
        // What is folded is what a period keeps, if the archive no longer reaches back to it. A
        // damaged tally is no obstacle, since its batch is counted again.
        let old = self.stream_state(stream).await?.active.unwrap_or_default();
        unless_damaged(self.fold(stream, old.number, 1).await)?;
        let number = loop {
            if let Some(number) = self.begin_recount(stream, config, includes_late).await? {
                break number;
            }
        };
        loop {
            let mut state = self.stream_state(stream).await?;
            if let Some(active) = state.active.as_ref().filter(|active| active.number == number) {
                if active.counted < archived {
                    self.count_or_wait(stream, Lane::Active).await?;
                    continue;
                }
                return Ok(Recounted {
                    stream: stream.to_owned(),
                    definition: active.label(),
                    batches: active.counted - state.forgotten.through,
                    kept_before: active.carried.map(|carried| carried.before),
                });
            }
            if state.generation(number).is_none() {
                return Err(Error::Conflict(
                    "another recount has taken the place of this one".into(),
                ));
            }
            self.count_or_wait(stream, Lane::Next).await?;
        }
    }

    /// Returns the number of the generation, or `None` after losing a race.
    async fn begin_recount(
        &self,
        stream: &str,
        config: &StreamConfig,
        includes_late: bool,
    ) -> Result<Option<u64>> {
        let definition = self.pin_definition(stream, config).await?;
        let seen = self.stream_state(stream).await?;
        let is_wanted = |next: &&Generation| {
            next.definition == definition && (next.late_through > 0) == includes_late
        };
        if let Some(next) = seen.next.as_ref().filter(is_wanted) {
            return Ok(Some(next.number));
        }
        let (start, late_through) =
            (seen.forgotten.through, if includes_late { seen.archived } else { 0 });
        let next = Generation {
            definition,
            late_through,
            counted: start,
            folded: start,
            ..Generation::default()
        };
        let next = self.carry_over(stream, config, &seen, next).await?;
        self.update_stream(stream, |state| {
            if (state.forgotten, state.folds, state.generations)
                != (seen.forgotten, seen.folds, seen.generations)
            {
                return None;
            }
            (state.folds, state.generations) = (state.folds + 1, state.generations + 1);
            state.next = Some(Generation { number: state.generations, ..next.clone() });
            state.switch_if_ready();
            Some(state.generations)
        })
        .await
    }

    /// Starts `next` with the old counts of the days that may have had events in forgotten batches.
    /// Those batches are all folded.
    pub(super) async fn carry_over(
        &self,
        stream: &str,
        config: &StreamConfig,
        state: &StreamState,
        next: Generation,
    ) -> Result<Generation> {
        let (Some(last_received), Some(active)) = (state.forgotten.last_received, &state.active)
        else {
            return Ok(next);
        };
        let old = self.definition(stream, &active.definition).await?;
        let latest = later(last_received, config.future.0.max(old.future.0));
        let before = period_of(latest, Per::Day, &old.timezone).1;
        let mut files = self.read_summary(active.summary.as_deref()).await?;
        files.retain(|slot, _| slot.start < before);
        // One that was rebuilt from its files has carried further than it has folded.
        let through = active.carried.map_or(0, |carried| carried.through).max(active.folded);
        Ok(Generation {
            summary: Some(self.write_summary(stream, state.folds + 1, files).await?),
            carried: Some(Carried { before, through }),
            ..next
        })
    }
}
