//! Decides what a run publishes and what the guard holds back, and writes the manifests.
//!
//! A run writes up to two manifests: one to publish now, and one on top of it with the withheld
//! edits, which waits for approval. Neither is visible until the [`Decision`] is committed.

use feedflip_core::config::{FeedConfig, Files, GuardAction, Layout};
use feedflip_core::error::Result;
use feedflip_core::hash::Hash;
use feedflip_core::record::Rules;
use feedflip_store::feed::{Draft, Edit, Manifest, RejectsFile, SourceState};
use feedflip_store::monitor::{AlertKind, Finding};
use feedflip_store::runtime::Runtime;
use feedflip_store::sorted::pages_of;

use super::flip::Decision;
use super::gather::Results;
use super::guard::{self, Inspection};
use super::rejects::StandingRejects;
use crate::dependencies::{Dependencies, Tuning};
use crate::feed_store::FeedStore;
use crate::message::FencingToken;
use crate::report::{Counts, Outcome, RunKind, Tally};
use crate::run::{Run, Runs};
use crate::state::{Ending, Held};

/// Builds the version that a run publishes.
#[derive(Clone)]
pub(super) struct Decider {
    feeds: FeedStore,
    runs: Runs,
    runtime: Runtime,
    command: String,
    is_dry_run: bool,
    tuning: Tuning,
}

impl Decider {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self {
            feeds: FeedStore::new(dependencies),
            runs: Runs::new(dependencies),
            runtime: dependencies.runtime(),
            command: dependencies.command.clone(),
            is_dry_run: dependencies.is_dry_run,
            tuning: dependencies.tuning,
        }
    }

    /// Writes the manifest to publish now and, on top of it, one with what the guard holds back.
    pub(super) async fn decide(
        &self,
        run: &Run,
        rules: &Rules,
        base: &Manifest,
        results: Results,
        rejects: &StandingRejects,
    ) -> Result<Decision> {
        let (FencingToken { feed, run: id, .. }, now) = (&run.token, self.runtime.now());
        let (files, guard) = (&self.feeds.files(feed), &rules.config.guard);
        let Results {
            is_full, file, mut source, edits, mut tally, mut warnings, mut usage, ..
        } = results;
        // While there are rejects, an unchanged source must still be scanned: to count them, and to
        // end the grace period of the objects that they may hide.
        source.edition.take_if(|_| !rejects.all.is_empty());
        // An object that an event has removed may still be listed, which only a scan shows.
        source.edition.take_if(|_| run.lock.kind == RunKind::Events && tally.counts.deleted > 0);
        let edits: Vec<&Edit> = edits.iter().collect();
        let day_ago =
            Manifest::read(files, base.next_marks(now).first().map(|mark| &*mark.manifest)).await?;
        let inspection = Inspection::new(guard, base, &day_ago, &edits)?;
        tally.counts.total = inspection.after.total;

        let rejects_file =
            RejectsFile::write(files, id, &rejects.all, base.rejects.as_ref()).await?;
        let was_shaped = base.is_shaped_by(rules.hash, rules.config.shaping_hash());
        let draft = |source: &SourceState, is_complete: bool| Draft {
            shaping: Some(if was_shaped || is_complete {
                rules.config.shaping_hash()
            } else {
                Hash::default()
            }),
            oldest_kept: run.oldest_kept,
            source: source.clone(),
            run: id,
            now,
            rejects: rejects_file.clone(),
            rules: rules.hash,
            grouped_by: guard.by.as_ref().map(ToString::to_string),
            resets_baseline: false,
            shard_entries: self.tuning.shard_entries,
            span_parts: self.tuning.span_parts,
        };
        let suspicion = inspection.suspicion();
        let holds_all = suspicion.is_some() && guard.action == GuardAction::Hold;
        let (withheld, released): (Vec<&Edit>, Vec<&Edit>) = edits.iter().partition(|edit| {
            holds_all || (guard.action == GuardAction::HoldDeletes && inspection.is_suspect(edit))
        });
        // While anything is held the source has to be read again, from the old cursor.
        let reached = if withheld.is_empty() { &source } else { &base.source };
        let live = if holds_all {
            base.clone()
        } else {
            draft(reached, is_full && withheld.is_empty())
                .write(files, base, || pages_of(released.iter().copied()))
                .await?
        };

        let mut held = None;
        if let Some(suspicion) = suspicion.as_ref().filter(|_| !withheld.is_empty()) {
            let manifest = draft(&source, is_full)
                .write(files, &live, || pages_of(withheld.iter().copied()))
                .await?;
            let advice = if self.is_dry_run {
                "A real run would wait for approval".to_owned()
            } else {
                format!("If that is right, run: {} approve {feed} --run {id}", self.command)
            };
            held = Some(Held {
                run: id.clone(),
                base: live.key.clone(),
                manifest: manifest.key.unwrap_or_default(),
                is_full,
                wanted: run.lock.wanted.clone(),
                reason: format!("{suspicion}. {advice}"),
                tally: if holds_all { tally.clone() } else { tally_of(rules, &withheld, &tally) },
            });
        }

        let dropped = suspicion.filter(|_| held.is_none());
        let growth = inspection.growth();
        // An event-triggered run has too few objects for its share of rejects to mean anything.
        let is_sample = run.lock.kind != RunKind::Events;
        let reject_share = guard::reject_share(guard, &tally.counts).filter(|_| is_sample);
        warnings.extend([&dropped, &growth, &reject_share].into_iter().flatten().cloned());
        warnings.extend(advice_to_pack(&rules.config, &tally.counts));
        if !is_full && base.rules != rules.hash {
            warnings.extend(base.unreached_by_omit(rules));
        }
        let mut findings = vec![
            (AlertKind::Drop, dropped.map_or(Finding::Clear, Finding::New)),
            (AlertKind::Growth, growth.into()),
        ];
        if is_sample {
            findings.push((AlertKind::RejectShare, reject_share.into()));
        }
        if !holds_all {
            findings.push((AlertKind::Rejects, rejects.finding(&self.command, feed)));
        }
        let outcome = match &held {
            Some(_) => Outcome::Held,
            None if live.version > base.version => Outcome::Published,
            None => Outcome::Unchanged,
        };
        let reason = held.as_ref().map(|held| held.reason.clone());
        let ending = Ending {
            warnings,
            reason,
            file,
            measured: inspection.drops(),
            ..Ending::counted(outcome, tally)
        };
        usage.add(&self.runs.take_usage());
        Ok(Decision {
            head: live.head(),
            has_cursor: rules.config.incremental.is_some() || rules.config.files == Files::Each,
            held,
            is_full,
            ending,
            findings,
            usage,
        })
    }
}

fn advice_to_pack(config: &FeedConfig, counts: &Counts) -> Option<String> {
    const MANY_FILES: u64 = 20_000;
    const DOLLARS_PER_PUT: f64 = 5e-6;
    let files = counts.inserted + counts.updated;
    (config.layout == Layout::Objects && files >= MANY_FILES).then(|| {
        format!(
            "it wrote {files} files of one object each, which on S3 costs ${:.2} at list price. \
             `layout = \"packed\"` puts about a thousand in each file",
            files as f64 * DOLLARS_PER_PUT
        )
    })
}

/// The tally that approving `withheld` would report, once the rest of the run is live. `whole` is
/// the tally of the entire run.
fn tally_of(rules: &Rules, withheld: &[&Edit], whole: &Tally) -> Tally {
    let mut tally = Tally::zero(&rules.config);
    withheld.iter().for_each(|edit| tally.add_edit(edit));
    tally.counts.total = whole.counts.total;
    tally
}
