//! What the coordinator asks of the source.

use feedflip_core::config::FeedConfig;
use feedflip_core::error::{Result, SourceError};
use feedflip_core::record::Rules;
use jiff::Timestamp;

use super::journal::Journal;
use super::plan::ScanPlan;
use crate::engine::Engine;
use crate::ports::{Applied, ScanRequest, Spool};
use crate::run::batch::Seal;
use crate::run::lease::Run;
use crate::state::Phase;
use crate::store::Manifest;

impl Engine {
    /// A source that cannot be reached counts as unchanged: a complete scan is better than none.
    pub(super) async fn source_has_changed(
        &self,
        run: &Run,
        rules: &Rules,
        deadline: Option<Timestamp>,
    ) -> Result<bool> {
        let files = self.files(&run.lease.feed);
        let bookmark = match &run.lock.phase {
            Phase::Scanning { checkpoint: None } => return Ok(false),
            Phase::Scanning { checkpoint: Some(key) } => Journal::bookmark_at(files, key).await?,
            Phase::Sealed { seal } | Phase::Finalizing { seal } => {
                files.read_document::<Seal>(seal).await?.bookmark
            }
        };
        let Some(bookmark) = bookmark else {
            return Ok(true);
        };
        let base = Manifest::read(files, run.base.as_deref()).await?;
        let plan = ScanPlan::of(files, run, rules, &base).await?;
        let request = self.scan_request(run, rules, &plan, Some(&bookmark), deadline);
        Ok(matches!(
            self.dependencies.sources.open(request).await,
            Ok(None) | Err(SourceError::Changed)
        ))
    }

    /// A request to read a source outside any run, from its start.
    pub fn survey_request<'a>(&self, feed: &str, config: &'a FeedConfig) -> ScanRequest<'a> {
        static NONE: Applied = Applied::new();
        ScanRequest {
            config,
            bookmark: None,
            spool: None,
            download_cache: self.spool_in(self.files(feed).downloads_folder()),
            may_reuse: false,
            since: None,
            known_edition: None,
            applied: &NONE,
            limiter: self.limiter(feed, config, None),
        }
    }

    /// A request for the source itself, rather than for a copy.
    pub(super) fn scan_request<'a>(
        &self,
        run: &Run,
        rules: &'a Rules,
        plan: &'a ScanPlan,
        bookmark: Option<&'a str>,
        deadline: Option<Timestamp>,
    ) -> ScanRequest<'a> {
        let (feed, config) = (&run.lease.feed, &rules.config);
        ScanRequest {
            bookmark,
            may_reuse: !run.lock.options.full,
            since: plan.since.as_deref(),
            applied: &plan.applied,
            limiter: self.limiter(feed, config, deadline),
            ..self.survey_request(feed, config)
        }
    }

    pub(super) fn spool_in(&self, folder: String) -> Spool {
        Spool { blobs: self.dependencies.blobs.clone(), folder }
    }
}
