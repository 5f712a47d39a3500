//! The sender: takes a destination's lease, works until it is done or has to wait, and lets go.

use std::convert::Infallible;
use std::time::Duration;

use feedflip_core::config::{Destination, DestinationKind};
use feedflip_core::error::{Error, Result, SinkError};
use feedflip_core::format::to_json;
use feedflip_core::time::{age, later};
use jiff::Timestamp;
use tracing::{info, warn};

use super::item::{DeliveryItem, LEASE, SenderLease, Target};
use crate::engine::Engine;
use crate::ports::Sinks;

/// How a sender ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivered {
    /// Nothing is owed but what is parked.
    Done,
    /// Another sender is at work, and will see to any new version too.
    Busy,
    PutOff {
        until: Timestamp,
        reason: String,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// The longest wait.
    pub sleep: Duration,
    pub until: Timestamp,
}

pub(super) struct Sender<'a> {
    pub engine: &'a Engine,
    pub sinks: &'a dyn Sinks,
    pub target: Target<'a>,
    pub config: &'a Destination,
    pub patience: Patience,
    token: u64,
}

impl Engine {
    pub(super) async fn send_to(
        &self,
        target: Target<'_>,
        patience: Patience,
    ) -> Result<Delivered> {
        let mut is_first = true;
        // Whoever finds this sender busy relies on it to look once more after it has let go.
        loop {
            let config = self.current_config().await?;
            // It may have been removed since the message was sent.
            let (Ok(config), Some(sinks)) =
                (config.destination(target.feed, target.name), self.parts.sinks.as_deref())
            else {
                return Ok(Delivered::Done);
            };
            let token = self.parts.random.next();
            let sender = Sender { engine: self, sinks, target, config, patience, token };
            // Only once, since whoever reads the file may take it away as soon as it is there.
            if is_first
                && sinks.is_missing(config)
                && self.delivery_item(target).await?.lease.is_none()
            {
                sender.have_all_sent_again().await?;
            }
            is_first = false;
            let (head, item) =
                (self.item(target.feed).await?.head, self.delivery_item(target).await?);
            if !head.is_some_and(|head| item.has_work(config, &head)) {
                return Ok(Delivered::Done);
            }
            if !sender.take_lease(&item).await? {
                return Ok(Delivered::Busy);
            }
            let delivered = sender.send().await;
            match sender.let_go(delivered, item.sent).await {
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
            let until = self.item().await?.paused_until(now).unwrap_or(now);
            return Ok(Delivered::PutOff { until, reason });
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

    async fn take_lease(&self, seen: &DeliveryItem) -> Result<bool> {
        let engine = self.engine;
        let mut dead = None;
        if let Some(lease) = &seen.lease
            && engine.is_gone(lease.holder.as_deref()).await
        {
            dead = Some(lease.token);
        }
        let take = |item: &mut DeliveryItem| {
            let now = engine.now();
            if item
                .lease
                .as_ref()
                .is_some_and(|held| now < held.expires && Some(held.token) != dead)
            {
                return Ok(false);
            }
            item.release(self.config, now);
            let holder = engine.parts.state.holder();
            item.lease =
                Some(SenderLease { token: self.token, holder, expires: self.expiry(), booked: 0 });
            Ok(true)
        };
        engine.commit(&self.target.key(), take).await
    }

    async fn let_go(&self, delivered: Result<Delivered>, sent_before: u64) -> Result<Delivered> {
        let head = self.engine.item(self.target.feed).await.map(|feed| feed.head);
        let release = |item: &mut DeliveryItem, now| {
            if let Err(error @ (Error::Damaged { .. } | Error::NewerFormat { .. })) = &delivered {
                item.fail(&error.to_string(), true, 0, now);
            }
            item.release(self.config, now);
            if let Ok(head) = &head {
                item.review(self.config, head.as_ref(), now);
            }
            item.clone()
        };
        let item = self.update(release).await?;
        let Target { feed, name } = self.target;
        let (sent, parked) = (item.sent.saturating_sub(sent_before), item.parked.count);
        info!(
            feed,
            "[delivery summary] {name} sent={sent} parked={parked} waiting={}",
            item.waiting()
        );
        self.send_alerts(&item).await;
        delivered
    }

    pub async fn send_alerts(&self, item: &DeliveryItem) {
        if !item.watch.unsent.is_empty()
            && let Err(error) = self.engine.send_alerts::<DeliveryItem>(&self.target.key()).await
        {
            warn!(feed = self.target.feed, "{error}");
        }
    }

    /// Changes the item and renews the lease, provided that it is still this sender's.
    pub async fn update<T>(&self, change: impl Fn(&mut DeliveryItem, Timestamp) -> T) -> Result<T> {
        let renew = |item: &mut DeliveryItem| {
            item.held(self.token)?.expires = self.expiry();
            Ok(change(item, self.engine.now()))
        };
        self.engine.commit(&self.target.key(), renew).await
    }

    pub async fn item(&self) -> Result<DeliveryItem> {
        let mut item = self.engine.delivery_item(self.target).await?;
        item.held(self.token)?;
        Ok(item)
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
            self.engine.parts.clock.sleep(LEASE / 3).await;
            if let Err(lost @ Error::LostLock) = self.update(|_, _| ()).await {
                return Err(lost);
            }
        }
    }

    pub async fn have_all_sent_again(&self) -> Result<()> {
        let ask = |item: &mut DeliveryItem| {
            item.resends += 1;
            Ok(())
        };
        self.engine.commit(&self.target.key(), ask).await
    }

    /// Notes a failure of the destination as a whole.
    pub async fn fail(&self, error: &SinkError) -> Result<()> {
        let jitter = self.engine.parts.random.next();
        let will_last = matches!(error, SinkError::Failed(_));
        self.update(|item, now| item.fail(&error.to_string(), will_last, jitter, now)).await
    }

    /// Sleeps towards `until`, for no longer than the lease allows, or else says why not.
    pub async fn wait(&self, item: &DeliveryItem, until: Timestamp) -> Option<Delivered> {
        let wait = age(self.engine.now(), until);
        let is_backing_off = item.paused_until(self.engine.now()).is_some()
            || item.open.iter().any(|open| open.not_before == Some(until));
        let has_given_up = is_backing_off && item.is_failing();
        if has_given_up || wait > self.patience.sleep || until > self.patience.until {
            let trouble = item.trouble.clone().filter(|_| is_backing_off);
            let reason = trouble.unwrap_or_else(|| "its rate limit is used up".to_owned());
            return Some(Delivered::PutOff { until, reason });
        }
        // A turn is booked a little ahead, so that booking it does not make it late.
        let early = if is_backing_off { Duration::ZERO } else { super::round::LOOK_AHEAD };
        self.engine.parts.clock.sleep(wait.saturating_sub(early).min(LEASE / 3)).await;
        None
    }

    /// What to do about parked objects, for an alert.
    pub fn advice(&self) -> String {
        let (Target { feed, name }, command) = (self.target, &self.engine.parts.command);
        format!(
            "They are sent when they change, or by: {command} deliver {feed} --to {name} --retry-parked"
        )
    }
}
