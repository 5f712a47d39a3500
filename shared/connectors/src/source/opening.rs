//! Opens one file or download, at its start or at a bookmark.

use std::sync::Arc;

use feedflip_core::config::{FeedConfig, Files, Mode, SourceKind};
use feedflip_core::error::SourceError;
use feedflip_engine::RateLimiter;
use feedflip_engine::ports::{Scan, ScanRequest, Spool};
use xxhash_rust::xxh3::xxh3_64;

use crate::cloud::{Listed, NO_CLOUD};
use crate::http::Session;
use crate::http::links::link;
use crate::secrets::Secrets;
use crate::source::dispatch::Connectors;
use crate::source::origin::{self, Download, Want};
use crate::source::reading::{Bookmark, Reading, source_error};
use crate::source::{download_cache, pattern, relay, spool};

/// `None` if there is a bookmark, and the source is not known to be the one it was made in.
pub(crate) type Opened = Result<Option<Box<dyn Scan>>, SourceError>;

/// A [`ScanRequest`] that can be kept, since a scan of several files opens them as it goes.
pub(crate) struct Opening {
    connectors: Connectors,
    secrets: Secrets,
    pub config: Arc<FeedConfig>,
    pub limiter: RateLimiter,
    spool: Option<Spool>,
    download_cache: Spool,
    may_reuse: bool,
    since: Option<String>,
    known_edition: Option<String>,
}

impl Opening {
    pub fn new(connectors: &Connectors, request: &ScanRequest, secrets: &Secrets) -> Self {
        Self {
            connectors: connectors.clone(),
            secrets: secrets.clone(),
            config: Arc::new(request.config.clone()),
            limiter: request.limiter.clone(),
            spool: request.spool.clone(),
            download_cache: request.download_cache.clone(),
            may_reuse: request.may_reuse,
            since: request.since.map(str::to_owned),
            known_edition: request.known_edition.map(str::to_owned),
        }
    }

    pub fn is_several_files(&self, location: &str) -> bool {
        !is_http(location) && (pattern::is_pattern(location) || self.config.files == Files::Each)
    }

    pub async fn list(&self, location: &str) -> Result<Vec<Listed>, SourceError> {
        let Connectors { folder, cloud, .. } = &self.connectors;
        origin::listing::list(location, folder, cloud.as_deref()).await
    }

    pub async fn one(&self, location: &str, bookmark: Option<&str>) -> Opened {
        let reading = match bookmark {
            Some(bookmark) => self.resume(location, bookmark).await?,
            None => self.begin(location).await?,
        };
        let tells_edition = is_http(location) && self.config.http.reuse.is_none();
        Ok(match reading {
            Some(reading) => Some(reading.start(&self.config, location, tells_edition)),
            None if bookmark.is_some() => None,
            None => Some(relay::unchanged(self.known_edition.clone(), Vec::new())),
        })
    }

    /// Returns `None` if the source says that it is still the known edition.
    async fn begin(&self, location: &str) -> Result<Option<Reading>, SourceError> {
        let Self { config, download_cache, limiter, .. } = self;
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
        let Some(download) = self.download(location, want).await? else {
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

    /// Returns `None` unless the source is known to be the one that `bookmark` was made in.
    async fn resume(&self, location: &str, bookmark: &str) -> Result<Option<Reading>, SourceError> {
        let Ok(bookmark) = serde_json::from_str::<Bookmark>(bookmark) else {
            return Ok(None);
        };
        if bookmark.copy.is_some() && (self.spool.is_some() || self.config.http.reuse.is_some()) {
            return self.read_copy(bookmark).await;
        }
        let Some(edition) = bookmark.edition.as_deref() else {
            return Ok(None);
        };
        // One byte early, since a range that begins at the very end is an error.
        let offset = if bookmark.is_packed { 0 } else { bookmark.offset.saturating_sub(1) };
        let download = self.download(location, Want::Rest { offset, edition }).await?;
        let Some(download) = download.filter(|download| download.edition == bookmark.edition)
        else {
            return Ok(None);
        };
        match bookmark.is_packed {
            true => Reading::new(download, bookmark).unpacked(&self.config).await.map(Some),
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
        location: &str,
        want: Want<'_>,
    ) -> Result<Option<Download>, SourceError> {
        if is_http(location) {
            return origin::url::open(self.session().await?, want).await;
        }
        let offset = if let Want::Rest { offset, .. } = want { offset } else { 0 };
        let Some((_, rest)) = location.split_once("://") else {
            let file = origin::file::open(&self.connectors.folder.join(location), offset);
            return file.map(Some).map_err(SourceError::Failed);
        };
        let failed = |cause: &str| SourceError::Failed(cause.to_owned());
        let (bucket, key) = rest.split_once('/').ok_or(failed("write it as s3://BUCKET/KEY"))?;
        let cloud = self.connectors.cloud.as_ref().ok_or(failed(NO_CLOUD))?;
        let object = cloud.object(bucket, key, offset).await?;
        Ok(Some(Download::of(object.body, object.offset, object.length, object.etag, true)))
    }

    pub async fn session(&self) -> Result<Session, SourceError> {
        let (Connectors { folder, http, .. }, since) = (&self.connectors, self.since.as_deref());
        Session::new(
            &self.config,
            since,
            folder,
            Arc::clone(http),
            self.secrets.clone(),
            self.limiter.clone(),
        )
        .await
    }
}

fn is_http(location: &str) -> bool {
    !matches!(SourceKind::of(location), SourceKind::File | SourceKind::S3)
}
