//! The plan of a scan: how much of the source to request, and the [`SourceState`] to leave for the
//! next run.

use feedflip_core::config::Mode;
use feedflip_core::error::{Error, Result};
use feedflip_core::record::Rules;
use feedflip_core::time::{age, is_ahead};
use feedflip_store::feed::{Applied, FeedFiles, Manifest, SourceState, SourceVersion};
use jiff::Timestamp;

use crate::report::RunKind;
use crate::run::Run;

/// What a run requests from its source. It depends only on the run and its base, so every
/// invocation computes the same plan.
pub(super) struct ScanPlan {
    /// Whether absence from the source means deletion.
    pub is_full: bool,
    /// Whether only the objects that events have named are asked for.
    pub is_for_requested_ids: bool,
    /// In an incremental run, the time to ask for changes from, as the source wants it written.
    pub since: Option<String>,
    /// The tag of the source version that is already published, and need not be read again.
    pub known_edition: Option<String>,
    pub applied: Applied,
}

impl ScanPlan {
    pub async fn of(files: &FeedFiles, run: &Run, rules: &Rules, base: &Manifest) -> Result<Self> {
        let (config, lock) = (&rules.config, &run.lock);
        let is_routine = !lock.options.is_thorough() && base.rules == rules.hash;
        // A feed that is new or has new rules needs a scan first, which fetches every object.
        if lock.kind == RunKind::Events && is_routine {
            return Ok(Self {
                is_full: false,
                is_for_requested_ids: true,
                since: None,
                known_edition: None,
                applied: Applied::new(),
            });
        }
        let mut since = None;
        if let (Some(incremental), Some(cursor), true) =
            (&config.incremental, base.source.cursor, is_routine)
        {
            let swept = base.source.swept.unwrap_or_default();
            let is_sweep_due =
                incremental.full_every.0.is_some_and(|every| age(swept, lock.started) >= every.0);
            // A cursor or sweep time in the future comes from a wrong clock. A full sweep resets
            // it.
            if !is_sweep_due && !is_ahead(cursor.max(swept), lock.started) {
                let from = cursor.checked_sub(incremental.overlap.0).unwrap_or(Timestamp::MIN);
                since = Some(config.write_since(from).map_err(Error::Invalid)?);
            }
        }
        // While a run is held, read even an unchanged source: only a scan can clear the hold.
        let edition = base
            .source
            .edition
            .as_ref()
            .filter(|edition| is_routine && !run.is_held && edition.config == lock.config);
        Ok(Self {
            is_full: lock.options.full || (config.mode == Mode::Full && since.is_none()),
            is_for_requested_ids: false,
            applied: base.source.read_applied(files).await?,
            since,
            known_edition: edition.map(|edition| edition.tag.clone()),
        })
    }

    /// The source state after a scan whose highest `modified` was `newest`. The caller updates the
    /// list of applied files.
    pub fn after(
        &self,
        run: &Run,
        rules: &Rules,
        base: &SourceState,
        newest: Option<Timestamp>,
        tag: Option<String>,
    ) -> SourceState {
        let mut state = base.clone();
        if self.is_for_requested_ids {
            return state;
        }
        state.is_cursor_held = false;
        if rules.config.incremental.is_none() {
            state.edition = tag.map(|tag| SourceVersion { config: run.lock.config, tag });
            (state.cursor, state.swept) = (None, None);
            return state;
        }
        state.edition = None;
        // Cap the cursor at the run's start: a change during the scan may be on a page already
        // read.
        state.cursor = newest.map(|newest| newest.min(run.lock.started));
        match self.since {
            Some(_) => state.cursor = state.cursor.max(base.cursor),
            None => state.swept = Some(run.lock.started),
        }
        state
    }
}
