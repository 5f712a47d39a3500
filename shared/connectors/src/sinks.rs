//! Every kind of destination, behind the engine's one trait.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use feedflip_core::config::Destination;
use feedflip_core::error::SinkError;
use feedflip_core::record::Object;
use feedflip_core::template::Template;
use feedflip_engine::ports::{Portal, Sinks};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use crate::cloud::NO_CLOUD;
use crate::compression::Output;
use crate::http::HttpPortal;
use crate::{Connectors, Exporter};

type Objects<'a> = BoxStream<'a, Result<Object, SinkError>>;

#[async_trait]
impl Sinks for Connectors {
    async fn open(
        &self,
        config: &Destination,
        now: Timestamp,
    ) -> Result<Box<dyn Portal>, SinkError> {
        Ok(Box::new(HttpPortal::open(self, config, now).await?))
    }

    async fn write(
        &self,
        config: &Destination,
        version: u64,
        objects: Objects<'_>,
    ) -> Result<(), SinkError> {
        let path = config.path.as_deref().unwrap_or_default();
        let write = async {
            let Some((bucket, key)) = in_bucket(path) else {
                let target = self.folder.join(path);
                let next = file_beside(&target)?;
                fill(next.as_file().try_clone()?, config, version, objects).await?;
                return spawn_blocking(move || replace(&target, next)).await?;
            };
            let cloud = self.cloud.as_ref().ok_or_else(|| io::Error::other(NO_CLOUD))?;
            let mut file = tempfile::tempfile()?;
            fill(file.try_clone()?, config, version, objects).await?;
            file.rewind()?;
            let uploaded = cloud.upload(bucket, key, file).await;
            uploaded.map_err(|cause| io::Error::other(SinkError::Interrupted(cause)))
        };
        write.await.map_err(|error| {
            let text = format!("cannot write {path}: {error}");
            match error.downcast() {
                Ok(SinkError::Interrupted(_)) => SinkError::Interrupted(text),
                _ => SinkError::Failed(text),
            }
        })
    }

    fn is_missing(&self, config: &Destination) -> bool {
        let path = config.path.as_deref().filter(|path| in_bucket(path).is_none());
        path.is_some_and(|path| self.folder.join(path).try_exists().is_ok_and(|is_there| !is_there))
    }
}

fn in_bucket(path: &str) -> Option<(&str, &str)> {
    path.strip_prefix("s3://")?.split_once('/')
}

async fn fill(
    file: File,
    config: &Destination,
    version: u64,
    mut objects: Objects<'_>,
) -> io::Result<()> {
    let output = Output::new(file, config.path.as_deref().unwrap_or_default())?;
    if let Some(template) = config.body().map_err(io::Error::other)? {
        return render(output, template, version, objects).await;
    }
    let format = config.format().ok_or_else(|| io::Error::other("its format is unknown"))?;
    let mut exporter = Exporter::new(format, output)?;
    while let Some(object) = objects.try_next().await.map_err(io::Error::other)? {
        exporter.push(&object)?;
    }
    spawn_blocking(move || exporter.finish()?.finish()).await?
}

/// A template may count the objects, and loop over them twice. So they wait in a temporary file.
async fn render(
    output: Output,
    template: Template,
    version: u64,
    mut objects: Objects<'_>,
) -> io::Result<()> {
    let (waiting, mut total) = (tempfile::tempfile()?, 0);
    let mut out = BufWriter::new(&waiting);
    while let Some(Object { id, json, changed_at }) =
        objects.try_next().await.map_err(io::Error::other)?
    {
        serde_json::to_writer(&mut out, &(id, changed_at))?;
        [b"\n", &json[..], b"\n"].iter().try_for_each(|part| out.write_all(part))?;
        total += 1;
    }
    out.flush()?;
    drop(out);
    let waiting = Arc::new(waiting);
    let objects = move || {
        let mut lines = BufReader::new(Rereading(Arc::clone(&waiting), 0)).split(b'\n');
        Box::new(std::iter::from_fn(move || Some(to_object(lines.next()?, lines.next()?)))) as _
    };
    let write = move || {
        let mut out = BufWriter::new(output);
        template.write_file(version, total, objects, &mut out).map_err(io::Error::other)?;
        out.into_inner()?.finish()
    };
    spawn_blocking(write).await?
}

fn to_object(heading: io::Result<Vec<u8>>, json: io::Result<Vec<u8>>) -> io::Result<Object> {
    let (id, changed_at) = serde_json::from_slice(&heading?)?;
    Ok(Object { id, changed_at, json: json?.into() })
}

/// Reads a file from a position of its own, since loops may be nested.
struct Rereading(Arc<File>, u64);

impl Read for Rereading {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = &*self.0;
        file.seek(SeekFrom::Start(self.1))?;
        file.read(buffer).inspect(|read| self.1 += *read as u64)
    }
}

/// Clearing away an earlier one also keeps a sender that has stalled from ever putting it in place.
fn file_beside(target: &Path) -> io::Result<NamedTempFile> {
    let target = std::path::absolute(target)?;
    let (folder, name) =
        target.parent().zip(target.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let prefix = format!(".{}.feedflip-", name.display());
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            let _ = fs::remove_file(entry.path());
        }
    }
    // With the usual permissions rather than a temporary file's, so that a web server can read it.
    tempfile::Builder::new().prefix(&prefix).make_in(folder, |path| File::create_new(path))
}

fn replace(target: &Path, next: NamedTempFile) -> io::Result<()> {
    if let Ok(old) = fs::metadata(target) {
        next.as_file().set_permissions(old.permissions())?;
    }
    next.as_file().sync_all()?;
    let folder = next.path().parent().map(File::open).transpose()?;
    next.persist(target)?;
    folder.map_or(Ok(()), |folder| folder.sync_all())
}
