//! Prints the reports of a command's runs, and makes the deliveries that follow them.

use anyhow::Result;
use feedflip_engine::{DeliveryOptions, Report};
use futures::future::join_all;

use super::deliver::{Sending, Sent, destinations_of};
use crate::output::Output;
use crate::show;
use crate::site::Site;

/// The reports of one command. Text is printed at once. JSON is held back until the deliveries end,
/// so that their problems can be added to each report's warnings.
pub struct Reports<'a> {
    site: &'a Site,
    output: Output,
    delivers: bool,
    waiting: Vec<Report>,
}

impl<'a> Reports<'a> {
    pub fn new(site: &'a Site, output: Output, delivers: bool) -> Self {
        let has_destinations = site.config.feeds.values().any(|feed| !feed.destinations.is_empty());
        Self { site, output, delivers: delivers && has_destinations, waiting: Vec::new() }
    }

    pub fn add(&mut self, report: Report, is_dry: bool) -> Result<()> {
        if !(self.delivers && self.output.is_json) {
            self.output.print(&report, |report| show::report(report, is_dry))?;
        }
        self.waiting.extend(self.delivers.then_some(report));
        Ok(())
    }

    pub async fn deliver(self) -> Result<()> {
        let site = self.site;
        let of_feed = async |report: &Report| {
            let names = destinations_of(site, &report.feed)
                .into_iter()
                .filter(|_| report.version.is_some());
            let sending = names.map(|name| Sending { site, feed: &report.feed, name });
            join_all(sending.map(|one| one.run(DeliveryOptions::default(), false))).await
        };
        let outcomes = join_all(self.waiting.iter().map(of_feed)).await;
        for (mut report, outcomes) in self.waiting.into_iter().zip(outcomes) {
            report.warnings.extend(outcomes.iter().flat_map(Sent::warnings));
            self.output.print(&report, |_| outcomes.iter().flat_map(Sent::describe).collect())?;
        }
        Ok(())
    }
}
