//! Sends single requests to a portal.
//!
//! The engine does the waiting and retrying, because it knows the rate. Secrets are redacted from
//! errors and from the message that quotes a reply.

use std::time::Duration;

use async_trait::async_trait;
use feedflip_core::config::{Destination, Method, WithSecrets};
use feedflip_core::error::{SinkError, SourceError};
use feedflip_core::template::Template;
use feedflip_engine::ports::{Portal, Reply, Request};
use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};

use super::credentials::{Credentials, parse_url, take_login};
use super::explain;
use super::links::with_param;
use super::retry::{answered, whole_body};
use super::retry_after::retry_after;
use crate::Connectors;
use crate::secrets::Secrets;

const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub(crate) struct HttpPortal {
    credentials: Credentials,
    secrets: Secrets,
    query: Vec<(String, String)>,
    timeout: Duration,
}

impl HttpPortal {
    pub async fn open(
        connectors: &Connectors,
        config: &Destination,
        now: Timestamp,
    ) -> Result<Self, SinkError> {
        let (secrets, http) = (Secrets::new(connectors.cloud.clone()), config.http());
        let open = async {
            let url = config.url.as_ref().map_or("", |url| Template::fixed_start(url.as_written()));
            let login = take_login(&mut parse_url(&reveal(&secrets, url).await?)?);
            let (folder, shared) = (&connectors.folder, connectors.http.clone());
            let credentials =
                Credentials::new(&http, login, folder, shared, secrets.clone()).await?;
            credentials.token(now).await?;
            let query = secrets.reveal_each(&http.query).await?;
            Ok(Self { credentials, secrets: secrets.clone(), query, timeout: http.timeout.0 })
        };
        open.await.map_err(|error| hidden(error, &secrets))
    }

    async fn ask(&self, request: Request, now: Timestamp) -> Result<Reply, SourceError> {
        let mut url = parse_url(&reveal(&self.secrets, &request.url).await?)?;
        take_login(&mut url);
        let url = self.query.iter().fold(url, |url, (name, value)| with_param(&url, name, value));
        let (mut builder, token) =
            self.credentials.request(method(request.method), url, now).await?;
        builder = builder.header(IDEMPOTENCY_KEY, request.idempotency_key);
        if let Some((content_type, body)) = request.body {
            if !self.credentials.headers.contains_key(CONTENT_TYPE) {
                builder = builder.header(CONTENT_TYPE, content_type);
            }
            builder = builder.body(body);
        } else if !matches!(request.method, Method::Get | Method::Delete) {
            // Some servers answer 411 without it.
            builder = builder.header(CONTENT_LENGTH, 0);
        }
        let began = tokio::time::Instant::now();
        let response =
            builder.send().await.map_err(|error| SourceError::Interrupted(explain(error)))?;
        let retry_after = retry_after(response.headers(), now + began.elapsed());
        let status = response.status();
        let body = whole_body(response).await?;
        let words = answered(status, &body);
        // The token may have been revoked early. The retry gets a new one.
        if let Some(token) = token.filter(|_| status == StatusCode::UNAUTHORIZED) {
            self.credentials.refuse(&token).await;
            return Err(SourceError::Interrupted(words));
        }
        Ok(Reply { status: status.as_u16(), retry_after, body, words: self.secrets.hide(&words) })
    }
}

#[async_trait]
impl Portal for HttpPortal {
    async fn send(&self, request: Request, now: Timestamp) -> Result<Reply, SinkError> {
        let silence = || SinkError::Interrupted(format!("it gave no answer in {:?}", self.timeout));
        let asked = tokio::time::timeout(self.timeout, self.ask(request, now)).await;
        asked.map_err(|_| silence())?.map_err(|error| hidden(error, &self.secrets))
    }
}

/// Fills in the secrets in `url`. An object's values are percent-encoded by now, so they cannot
/// name a secret.
async fn reveal(secrets: &Secrets, url: &str) -> Result<String, SourceError> {
    let url =
        WithSecrets::try_from(url.to_owned()).map_err(|error| SourceError::Failed(error.0))?;
    secrets.reveal(&url).await
}

fn hidden(error: SourceError, secrets: &Secrets) -> SinkError {
    match error {
        SourceError::Failed(cause) => SinkError::Failed(secrets.hide(&cause)),
        other => SinkError::Interrupted(secrets.hide(&other.to_string())),
    }
}

fn method(method: Method) -> reqwest::Method {
    match method {
        Method::Put => reqwest::Method::PUT,
        Method::Post => reqwest::Method::POST,
        Method::Patch => reqwest::Method::PATCH,
        Method::Delete => reqwest::Method::DELETE,
        Method::Get => reqwest::Method::GET,
    }
}
