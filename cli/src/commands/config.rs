//! `config` and its subcommands.

use std::fmt;

use anyhow::Result;
use feedflip_core::config::{
    Bundle, Config, ConfigError, DatabaseUrl, FeedConfig, SourceKind, WithSecrets,
};
use feedflip_engine::Engine;
use serde::Serialize;
use tracing::warn;

use crate::args::{ConfigCommand, Global};
use crate::aws;
use crate::exit::Exit;
use crate::output::Output;
use crate::site::{Access, Site, feeds_named, local_config, read_bundle};

pub async fn run(global: &Global, command: ConfigCommand, output: Output) -> Result<()> {
    match command {
        ConfigCommand::Check => {
            let bundle = read_bundle(global)?;
            let findings = bundle.check()?;
            findings.warnings.iter().for_each(|warning| warn!("{warning}"));
            if let Some((last, others)) = findings.mistakes.split_last() {
                // A line for each, because line breaks within an error are escaped.
                for mistake in others {
                    Exit::report(&ConfigError(mistake.clone()).into());
                }
                return Err(ConfigError(last.clone()).into());
            }
            let names = usable_names(global, &bundle)?;
            output.print(&names, |names| vec![format!("The configuration is valid.{names}")])
        }
        ConfigCommand::Show => {
            let config = match global.stack {
                Some(_) => Site::open(global, None, Access::Read).await?.config,
                None => local_config(global, None)?,
            };
            let toml = config.to_toml()?;
            output.print(&*config, |_| toml.lines().map(str::to_owned).collect())
        }
        ConfigCommand::Schema => output.print(&Config::json_schema(), |schema| {
            format!("{schema:#}").lines().map(str::to_owned).collect()
        }),
        ConfigCommand::Push => {
            let no_stack = || ConfigError("name the stack to push to with --stack".to_owned());
            let stack = global.stack.as_deref().ok_or_else(no_stack)?;
            let bundle = read_bundle(global)?;
            // Lints only warn here: a mistake breaks at most one feed, and this push may fix
            // another.
            let findings = bundle.check()?;
            findings.mistakes.iter().chain(&findings.warnings).for_each(|found| warn!("{found}"));
            let names = usable_names(global, &bundle)?;
            Engine::new(aws::dependencies(stack).await?).push_config(&bundle).await?;
            output.print(&names, |names| vec![format!("Pushed to {stack}.{names}")])
        }
    }
}

#[derive(Serialize)]
struct Names {
    feeds: Vec<String>,
    streams: Vec<String>,
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kind, names) in [("Feeds", &self.feeds), ("Streams", &self.streams)] {
            if !names.is_empty() {
                write!(f, " {kind}: {}.", names.join(", "))?;
            }
        }
        Ok(())
    }
}

/// The feed and stream names. Fails if the configuration is for a stack but uses local files.
fn usable_names(global: &Global, bundle: &Bundle) -> Result<Names, ConfigError> {
    let config = bundle.config()?;
    let is_local = |feed: &FeedConfig| SourceKind::of(feed.source.as_written()) == SourceKind::File;
    if global.stack.is_some()
        && let Some((name, feed)) = config.feeds.iter().find(|(_, feed)| is_local(feed))
    {
        return Err(ConfigError(format!(
            "the source of {name} is the file {}, which a stack cannot read: put it on S3 or a web server",
            feed.source.shown()
        )));
    }
    let paths = config.feeds.values().flat_map(|feed| feed.destinations.values());
    if global.stack.is_some()
        && let Some(path) = paths
            .filter_map(|to| to.path.as_ref())
            .find(|path| SourceKind::of(path) != SourceKind::S3)
    {
        return Err(ConfigError(format!(
            "a stack cannot write the file {path}: give it an s3:// path"
        )));
    }
    let mut urls =
        config.feeds.values().flat_map(|feed| feed.destinations.values()).flat_map(|to| &to.url);
    let is_file = |url: &WithSecrets| {
        matches!(DatabaseUrl::parse(url.as_written()), Ok(DatabaseUrl::File(_)))
    };
    if global.stack.is_some() && urls.any(is_file) {
        let problem = "a stack cannot write an SQLite file: use PostgreSQL or MySQL";
        return Err(ConfigError(problem.to_owned()));
    }
    // A stack's functions have an environment of their own.
    if global.stack.is_none() {
        for name in config.variables().into_iter().filter(|name| std::env::var_os(name).is_none()) {
            warn!("the environment variable {name} is not set here, and a run will need it");
        }
    }
    let streams = config.events.keys().map(ToString::to_string).collect();
    Ok(Names { feeds: feeds_named(&config, None)?, streams })
}
