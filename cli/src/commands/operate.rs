//! The commands by which an operator steps in.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::OnFeed;
use crate::exit::Exit;
use crate::show;

impl OnFeed {
    pub async fn approve(self, run: Option<&str>) -> Result<()> {
        let report = self.engine.approve(&self.feed, run).await?;
        self.output.print(&report, |report| show::report(report, false))
    }

    pub async fn discard(self, run: Option<&str>) -> Result<()> {
        let Self { engine, feed, output } = self;
        let run = engine.discard(&feed, run).await?;
        output.print(&json!({"feed": feed, "discarded": run}), |_| {
            vec![format!("{feed}: discarded run {run}")]
        })
    }

    pub async fn rollback(self, to: u64) -> Result<()> {
        let report = self.engine.rollback(&self.feed, to).await?;
        self.output.print(&report, |report| show::report(report, false))?;
        self.output.say([format!(
            "  The feed has the content of version {to}, and is paused until `unpause`."
        )])
    }

    pub async fn pause(self) -> Result<()> {
        let Self { engine, feed, output } = self;
        engine.pause(&feed).await?;
        output.print(&json!({"feed": feed, "paused": true}), |_| vec![format!("{feed}: paused")])
    }

    pub async fn unpause(self) -> Result<()> {
        let Self { engine, feed, output } = self;
        engine.unpause(&feed).await?;
        output.print(&json!({"feed": feed, "paused": false}), |_| {
            vec![format!("{feed}: may sync again")]
        })
    }

    pub async fn verify(self) -> Result<Exit> {
        let verified = self.engine.verify(&self.feed).await?;
        self.output.print(&verified, |verified| show::verified(&self.feed, verified))?;
        Ok(if verified.damage.is_empty() { Exit::Done } else { Exit::Failed })
    }

    pub async fn gc(self, grace: Duration) -> Result<()> {
        let collected = self.engine.collect_garbage(&self.feed, grace).await?;
        self.output.print(&collected, |collected| vec![show::collected(&self.feed, collected)])
    }
}
