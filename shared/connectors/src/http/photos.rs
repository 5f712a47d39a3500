//! Downloads photos, with one attempt each.
//!
//! Their addresses come from a feed. So each host is checked against `hosts`, at every redirect too,
//! and the credentials go only to the origin of the address itself.

use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::config::{Host, Media};
use feedflip_core::error::SourceError;
use feedflip_core::photos::MAX_PHOTO_SIZE;
use feedflip_core::text::quote;
use feedflip_core::time::later;
use feedflip_engine::RateLimiter;
use feedflip_engine::ports::{Downloaded, PhotoClient, PhotoError, PhotoHosts};
use reqwest::header::{ACCEPT, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, LOCATION};
use reqwest::{Method, Response, StatusCode, Url};

use super::credentials::{Credentials, take_login};
use super::explain;
use super::links::with_param;
use super::retry_after::retry_after;
use crate::Connectors;
use crate::secrets::Secrets;

const MAX_REDIRECTS: u32 = 5;

/// Without this, an image service may choose a format that cannot be read.
const READABLE_TYPES: &str =
    "image/jpeg, image/png, image/webp, image/gif, application/pdf, */*;q=0.1";

/// The pause after a 429 that names none.
const USUAL_PAUSE: Duration = Duration::from_secs(10);

struct HttpPhotoClient {
    hosts: Vec<Host>,
    credentials: Credentials,
    secrets: Secrets,
    query: Vec<(String, String)>,
    limiter: RateLimiter,
    timeout: Duration,
}

#[async_trait]
impl PhotoHosts for Connectors {
    async fn open(
        &self,
        config: &Media,
        limiter: RateLimiter,
    ) -> Result<Box<dyn PhotoClient>, SourceError> {
        let (secrets, http) = (Secrets::new(self.cloud.clone()), config.http());
        let open = async {
            let credentials =
                Credentials::new(&http, None, &self.folder, self.http.clone(), secrets.clone())
                    .await?;
            let query = secrets.reveal_each(&http.query).await?;
            let (hosts, secrets, timeout) =
                (config.hosts.clone(), secrets.clone(), config.timeout.0);
            Ok(Box::new(HttpPhotoClient { hosts, credentials, secrets, query, limiter, timeout })
                as _)
        };
        open.await.map_err(|error: SourceError| error.reworded(|cause| secrets.hide(cause)))
    }
}

#[async_trait]
impl PhotoClient for HttpPhotoClient {
    async fn download(
        &self,
        address: &str,
        validator: Option<&str>,
    ) -> Result<Downloaded, SourceError> {
        match self.follow(address, validator).await {
            Ok(Downloaded::Failed(error)) => Ok(Downloaded::Failed(PhotoError {
                reason: self.secrets.hide(&error.reason),
                ..error
            })),
            other => other.map_err(|error| error.reworded(|cause| self.secrets.hide(cause))),
        }
    }
}

impl HttpPhotoClient {
    async fn follow(
        &self,
        address: &str,
        validator: Option<&str>,
    ) -> Result<Downloaded, SourceError> {
        let scheme = if address.starts_with("//") { "https:" } else { "" };
        let first = Url::parse(&format!("{scheme}{address}"))
            .map_err(|error| format!("it is no address: {error}"));
        let mut next = first.and_then(|url| self.check_host(url, "its host is"));
        let home = next.as_ref().ok().map(Url::origin);
        for redirects in 0..=MAX_REDIRECTS {
            let url = match next {
                Ok(url) => url,
                Err(reason) => return Ok(Downloaded::Failed(PhotoError::permanent(reason))),
            };
            let response = match self.send(&url, Some(url.origin()) == home, validator).await {
                Ok(Ok(response)) => response,
                Ok(Err(error)) => {
                    return Ok(Downloaded::Failed(PhotoError::transient(self.describe(error))));
                }
                // Left waiting, it would begin at its first address again, perhaps for ever.
                Err(SourceError::Deferred { .. }) if redirects > 0 => {
                    let reason = "it redirects, and `media.rate` allowed no further request";
                    return Ok(Downloaded::Failed(PhotoError::transient(reason)));
                }
                Err(error) => return Err(error),
            };
            let location =
                response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) =
                location.map(|location| String::from_utf8_lossy(location.as_bytes()))
            else {
                return Ok(self.read(response).await.unwrap_or_else(Downloaded::Failed));
            };
            next = self.redirect(&url, &location);
        }
        Ok(Downloaded::Failed(PhotoError::transient(format!(
            "it redirects more than {MAX_REDIRECTS} times"
        ))))
    }

    /// `how` begins the sentence that says why `url` is refused.
    fn check_host(&self, mut url: Url, how: &str) -> Result<Url, String> {
        take_login(&mut url);
        if matches!(url.scheme(), "http" | "https")
            && self.hosts.iter().any(|host| host.allows(&url))
        {
            return Ok(url);
        }
        Err(format!("{how} {}, which is not in `media.hosts`", quote(url.authority())))
    }

    fn redirect(&self, from: &Url, location: &str) -> Result<Url, String> {
        let url =
            from.join(location).map_err(|error| format!("it redirects to no address: {error}"))?;
        if url.origin() != from.origin() && self.secrets.are_in(url.as_str()) {
            return Err("it redirects to another host with a secret in the address".to_owned());
        }
        self.check_host(url, "it redirects to")
    }

    async fn send(
        &self,
        url: &Url,
        is_home: bool,
        validator: Option<&str>,
    ) -> Result<reqwest::Result<Response>, SourceError> {
        let (mut request, token) = match is_home {
            true => {
                let url = self
                    .query
                    .iter()
                    .fold(url.clone(), |url, (name, value)| with_param(&url, name, value));
                self.credentials.request(Method::GET, url, self.limiter.now()).await?
            }
            false => (self.credentials.anonymous()?.get(url.clone()), None),
        };
        if !(is_home && self.credentials.headers.contains_key(ACCEPT)) {
            request = request.header(ACCEPT, READABLE_TYPES);
        }
        if let Some(validator) = validator {
            let condition =
                if validator.ends_with('"') { IF_NONE_MATCH } else { IF_MODIFIED_SINCE };
            request = request.header(condition, validator);
        }
        self.limiter.wait_for_turn(None).await?;
        let response = request.timeout(self.timeout).send().await;
        let is_refused =
            response.as_ref().is_ok_and(|reply| reply.status() == StatusCode::UNAUTHORIZED);
        if let Some(token) = token.filter(|_| is_refused) {
            self.credentials.refuse(&token).await;
        }
        Ok(response)
    }

    async fn read(&self, mut response: Response) -> Result<Downloaded, PhotoError> {
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_MODIFIED => return Ok(Downloaded::Unchanged),
            _ => return Err(self.refusal(&response)),
        }
        let too_large = || PhotoError::permanent(format!("it is larger than {MAX_PHOTO_SIZE}"));
        let length = response.content_length().unwrap_or_default();
        if length > MAX_PHOTO_SIZE.0 {
            return Err(too_large());
        }
        let cut = |error| {
            PhotoError::transient(format!("the download was cut short: {}", self.describe(error)))
        };
        let mut bytes = Vec::with_capacity(length as usize);
        while let Some(piece) = response.chunk().await.map_err(cut)? {
            bytes.extend_from_slice(&piece);
            if bytes.len() as u64 > MAX_PHOTO_SIZE.0 {
                return Err(too_large());
            }
        }
        Ok(Downloaded::File { bytes: bytes.into(), validator: validator_of(&response) })
    }

    /// Any status may pass: a photo is often listed before it is uploaded, and a signature renewed.
    fn refusal(&self, response: &Response) -> PhotoError {
        let (status, now) = (response.status(), self.limiter.now());
        let asked = retry_after(response.headers(), now);
        let pause_until = match status {
            StatusCode::TOO_MANY_REQUESTS => asked.or(Some(later(now, USUAL_PAUSE))),
            StatusCode::SERVICE_UNAVAILABLE => asked,
            _ => None,
        };
        PhotoError { pause_until, ..PhotoError::transient(format!("it answered {status}")) }
    }

    fn describe(&self, error: reqwest::Error) -> String {
        match error.is_timeout() {
            true => format!("it took longer than the `timeout` of {:?}", self.timeout),
            false => explain(error),
        }
    }
}

fn validator_of(response: &Response) -> Option<String> {
    let header =
        |name| response.headers().get(name)?.to_str().ok().filter(|value| value.len() <= 256);
    header(ETAG).filter(|tag| tag.ends_with('"')).or(header(LAST_MODIFIED)).map(str::to_owned)
}
