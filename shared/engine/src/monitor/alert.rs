//! What is wrong with a feed, a destination or a stream now, and the alerts that still have to say so.
//!
//! Both live in its state and change in the same write as their cause, so no crash can
//! lose an alert.

use std::collections::BTreeMap;
use std::fmt;

use feedflip_core::error::Result;
use feedflip_core::text::clip;
use feedflip_core::time::{MINUTE, later};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::engine::Engine;
use crate::ports::Alerts;
use crate::state::StoredState;

/// Past this many unsent alerts the oldest are dropped, to bound the state's size.
const MAX_UNSENT: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AlertKind {
    Held,
    Failed,
    Rejects,
    RejectShare,
    Drop,
    Growth,
    Slow,
    Overdue,
    Stale,
    DeltaDropped,
    Mirror,
    Gc,
    EventsFailed,
    Strays,
    Redefined,
    DeliveryFailed,
    Parked,
    Lag,
}

/// As it is spelled in JSON, and so in the docs.
impl fmt::Display for AlertKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alert {
    /// Or the stream.
    pub feed: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    pub kind: AlertKind,
    pub text: String,
    pub at: Timestamp,
    /// Rises by one with each alert of a feed, or of a destination. An alert sent twice has the same number.
    pub number: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Condition {
    pub since: Timestamp,
    pub text: String,
}

/// What a look at one kind of condition found.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Finding {
    Clear,
    /// It holds. That is worth an alert only if it did not before.
    Lasting(String),
    /// It holds, and is worth an alert in any case.
    New(String),
}

impl From<Option<String>> for Finding {
    fn from(text: Option<String>) -> Self {
        text.map_or(Self::Clear, Self::Lasting)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Watch {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    destination: Option<String>,
    pub conditions: BTreeMap<AlertKind, Condition>,
    pub unsent: Vec<Alert>,
    raised: u64,
    #[serde(default)]
    pub channels: BTreeMap<String, Channel>,
}

/// How far one of the places that alerts go to has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Channel {
    /// The number of the last alert that it has had.
    sent: u64,
    /// Until then, someone is sending it the next.
    pub turn_ends: Option<Timestamp>,
}

impl Watch {
    pub fn of_destination(name: &str) -> Self {
        Self { destination: Some(name.to_owned()), ..Self::default() }
    }

    /// The next alert for `channel`, unless there is none or another sender is at work.
    fn take_turn(&mut self, channel: &str, now: Timestamp) -> Option<Alert> {
        let Channel { sent, turn_ends } = self.channels.entry(channel.to_owned()).or_default();
        let alert = self.unsent.iter().find(|alert| alert.number > *sent)?;
        if turn_ends.is_some_and(|end| end > now) {
            return None;
        }
        *turn_ends = Some(later(now, MINUTE));
        Some(alert.clone())
    }

    /// Ends the turn on `channel`, in which the alert numbered `sent` went out, if any did.
    fn end_turn(&mut self, channel: &str, sent: Option<u64>) {
        let channel = self.channels.entry(channel.to_owned()).or_default();
        (channel.sent, channel.turn_ends) = (channel.sent.max(sent.unwrap_or_default()), None);
    }

    /// Forgets the alerts that all of `channels` have had.
    fn forget_sent<'a>(&mut self, channels: impl Iterator<Item = &'a str>) {
        let sent = channels.map(|name| self.channels.get(name).map_or(0, |channel| channel.sent));
        let sent_to_all = sent.min().unwrap_or_default();
        self.unsent.retain(|alert| alert.number > sent_to_all);
    }

    pub fn note(&mut self, feed: &str, kind: AlertKind, finding: Finding, now: Timestamp) {
        let standing = self.conditions.remove(&kind);
        let (text, is_news) = match finding {
            Finding::Clear => return,
            Finding::Lasting(text) => (text, standing.is_none()),
            Finding::New(text) => (text, true),
        };
        let text = clip(&text, 2000);
        if is_news {
            self.raised += 1;
            let place = self.destination.as_ref().map(|name| format!(", at {name}"));
            let text = format!("{feed}{}: {text}", place.unwrap_or_default());
            self.unsent.push(Alert {
                feed: feed.to_owned(),
                destination: self.destination.clone(),
                kind,
                text,
                at: now,
                number: self.raised,
            });
            self.unsent.drain(..self.unsent.len().saturating_sub(MAX_UNSENT));
        }
        let since = standing.map_or(now, |condition| condition.since);
        self.conditions.insert(kind, Condition { since, text });
    }
}

impl Engine {
    pub(crate) async fn send_alerts<I: StoredState>(&self, name: &str) -> Result<()> {
        for channel in &self.dependencies.alerts {
            self.send_alerts_to::<I>(name, &**channel).await?;
        }
        Ok(())
    }

    /// Sends alerts in order until one fails. Senders take turns, so that an alert goes out twice
    /// only if its sender dies or stalls.
    async fn send_alerts_to<I: StoredState>(&self, name: &str, channel: &dyn Alerts) -> Result<()> {
        let take_turn = |state: &mut I| state.watch().take_turn(channel.name(), self.now());
        let mut next = self.commit(name, |state| Ok(take_turn(state))).await?;
        while let Some(alert) = next {
            let send = async { Ok(channel.send(&self.config().await?.alerts, &alert).await?) };
            let sent: Result<()> = send.await;
            if let Err(error) = &sent {
                warn!(feed = name, "{error}; the alert is kept for the next run or tick");
            }
            let sent = sent.ok().map(|()| alert.number);
            let settle = |state: &mut I| {
                state.watch().end_turn(channel.name(), sent);
                state
                    .watch()
                    .forget_sent(self.dependencies.alerts.iter().map(|channel| channel.name()));
                Ok(sent.and_then(|_| take_turn(state)))
            };
            next = self.commit(name, settle).await?;
        }
        Ok(())
    }
}
