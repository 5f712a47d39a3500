//! Runs a format's reader on a thread of its own, and hands its records over in chunks.

use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use feedflip_core::config::{Charset, FeedConfig};
use feedflip_core::error::SourceError;
use feedflip_engine::ports::{Chunk, Scan};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::formats::{self, Input, Mark, Progress, Records, charset_of};
use crate::source::pattern::file_name;
use crate::source::pipe::Pump;
use crate::source::unpack::unpack;
use crate::transport::Download;

/// A place in one edition of a source.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub edition: Option<String>,
    pub is_packed: bool,
    /// The name of the member, in a zip.
    pub member: Option<String>,
    /// What the server named when the scan began. The offset depends on it.
    pub charset: Option<Charset>,
    /// The key of its copy in the spool.
    pub copy: Option<String>,
    /// In the unpacked bytes.
    pub offset: u64,
    /// The reader's state there; `None` at the start.
    pub progress: Option<Progress>,
}

/// A source that is ready to be read.
pub(crate) struct Reading {
    pub download: Download,
    pub bookmark: Bookmark,
    meter: Arc<Meter>,
}

/// What the download has given, before any unpacking.
#[derive(Default)]
struct Meter {
    taken: AtomicU64,
    /// Readers know errors only as text, and the kind of this one decides what becomes of the run.
    error: OnceLock<SourceError>,
}

/// The source's own error, if `error` carries one.
pub(crate) fn source_error(error: io::Error) -> SourceError {
    error.downcast().unwrap_or_else(|error: io::Error| SourceError::Failed(error.to_string()))
}

impl Reading {
    pub fn new(mut download: Download, bookmark: Bookmark) -> Self {
        let meter = Arc::new(Meter { taken: download.offset.into(), ..Meter::default() });
        download.bytes = Box::new(Metered { bytes: download.bytes, meter: Arc::clone(&meter) });
        Self { download, bookmark, meter }
    }

    /// For a download that is at its start.
    pub async fn unpacked(mut self, config: &Arc<FeedConfig>) -> Result<Self, SourceError> {
        if self.bookmark.progress.is_none() {
            self.bookmark.charset = charset_of(&self.download.headers);
        }
        let (bytes, charset) = (self.download.bytes, self.bookmark.charset);
        let config = Arc::clone(config);
        let unpacked = tokio::task::spawn_blocking(move || unpack(bytes, &config, charset)).await;
        let unpacked = unpacked.map_err(io::Error::from).flatten().map_err(source_error)?;
        self.download.bytes = unpacked.bytes;
        (self.bookmark.is_packed, self.bookmark.member) = (unpacked.is_packed, unpacked.member);
        Ok(self)
    }

    /// `name` is the source's file name or URL, which may tell its format. `tells_edition` is for
    /// a source that can later be asked whether it has changed.
    pub fn start(self, config: &Arc<FeedConfig>, name: &str, tells_edition: bool) -> Box<dyn Scan> {
        let Self { download: Download { mut bytes, pump, offset, length, .. }, bookmark, meter } =
            self;
        let (sender, results) = mpsc::channel(2);
        let (config, file) = (Arc::clone(config), file_name(name).to_owned());
        let name = bookmark.member.clone().unwrap_or_else(|| file.clone());
        let (start, progress) = (bookmark.offset, bookmark.progress.clone());
        std::thread::spawn(move || {
            let deliver = |records, mark| sender.blocking_send(Ok(Some((records, mark)))).is_ok();
            let read =
                io::copy(&mut bytes.by_ref().take(start.saturating_sub(offset)), &mut io::sink())
                    .map_err(|error| error.to_string())
                    .and_then(|_| {
                        formats::read(
                            Input::new(bytes, start, config.limits, &deliver),
                            &config,
                            &name,
                            progress,
                        )
                    });
            let _ = sender.blocking_send(read.map(|()| None));
        });
        Box::new(Threaded { results, file, bookmark, tells_edition, length, meter, _pump: pump })
    }
}

struct Metered {
    bytes: Box<dyn Read + Send>,
    meter: Arc<Meter>,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let keep =
            |error| io::Error::other(self.meter.error.get_or_init(|| source_error(error)).clone());
        let length = self.bytes.read(buffer).map_err(keep)?;
        self.meter.taken.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

struct Threaded {
    /// `Ok(None)` is the proper end.
    results: mpsc::Receiver<Result<Option<(Records, Mark)>, String>>,
    file: String,
    bookmark: Bookmark,
    tells_edition: bool,
    length: Option<u64>,
    meter: Arc<Meter>,
    _pump: Option<Pump>,
}

#[async_trait]
impl Scan for Threaded {
    async fn next(&mut self) -> Result<Option<Chunk>, SourceError> {
        let result =
            self.results.recv().await.unwrap_or_else(|| Err("its reader stopped".to_owned()));
        let failed = |cause| self.meter.error.get().cloned().unwrap_or(SourceError::Failed(cause));
        let Some((Records { records, warnings, mut sections }, Mark { offset, progress })) =
            result.map_err(failed)?
        else {
            return Ok(None);
        };
        (self.bookmark.offset, self.bookmark.progress) = (offset, Some(progress));
        for fields in sections.iter_mut().filter_map(Value::as_object_mut) {
            fields.entry("file").or_insert(self.file.as_str().into());
        }
        let taken = self.meter.taken.load(Ordering::Relaxed);
        Ok(Some(Chunk {
            records,
            warnings,
            sections,
            bookmark: serde_json::json!(self.bookmark).to_string(),
            percent: self.length.map(|length| (100 * taken / length.max(1)).min(100) as u8),
            edition: self.bookmark.edition.clone().filter(|_| self.tells_edition),
            ..Chunk::default()
        }))
    }
}
