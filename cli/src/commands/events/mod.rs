//! The `events` commands.

mod define;
mod ingest;
mod read;

use anyhow::Result;
use feedflip_core::config::StreamConfig;
use feedflip_engine::{Engine, Tuning};
use feedflip_local::Dispatcher;
use tracing::warn;

use crate::args::{EventsArgs, EventsCommand, Global};
use crate::output::Output;
use crate::show;
use crate::site::{Access, Site, local_config};

/// What a command on one stream works with.
struct OnStream {
    engine: Engine,
    dispatcher: Option<Dispatcher>,
    tuning: Tuning,
    stream: String,
    config: StreamConfig,
    output: Output,
}

pub async fn run(global: &Global, command: EventsCommand, output: Output) -> Result<()> {
    let open = |args, access| OnStream::open(global, args, access, output);
    match command {
        EventsCommand::Ingest { on, file, received_at } => {
            open(on, Access::Write).await?.ingest(file.as_deref(), received_at).await
        }
        EventsCommand::Counts(args) => {
            open(args.on.clone(), Access::Read).await?.counts(args).await
        }
        EventsCommand::Late(on) => open(on, Access::Read).await?.late().await,
        EventsCommand::Invalid(on) => open(on, Access::Read).await?.invalid().await,
        EventsCommand::Status(on) => open(on, Access::Read).await?.status().await,
        EventsCommand::Recount { on, include_late } => {
            open(on, Access::Write).await?.recount(include_late).await
        }
        EventsCommand::Define { on, rate } => open(on, Access::Read).await?.define(rate).await,
    }
}

impl OnStream {
    async fn open(global: &Global, on: EventsArgs, access: Access, output: Output) -> Result<Self> {
        // A misspelt name must not leave a state folder behind.
        if global.stack.is_none() {
            local_config(global, None)?.stream(&on.stream)?;
        }
        let Site { engine, dependencies, config, dispatcher, .. } =
            Site::open(global, None, access).await?;
        let config = config.stream(&on.stream)?.clone();
        Ok(Self {
            engine,
            dispatcher,
            tuning: dependencies.tuning,
            stream: on.stream,
            config,
            output,
        })
    }

    async fn warn_if_outdated(&self) -> Result<()> {
        if let Some(outdated) =
            self.engine.streams.reader.stream_status(&self.stream).await?.outdated
        {
            warn!(stream = self.stream, "{outdated}");
        }
        Ok(())
    }

    async fn recount(self, includes_late: bool) -> Result<()> {
        let recounted = self.engine.streams.recounter.recount(&self.stream, includes_late).await?;
        if let Some(before) = recounted.kept_before {
            warn!(
                stream = self.stream,
                "the archive no longer reaches back to the first events: periods before {} have \
                 kept their counts and their definition",
                show::time(before)
            );
        }
        self.output.print(&recounted, |done| {
            let (stream, definition) = (&done.stream, &done.definition);
            vec![format!("{stream}: recounted, and now counted by the definition {definition}")]
        })
    }
}
