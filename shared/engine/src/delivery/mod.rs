//! Delivery: each destination follows the published versions at its own pace.
//!
//! One *sender* holds a destination's lease. It turns each new version into a *backlog*: what the
//! last backlog still owed, and every id touched since, each in its newest state. It works that off
//! in *rounds*. A round is booked in the destination's state before it is sent, and settled there
//! afterwards, so a successor knows what may have arrived and what counts against the rate.
//!
//! `docs/architecture.md` says why the rate then holds in every window.

mod backlog;
mod file;
mod plan;
mod portal;
mod request;
mod round;
mod sender;
mod state;
mod status;

use std::time::Duration;

use feedflip_core::config::{DestinationKind, FeedConfig};
use feedflip_core::error::{Result, unless_damaged};
use feedflip_core::time::{MINUTE, age, later};
use jiff::Timestamp;

pub use self::backlog::Parked;
pub use self::sender::Delivered;
use self::sender::WaitLimits;
use self::state::{DestinationState, Target};
pub use self::status::{DeliveryState, DestinationStatus, ObjectDelivery};
use crate::engine::Engine;
use crate::message::{Job, MAX_HOPS, Message};
use crate::monitor::metric::Sample;
use crate::run::defer::MAX_DELAY;
use crate::state::FeedState;

/// Without a queue to come back by, a tick's sender leaves in time for the next minute's tick.
const TICK_SHARE: Duration = Duration::from_secs(55);

/// The longest sleeps. Under a deadline they are short, since Lambda charges for them.
const MAX_SLEEP: Duration = Duration::from_secs(5 * 60);
const MAX_PAID_SLEEP: Duration = Duration::from_secs(10);

/// What a person asks of a delivery, beyond what is owed.
#[derive(Debug, Clone, Copy, Default)]
pub struct DeliveryOptions {
    pub all: bool,
    pub retry_parked: bool,
}

impl Engine {
    /// Notes `options` for the next sender, and ends any back-off. A `Retry-After` still holds.
    pub async fn set_delivery_options(
        &self,
        feed: &str,
        to: &str,
        options: DeliveryOptions,
    ) -> Result<()> {
        self.check_state_matches_files(feed).await?;
        self.commit(&Target { feed, name: to }.key(), |state: &mut DestinationState| {
            state.resends += u64::from(options.all);
            state.retries += u64::from(options.retry_parked);
            state.forget_failures();
            Ok(())
        })
        .await
    }

    /// Has whoever reads the queue bring a destination up to date.
    pub async fn request_delivery(&self, feed: &str, to: &str) -> Result<()> {
        self.send(Job::Deliver { feed: feed.to_owned(), to: to.to_owned(), hops: 0 }).await
    }

    /// Brings a destination up to date in this process, for as long as that takes.
    pub async fn deliver(&self, feed: &str, to: &str) -> Result<Delivered> {
        let limits = WaitLimits { sleep: MAX_SLEEP, until: Timestamp::MAX };
        self.send_to(Target { feed, name: to }, limits).await
    }

    /// Does one invocation's part, and queues the rest for when it can go on.
    pub(crate) async fn deliver_some(
        &self,
        feed: &str,
        to: &str,
        hops: u64,
        hand_over_at: Option<Timestamp>,
    ) -> Result<()> {
        let target = Target { feed, name: to };
        let Some(until) = hand_over_at else {
            let limits = WaitLimits { sleep: MINUTE, until: later(self.now(), TICK_SHARE) };
            return self.send_to(target, limits).await.map(drop);
        };
        let delivered = self.send_to(target, WaitLimits { sleep: MAX_PAID_SLEEP, until }).await?;
        let (Delivered::Deferred { until, .. }, now) = (delivered, self.now()) else {
            return Ok(());
        };
        // A tick goes on from here. It also finds what a lost message leaves.
        if age(now, until) > MAX_DELAY || hops >= MAX_HOPS {
            return Ok(());
        }
        let claim = |state: &mut DestinationState| Ok(state.claim_wake_up(until, now));
        if self.commit(&target.key(), claim).await? {
            let job = Job::Deliver { feed: feed.to_owned(), to: to.to_owned(), hops: hops + 1 };
            self.dependencies.queue.send_after(Message(job), age(now, until)).await?;
        }
        Ok(())
    }

    /// Tells the destinations of a version that they have not heard of.
    pub(crate) async fn announce(&self, state: &FeedState) -> Result<()> {
        if state.version() <= Some(state.announced) {
            return Ok(());
        }
        let config = self.config().await?;
        let feed = config.feeds.get(state.feed.as_str());
        for name in feed.iter().flat_map(|feed| feed.destinations.keys()) {
            self.request_delivery(&state.feed, name.as_str()).await?;
        }
        Ok(())
    }

    /// The tick's part: measures each destination's lag, and calls a sender where one is needed.
    pub(crate) async fn watch_destinations(&self, feed: &str, config: &FeedConfig) -> Result<()> {
        if config.destinations.is_empty() {
            return Ok(());
        }
        let (head, now) = (self.state(feed).await?.head, self.now());
        for (name, config) in &config.destinations {
            let target = Target { feed, name: name.as_str() };
            let review = |state: &mut DestinationState| {
                state.review(config, head.as_ref(), now);
                Ok(state.clone())
            };
            let state = self.commit(&target.key(), review).await?;
            if state.behind_since.is_some() {
                self.request_delivery(feed, target.name).await?;
            }
            let (lag, parked) = (state.lag(now), state.parked.count);
            self.measure(&Sample::of_destination(feed, target.name, lag, parked)).await?;
            if !state.watch.unsent.is_empty() {
                self.send_alerts::<DestinationState>(&target.key()).await?;
            }
        }
        Ok(())
    }

    /// Has everything sent again to the destinations whose own files are lost. Returns a warning
    /// for each.
    pub(crate) async fn recover_destinations(&self, feed: &str) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for name in self.config().await?.feed(feed)?.destinations.keys() {
            let target = Target { feed, name: name.as_str() };
            let state = self.destination_state(target).await?;
            let read =
                async { self.read_backlog(&state).await.and(self.read_parked(&state).await) };
            if unless_damaged(read.await)?.is_some() {
                continue;
            }
            self.commit(&target.key(), |state: &mut DestinationState| {
                state.start_over(self.now());
                Ok(())
            })
            .await?;
            warnings.push(format!(
                "what {name} was still owed is lost. It is sent everything again, but objects \
                 that were deleted may have to be removed there by hand"
            ));
        }
        Ok(warnings)
    }

    /// The oldest version that a destination's next backlog starts from, if there is any.
    pub(crate) async fn oldest_position(&self, feed: &str, config: &FeedConfig) -> Result<u64> {
        let mut oldest = u64::MAX;
        for (name, destination) in &config.destinations {
            if destination.kind == DestinationKind::Http {
                let state = self.destination_state(Target { feed, name: name.as_str() }).await?;
                oldest = oldest.min(state.reached.version);
            }
        }
        Ok(oldest)
    }

    async fn destination_state(&self, target: Target<'_>) -> Result<DestinationState> {
        Ok(self.load(&target.key()).await?.1)
    }
}
