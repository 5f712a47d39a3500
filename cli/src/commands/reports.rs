//! Prints the reports of a command's runs, and fetches the photos and makes the deliveries that
//! follow them.

use anyhow::Result;
use feedflip_engine::Report;
use futures::future::join_all;

use super::deliver::{Sent, deliver_all};
use super::media::{Fetching, Mirrored};
use crate::output::Output;
use crate::show;
use crate::site::Site;

/// The reports of one command. Text is printed at once. JSON is held back until the photos and the
/// deliveries are done, so that their problems can be added to each report's warnings.
pub struct Reports<'a> {
    site: &'a Site,
    output: Output,
    fetches: bool,
    delivers: bool,
    waiting: Vec<Report>,
}

impl<'a> Reports<'a> {
    pub fn new(site: &'a Site, output: Output, delivers: bool) -> Self {
        let feeds = || site.config.feeds.values();
        Self {
            fetches: feeds().any(|feed| feed.media.is_some()),
            delivers: delivers && feeds().any(|feed| !feed.destinations.is_empty()),
            ..Self::only_printing(site, output)
        }
    }

    pub fn only_printing(site: &'a Site, output: Output) -> Self {
        Self { site, output, fetches: false, delivers: false, waiting: Vec::new() }
    }

    pub fn add(&mut self, report: Report, is_dry: bool) -> Result<()> {
        let has_follow_up = self.fetches || self.delivers;
        if !(has_follow_up && self.output.is_json) {
            self.output.print(&report, |report| show::report(report, is_dry))?;
        }
        self.waiting.extend(has_follow_up.then_some(report));
        Ok(())
    }

    /// Fetches each feed's photos for as long as its `wait` allows, and then delivers.
    pub async fn follow_up(self) -> Result<()> {
        let site = self.site;
        let fetch = async |report: &Report| {
            let media = site.config.feeds.get(report.feed.as_str())?.media.as_ref();
            let wait = media.filter(|_| report.version.is_some())?.wait.0;
            Some(Fetching { site, feed: &report.feed }.run(false, Some(wait)).await)
        };
        let photos = join_all(self.waiting.iter().map(fetch)).await;
        let deliver = async |report: &Report| match self.delivers && report.version.is_some() {
            true => deliver_all(site, &report.feed).await,
            false => Vec::new(),
        };
        let outcomes = join_all(self.waiting.iter().map(deliver)).await;
        for ((mut report, photos), outcomes) in self.waiting.into_iter().zip(photos).zip(outcomes) {
            report.warnings.extend(photos.iter().flat_map(Mirrored::warnings));
            report.warnings.extend(outcomes.iter().flat_map(Sent::warnings));
            let lines = photos
                .iter()
                .flat_map(Mirrored::describe)
                .chain(outcomes.iter().flat_map(Sent::describe));
            self.output.print(&report, |_| lines.collect())?;
        }
        Ok(())
    }
}
