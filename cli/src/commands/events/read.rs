//! The read-only `events` commands: `counts`, `late`, `invalid` and `status`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use feedflip_core::config::ConfigError;
use feedflip_core::time::parse_time_or_age;
use feedflip_events::{CountQuery, PeriodCount, SetAside, StreamStatus, Verdict};
use futures::TryStreamExt;
use jiff::Timestamp;

use super::OnStream;
use crate::args::CountsArgs;
use crate::output::printable;
use crate::show;

impl OnStream {
    pub(super) async fn counts(self, args: CountsArgs) -> Result<()> {
        let time = |text: Option<String>| {
            let parse = |text: String| {
                parse_time_or_age(&text, self.config.timezone.time_zone(), Timestamp::now())
                    .map_err(|advice| ConfigError(format!("{text:?} is no time: {advice}")))
            };
            text.map(parse).transpose()
        };
        let query =
            CountQuery { since: time(args.since)?, until: time(args.until)?, key: args.key };
        let mut counts =
            self.engine.streams.reader.event_counts(&self.stream, &args.count, query).await?;
        self.warn_if_outdated().await?;
        let (mut out, mut is_empty) = (BufWriter::new(io::stdout()), true);
        while let Some(count) = counts.try_next().await? {
            if self.output.is_json {
                writeln!(out, "{}", serde_json::to_string(&count)?)?;
                continue;
            }
            if std::mem::take(&mut is_empty) {
                writeln!(
                    out,
                    "{:25} {:>10}  {:12} {:17} key",
                    "period", "value", "state", "definition"
                )?;
            }
            writeln!(out, "{}", printable(&row(&count)))?;
        }
        out.flush()?;
        self.output.say(is_empty.then_some("No counts."))
    }

    pub(super) async fn late(self) -> Result<()> {
        let (mut events, mut out) = (
            self.engine.streams.reader.events_set_aside(&self.stream).await?,
            BufWriter::new(io::stdout()),
        );
        while let Some(aside) = events.try_next().await? {
            if !is_invalid(&aside) {
                writeln!(out, "{}", aside.event)?;
            }
        }
        Ok(out.flush()?)
    }

    pub(super) async fn invalid(self) -> Result<()> {
        let (mut events, mut is_empty) =
            (self.engine.streams.reader.events_set_aside(&self.stream).await?, true);
        while let Some(aside) = events.try_next().await? {
            if !is_invalid(&aside) {
                continue;
            }
            is_empty = false;
            self.output.print(&aside, |SetAside { received, reason, event, .. }| {
                let start = &event[..event.floor_char_boundary(200)];
                vec![format!("{}  {reason}", show::time(*received)), format!("  {start}")]
            })?;
        }
        self.output.say(is_empty.then_some("No invalid events."))
    }

    pub(super) async fn status(self) -> Result<()> {
        self.output.print(&self.engine.streams.reader.stream_status(&self.stream).await?, describe)
    }
}

fn is_invalid(aside: &SetAside) -> bool {
    matches!(aside.verdict, Verdict::Invalid | Verdict::TooOld)
}

fn row(count: &PeriodCount) -> String {
    let PeriodCount { period, key, value, definition, .. } = count;
    let state = match (count.closed, count.revision) {
        (false, _) => "open".to_owned(),
        (true, 0) => "closed".to_owned(),
        (true, revision) => format!("revision {revision}"),
    };
    format!("{period:25} {value:>10}  {state:12} {definition:17} {}", key.join(", "))
}

fn describe(status: &StreamStatus) -> Vec<String> {
    let StreamStatus { stream, definition, totals, waiting, .. } = status;
    let mut lines =
        vec![format!("{stream}: counted by the definition {definition}"), format!("  {totals}")];
    lines.extend((*waiting > 0).then(|| format!("  batches that wait to be counted: {waiting}")));
    lines
        .extend(status.recounting.map(|left| format!("  batches that a recount has left: {left}")));
    let conditions = status.conditions.values().map(|condition| &condition.text);
    let others = conditions.filter(|text| Some(*text) != status.outdated.as_ref());
    lines.extend(status.outdated.iter().chain(others).map(|text| format!("  {text}")));
    lines
}
