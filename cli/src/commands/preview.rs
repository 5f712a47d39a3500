//! `preview`: objects on standard output, and on standard error why a record gives none.

use anyhow::Result;
use feedflip_core::record::parse;
use feedflip_core::text::quote;
use feedflip_engine::{Previewer, outgoing};
use feedflip_local::dry_run;

use crate::args::{Global, PreviewArgs};
use crate::exit::Exit;
use crate::output::{Output, note};
use crate::site::Site;

/// It fails if it has nothing to show.
pub async fn preview(global: &Global, args: &PreviewArgs) -> Result<Exit> {
    let PreviewArgs { feed, id, to } = args;
    let site = Site::open_with_local_config(global, Some(feed)).await?;
    let config = site.config.feed(feed)?;
    let to = to.as_ref().map(|to| site.config.destination(feed, to)).transpose()?;
    let engine = dry_run(site.dependencies.clone(), feed).await?;
    let mut preview = Previewer::new(engine.dependencies()).preview(feed, id.as_deref()).await?;
    let version = engine.status.status(feed).await?.version.unwrap_or_default() + 1;
    let mut exit = Exit::Failed;
    for object in &preview.objects {
        match to.map_or_else(|| parse(&object.json), |to| outgoing(config, to, object, version)) {
            Ok(line) => {
                Output { is_json: true }.print(&line, |_| Vec::new())?;
                exit = Exit::Done;
            }
            Err(reason) => preview.notes.push(format!("not sent: {}: {reason}", quote(&object.id))),
        }
    }
    preview.notes.iter().for_each(|text| note(text));
    Ok(exit)
}
