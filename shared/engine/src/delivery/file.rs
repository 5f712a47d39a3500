//! Replaces a file with the active version.

use std::sync::{Arc, Mutex, PoisonError};

use feedflip_core::error::{Error, Result, SinkError};
use feedflip_core::record::{Object, parse};
use futures::{StreamExt, TryStreamExt, future, stream};

use super::backlog::{Parked, ParkedLine};
use super::sender::{Delivered, Sender};
use super::state::{DestinationState, Goal};
use crate::feed_store::export;

/// What `where` has made of the objects so far.
#[derive(Default)]
struct Sifted {
    kept: u64,
    undecided: Vec<Parked>,
}

impl Sender<'_> {
    pub async fn write_file(&self) -> Result<Delivered> {
        loop {
            let (feed, state) =
                (self.delivery.feeds.state(self.target.feed).await?, self.state().await?);
            let Some(goal) = feed.head.as_ref().map(|head| state.goal(self.config, head)) else {
                return Ok(Delivered::Done);
            };
            if self.is_outdated().await? {
                return Ok(Delivered::Done);
            }
            if let Some(until) = state.paused_until(self.delivery.runtime.now()) {
                match self.wait(&state, until).await {
                    Some(deferred) => return Ok(deferred),
                    None => continue,
                }
            }
            let written = match self.holding(self.write_version(goal.version)).await {
                Ok(Ok(sifted)) => self.note_written(&state, goal, sifted).await,
                Ok(Err(error)) => {
                    self.fail(&error).await?;
                    continue;
                }
                Err(error) => Err(error),
            };
            // The lease does not fence the file, so this may have replaced a successor's newer one.
            if let Err(Error::LostLock) = written {
                self.have_all_sent_again().await?;
            }
            return written.map(|()| Delivered::Done);
        }
    }

    async fn write_version(&self, version: u64) -> Result<Result<Sifted, SinkError>> {
        let sifted = Mutex::new(Sifted::default());
        let lock = || sifted.lock().unwrap_or_else(PoisonError::into_inner);
        let objects = export(&self.delivery.feeds, self.target.feed, Some(version)).await?;
        let objects = objects.map_err(|error| match error {
            Error::Store(_) => SinkError::Interrupted(error.to_string()),
            _ => SinkError::Failed(error.to_string()),
        });
        let kept = objects.try_filter(|object| future::ready(self.sift(object, &mut lock())));
        // Then it is `where` that is at fault, and an empty file would take everything down.
        let check = stream::once(async {
            let Sifted { kept, undecided } = &*lock();
            let first = undecided.first().filter(|_| *kept == 0)?;
            Some(Err(SinkError::Failed(format!("`where` passes no object: {}", first.reason))))
        });
        let objects = kept.chain(check.filter_map(future::ready)).boxed();
        let written = self.sinks.write(self.config, version, objects).await;
        Ok(written.map(|()| std::mem::take(&mut *lock())))
    }

    fn sift(&self, object: &Object, sifted: &mut Sifted) -> bool {
        let holds = self.config.filter.as_ref().map_or(Ok(true), |filter| {
            filter.holds(&Arc::new(parse(&object.json)?)).map_err(|problem| problem.reason)
        });
        if let Err(reason) = &holds {
            sifted.undecided.push(Parked::new(&object.id, false, reason, object.changed_at));
        }
        sifted.kept += u64::from(holds == Ok(true));
        holds == Ok(true)
    }

    async fn note_written(
        &self,
        state: &DestinationState,
        goal: Goal,
        sifted: Sifted,
    ) -> Result<()> {
        let (delivery, serial) = (self.delivery, state.serial + 1);
        let known = delivery.destinations.read_parked(state).await?;
        let is_new = |parked: &&Parked| {
            known.binary_search_by(|line| line.parked.id.cmp(&parked.id)).is_err()
        };
        let newest = sifted.undecided.iter().find(is_new).cloned();
        let lines = sifted.undecided.into_iter().map(|parked| ParkedLine { parked, pending: None });
        let parked =
            delivery.destinations.write_parked(self.target, serial, &Vec::from_iter(lines)).await?;
        self.update(|state, now| {
            (state.reached, state.serial, state.behind_since) = (goal, serial, None);
            // It may have been a portal before.
            (state.backlog, state.lines, state.next, state.open) = (None, 0, 0, Vec::new());
            state.sent += sifted.kept;
            state.forget_failures();
            state.note_failing(now);
            state.park(parked.clone(), newest.as_ref(), "They are left out of the file", now);
        })
        .await?;
        if state.parked.count + parked.count > 0 {
            delivery.destinations.clear_away_before(self.target, serial).await?;
        }
        Ok(())
    }
}
