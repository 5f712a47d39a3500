//! Opens one file or download, at its start or at a bookmark.
//!
//! A resumed scan seeks to the bookmark's offset if the edition is unchanged. Under a deadline, a
//! source that cannot seek, or that is compressed or transcoded, is first copied to the spool.
//! Under `http.reuse`, the download cache holds that copy.

use feedflip_core::config::{Files, Mode};
use feedflip_core::error::SourceError;
use feedflip_engine::ports::{Scan, ScanRequest, Spool};
use xxhash_rust::xxh3::xxh3_64;

use crate::cloud::Listed;
use crate::http::links::link;
use crate::secrets::Secrets;
use crate::source::dispatch::Connectors;
use crate::source::reading::{Bookmark, Reading, source_error};
use crate::source::{download_cache, relay, spool};
use crate::transport::{self, Access, Download, Location, Transport, Want, listing};

/// The result of opening a scan. It is `None` if the scan cannot resume from its bookmark, because
/// the source may have changed.
pub(crate) type Opened = Result<Option<Box<dyn Scan>>, SourceError>;

/// An owned [`ScanRequest`], with the source's location and transport. A scan of several files
/// keeps it, to open each in turn.
pub(crate) struct Opening {
    pub access: Access,
    pub location: Location,
    transport: Box<dyn Transport>,
    spool: Option<Spool>,
    download_cache: Spool,
    may_reuse: bool,
    known_edition: Option<String>,
}

impl Opening {
    /// Fills in the secrets of the feed's `source`, parses it, and chooses its transport.
    pub async fn new(
        connectors: &Connectors,
        request: &ScanRequest<'_>,
        secrets: &Secrets,
    ) -> Result<Self, SourceError> {
        let location = Location::parse(&secrets.reveal(&request.config.source).await?);
        Ok(Self {
            access: Access::new(connectors, request, secrets),
            transport: transport::choose(&location, connectors),
            location,
            spool: request.spool.clone(),
            download_cache: request.download_cache.clone(),
            may_reuse: request.may_reuse,
            known_edition: request.known_edition.map(str::to_owned),
        })
    }

    pub fn is_several_files(&self) -> bool {
        self.transport.can_list()
            && (self.location.is_pattern || self.access.config.files == Files::Each)
    }

    pub async fn list(&self) -> Result<Vec<Listed>, SourceError> {
        listing::list(self.transport.as_ref(), &self.location).await
    }

    /// Opens a scan of the one file at `path`.
    pub async fn one(&self, path: &str, bookmark: Option<&str>) -> Opened {
        let reading = match bookmark {
            Some(bookmark) => self.resume(path, bookmark).await?,
            None => self.begin(path).await?,
        };
        let tells_edition =
            self.transport.can_revalidate() && self.access.config.http.reuse.is_none();
        Ok(match reading {
            Some(reading) => Some(reading.start(&self.access.config, path, tells_edition)),
            None if bookmark.is_some() => None,
            None => Some(relay::unchanged(self.known_edition.clone(), Vec::new())),
        })
    }

    /// Opens the file at its start. Returns `None` if the source says that it is still the known
    /// edition.
    async fn begin(&self, path: &str) -> Result<Option<Reading>, SourceError> {
        let Access { config, limiter, .. } = &self.access;
        let download_cache = &self.download_cache;
        let source = (&config.source, &config.http.query, &config.member, config.encoding);
        let source = xxh3_64(serde_json::json!(source).to_string().as_bytes());
        if let Some(reuse) = config.http.reuse.filter(|_| self.may_reuse)
            && let Some(key) = download_cache::find(download_cache, source, reuse.0, limiter.now())
                .await
                .map_err(source_error)?
        {
            return self.read_copy(Bookmark { copy: Some(key), ..Bookmark::default() }).await;
        }
        let want = self.known_edition.as_deref().map_or(Want::All, Want::OtherThan);
        let Some(download) = self.download(path, want).await? else {
            return Ok(None);
        };
        if link(&download.headers, "next").is_some() && config.mode == Mode::Full {
            let advice = "set `http.paging = { kind = \"link_header\" }`";
            return Err(SourceError::Failed(format!("it links to a next page: {advice}")));
        }
        let can_seek = download.can_seek && download.edition.is_some();
        let bookmark = Bookmark { edition: download.edition.clone(), ..Bookmark::default() };
        let reading = Reading::new(download, bookmark).unpacked(config).await?;
        let copied = match &self.spool {
            _ if config.http.reuse.is_some() => {
                download_cache::store(download_cache, source, reading.download.bytes, limiter.now())
                    .await
            }
            Some(spool) if !can_seek || reading.bookmark.is_packed => {
                spool::copy(spool, reading.download.bytes).await
            }
            _ => return Ok(Some(reading)),
        };
        self.read_copy(Bookmark { copy: Some(copied.map_err(source_error)?), ..reading.bookmark })
            .await
    }

    /// Opens the file at `bookmark`. Returns `None` unless the source is known to be unchanged
    /// since then.
    async fn resume(&self, path: &str, bookmark: &str) -> Result<Option<Reading>, SourceError> {
        let Ok(bookmark) = serde_json::from_str::<Bookmark>(bookmark) else {
            return Ok(None);
        };
        if bookmark.copy.is_some()
            && (self.spool.is_some() || self.access.config.http.reuse.is_some())
        {
            return self.read_copy(bookmark).await;
        }
        let Some(edition) = bookmark.edition.as_deref() else {
            return Ok(None);
        };
        // One byte early, since a range that begins at the very end is an error.
        let offset = if bookmark.is_packed { 0 } else { bookmark.offset.saturating_sub(1) };
        let download = self.download(path, Want::Rest { offset, edition }).await?;
        let Some(download) = download.filter(|download| download.edition == bookmark.edition)
        else {
            return Ok(None);
        };
        match bookmark.is_packed {
            true => Reading::new(download, bookmark).unpacked(&self.access.config).await.map(Some),
            false => Ok(Some(Reading::new(download, bookmark))),
        }
    }

    async fn read_copy(&self, bookmark: Bookmark) -> Result<Option<Reading>, SourceError> {
        let key = bookmark.copy.as_deref().unwrap_or_default();
        let download =
            spool::open(&self.download_cache, key, bookmark.offset).await.map_err(source_error)?;
        Ok(Some(Reading::new(download, bookmark)))
    }

    pub async fn download(
        &self,
        path: &str,
        want: Want<'_>,
    ) -> Result<Option<Download>, SourceError> {
        self.transport.open(path, want, &self.access).await
    }
}
