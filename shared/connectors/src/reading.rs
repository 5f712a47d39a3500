//! Runs a format's reader on a thread of its own, and hands its records over in chunks.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use feedflip_engine::SourceError;
use feedflip_engine::config::FeedConfig;
use feedflip_engine::ports::{Chunk, Scan};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::formats::{self, Input, Mark, Progress, Records};
use crate::origin::Download;
use crate::pipe::Pump;

/// A place in one edition of a source.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub edition: Option<String>,
    pub is_packed: bool,
    /// The key of its copy in the spool.
    pub copy: Option<String>,
    /// In the unpacked bytes.
    pub offset: u64,
    /// The reader's state there; `None` at the start.
    pub progress: Option<Progress>,
}

/// Turns the cause of a failure into an error that names the source and holds no secret.
pub(crate) type Blame = Box<dyn Fn(String) -> SourceError + Send>;

/// A source that is ready to be read.
pub(crate) struct Reading {
    download: Download,
    bookmark: Bookmark,
    /// How much of the download has been taken, before any unpacking.
    taken: Arc<AtomicU64>,
}

impl Reading {
    pub fn new(mut download: Download, bookmark: Bookmark) -> Self {
        let taken = Arc::new(AtomicU64::new(download.offset));
        download.bytes = Box::new(Metered { bytes: download.bytes, taken: Arc::clone(&taken) });
        Self { download, bookmark, taken }
    }

    pub fn through(mut self, layer: fn(Box<dyn Read + Send>) -> Box<dyn Read + Send>) -> Self {
        self.download.bytes = layer(self.download.bytes);
        self
    }

    /// `name` is the source's file name or URL, which may tell its format.
    pub fn start(self, config: &FeedConfig, name: &str, blame: Blame) -> Box<dyn Scan> {
        let Self { download: Download { mut bytes, pump, offset, length, .. }, bookmark, taken } =
            self;
        let (sender, results) = mpsc::channel(2);
        let (config, name) = (config.clone(), name.to_owned());
        let (start, progress) = (bookmark.offset, bookmark.progress.clone());
        std::thread::spawn(move || {
            let deliver = |records| sender.blocking_send(Ok(Some(records))).is_ok();
            let read =
                io::copy(&mut bytes.by_ref().take(start.saturating_sub(offset)), &mut io::sink())
                    .map_err(|error| error.to_string())
                    .and_then(|_| {
                        formats::read(Input::new(bytes, start, &deliver), &config, &name, progress)
                    });
            let _ = sender.blocking_send(read.map(|()| None));
        });
        Box::new(Threaded { results, bookmark, length, taken, blame, _pump: pump })
    }
}

struct Metered {
    bytes: Box<dyn Read + Send>,
    taken: Arc<AtomicU64>,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        self.taken.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

struct Threaded {
    /// `Ok(None)` is the proper end.
    results: mpsc::Receiver<Result<Option<Records>, String>>,
    bookmark: Bookmark,
    length: Option<u64>,
    taken: Arc<AtomicU64>,
    blame: Blame,
    _pump: Option<Pump>,
}

#[async_trait]
impl Scan for Threaded {
    async fn next(&mut self) -> Result<Option<Chunk>, SourceError> {
        let result =
            self.results.recv().await.unwrap_or_else(|| Err("its reader stopped".to_owned()));
        let Some(Records { records, mark: Mark { offset, progress } }) =
            result.map_err(&self.blame)?
        else {
            return Ok(None);
        };
        (self.bookmark.offset, self.bookmark.progress) = (offset, Some(progress));
        let bookmark = serde_json::to_string(&self.bookmark)
            .map_err(|error| (self.blame)(error.to_string()))?;
        let taken = self.taken.load(Ordering::Relaxed);
        let percent = self.length.map(|length| (100 * taken / length.max(1)).min(100) as u8);
        Ok(Some(Chunk { records, bookmark, percent, warnings: Vec::new() }))
    }
}
