//! The sender: takes a destination's lease, works until it is done or has to wait, and lets go.

use std::convert::Infallible;
use std::time::Duration;

use feedflip_core::config::{Destination, DestinationKind};
use feedflip_core::error::{Error, Result, SinkError};
use feedflip_core::format::to_json;
use feedflip_core::time::{age, later};
use jiff::Timestamp;
use tracing::{info, warn};

use super::state::{DestinationState, LEASE, SenderLease, Target};
use crate::engine::Engine;
use crate::ports::Sinks;

/// How a sender ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivered {
    /// Nothing is owed but what is parked.
    Done,
    /// Another sender is at work, and will see to any new version too.
    Busy,
    Deferred {
        until: Timestamp,
        reason: String,
    },
}

#[derive(Clone, Copy)]
pub(super) struct WaitLimits {
    /// The longest wait.
    pub sleep: Duration,
    pub until: Timestamp,
}

pub(super) struct Sender<'a> {
    pub engine: &'a Engine,
    pub sinks: &'a dyn Sinks,
    pub target: Target<'a>,
    pub config: &'a Destination,
    pub limits: WaitLimits,
    token: u64,
}

impl Engine {
    pub(super) async fn send_to(
        &self,
        target: Target<'_>,
        limits: WaitLimits,
    ) -> Result<Delivered> {
        let mut is_first = true;
        // Whoever finds this sender busy relies on it to look once more after it has let go.
        loop {
            let config = self.current_config().await?;
            // It may have been removed since the message was sent.
            let (Ok(config), Some(sinks)) =
                (config.destination(target.feed, target.name), self.dependencies.sinks.as_deref())
            else {
                return Ok(Delivered::Done);
            };
            let token = self.dependencies.random.next();
            let sender = Sender { engine: self, sinks, target, config, limits, token };
            // Only once, since whoever reads the file may take it away as soon as it is there.
            if is_first
                && sinks.is_missing(config)
                && self.destination_state(target).await?.lease.is_none()
            {
                sender.have_all_sent_again().await?;
            }
            is_first = false;
            let (head, state) =
                (self.state(target.feed).await?.head, self.destination_state(target).await?);
            if !head.is_some_and(|head| state.has_work(config, &head)) {
                return Ok(Delivered::Done);
            }
            if !sender.take_lease(&state).await? {
                return Ok(Delivered::Busy);
            }
            let delivered = sender.send().await;
            match sender.let_go(delivered, state.sent).await {
                Ok(Delivered::Done) => {}
                Err(Error::LostLock) => return Ok(Delivered::Busy),
                other => return other,
            }
        }
    }
}

impl Sender<'_> {
    async fn send(&self) -> Result<Delivered> {
        // A state that is older than the files would take the destination back in time.
        if let Some(reason) = self.engine.find_mismatch(self.target.feed).await? {
            self.fail(&SinkError::Failed(reason.clone())).await?;
            let now = self.engine.now();
            let until = self.state().await?.paused_until(now).unwrap_or(now);
            return Ok(Delivered::Deferred { until, reason });
        }
        match self.config.kind {
            DestinationKind::Http => self.send_objects().await,
            DestinationKind::File => self.write_file().await,
        }
    }

    /// Whether the destination's configuration has been replaced since this sender began. It then
    /// ends as done, and its caller looks again.
    pub async fn is_outdated(&self) -> Result<bool> {
        let config = self.engine.current_config().await?;
        let Ok(current) = config.destination(self.target.feed, self.target.name) else {
            return Ok(true);
        };
        Ok((to_json(current), current.shape()) != (to_json(self.config), self.config.shape()))
    }

    async fn take_lease(&self, seen: &DestinationState) -> Result<bool> {
        let engine = self.engine;
        let mut dead = None;
        if let Some(lease) = &seen.lease
            && engine.is_gone(lease.holder.as_deref()).await
        {
            dead = Some(lease.token);
        }
        let take = |state: &mut DestinationState| {
            let now = engine.now();
            if state
                .lease
                .as_ref()
                .is_some_and(|held| now < held.expires && Some(held.token) != dead)
            {
                return Ok(false);
            }
            state.release(self.config, now);
            let holder = engine.dependencies.state.holder();
            state.lease =
                Some(SenderLease { token: self.token, holder, expires: self.expiry(), booked: 0 });
            Ok(true)
        };
        engine.commit(&self.target.key(), take).await
    }

    async fn let_go(&self, delivered: Result<Delivered>, sent_before: u64) -> Result<Delivered> {
        let head = self.engine.state(self.target.feed).await.map(|feed| feed.head);
        let release = |state: &mut DestinationState, now| {
            if let Err(error @ (Error::Damaged { .. } | Error::NewerFormat { .. })) = &delivered {
                state.fail(&error.to_string(), true, 0, now);
            }
            state.release(self.config, now);
            if let Ok(head) = &head {
                state.review(self.config, head.as_ref(), now);
            }
            state.clone()
        };
        let state = self.update(release).await?;
        let Target { feed, name } = self.target;
        let (sent, parked) = (state.sent.saturating_sub(sent_before), state.parked.count);
        info!(
            feed,
            "[delivery summary] {name} sent={sent} parked={parked} waiting={}",
            state.waiting()
        );
        self.send_alerts(&state).await;
        delivered
    }

    pub async fn send_alerts(&self, state: &DestinationState) {
        if !state.watch.unsent.is_empty()
            && let Err(error) =
                self.engine.send_alerts::<DestinationState>(&self.target.key()).await
        {
            warn!(feed = self.target.feed, "{error}");
        }
    }

    /// Changes the state and renews the lease, provided that it is still this sender's.
    pub async fn update<T>(
        &self,
        change: impl Fn(&mut DestinationState, Timestamp) -> T,
    ) -> Result<T> {
        let renew = |state: &mut DestinationState| {
            state.held(self.token)?.expires = self.expiry();
            Ok(change(state, self.engine.now()))
        };
        self.engine.commit(&self.target.key(), renew).await
    }

    pub async fn state(&self) -> Result<DestinationState> {
        let mut state = self.engine.destination_state(self.target).await?;
        state.held(self.token)?;
        Ok(state)
    }

    fn expiry(&self) -> Timestamp {
        later(self.engine.now(), LEASE + self.config.timeout())
    }

    /// Renews the lease while `work` runs, and drops `work` if it is lost.
    pub async fn holding<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = work => result,
            Err(lost) = self.keep_renewing() => Err(lost),
        }
    }

    async fn keep_renewing(&self) -> Result<Infallible> {
        loop {
            self.engine.dependencies.clock.sleep(LEASE / 3).await;
            if let Err(lost @ Error::LostLock) = self.update(|_, _| ()).await {
                return Err(lost);
            }
        }
    }

    pub async fn have_all_sent_again(&self) -> Result<()> {
        let ask = |state: &mut DestinationState| {
            state.resends += 1;
            Ok(())
        };
        self.engine.commit(&self.target.key(), ask).await
    }

    /// Notes a failure of the destination as a whole.
    pub async fn fail(&self, error: &SinkError) -> Result<()> {
        let jitter = self.engine.dependencies.random.next();
        let will_last = matches!(error, SinkError::Failed(_));
        self.update(|state, now| state.fail(&error.to_string(), will_last, jitter, now)).await
    }

    /// Sleeps towards `until`, for no longer than the lease allows, or else says why not.
    pub async fn wait(&self, state: &DestinationState, until: Timestamp) -> Option<Delivered> {
        let wait = age(self.engine.now(), until);
        let is_backing_off = state.paused_until(self.engine.now()).is_some()
            || state.open.iter().any(|open| open.not_before == Some(until));
        let has_given_up = is_backing_off && state.is_failing();
        if has_given_up || wait > self.limits.sleep || until > self.limits.until {
            let trouble = state.trouble.clone().filter(|_| is_backing_off);
            let reason = trouble.unwrap_or_else(|| "its rate limit is used up".to_owned());
            return Some(Delivered::Deferred { until, reason });
        }
        // A turn is booked a little ahead, so that booking it does not make it late.
        let early = if is_backing_off { Duration::ZERO } else { super::round::LOOK_AHEAD };
        self.engine.dependencies.clock.sleep(wait.saturating_sub(early).min(LEASE / 3)).await;
        None
    }

    /// What to do about parked objects, for an alert.
    pub fn advice(&self) -> String {
        let (Target { feed, name }, command) = (self.target, &self.engine.dependencies.command);
        format!(
            "They are sent when they change, or by: {command} deliver {feed} --to {name} --retry-parked"
        )
    }
}
