//! Builds the HTTP request for a backlog line, and classifies the reply as an [`Answer`].
//!
//! A retry of a line has the same idempotency key, so a portal can recognise a request that a
//! sender's successor repeats.

use std::sync::Arc;

use bytes::Bytes;
use feedflip_core::config::{Destination, Method, TemplateText, WithSecrets};
use feedflip_core::error::{Error, Result, SinkError};
use feedflip_core::format::to_json;
use feedflip_core::hash::Hash;
use feedflip_core::record::{Expression, parse, parse_json};
use feedflip_core::template::{Markup, Template, Variables};
use feedflip_core::text::quote;
use feedflip_store::feed::BlobRange;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::pending::PendingDelivery;
use super::round::Answer;
use crate::feed_store::FeedStore;
use crate::ports::{Reply, Request};

/// A destination's templates, compiled.
pub(super) struct Requests<'a> {
    pub config: &'a Destination,
    put: Form,
    removal: Form,
    removal_names_object: bool,
    /// Sets this destination's idempotency keys apart from all others.
    salt: Hash,
}

struct Form {
    method: Method,
    url: Template,
    body: Option<Template>,
}

impl Form {
    fn uses(&self, variable: &str) -> bool {
        self.body.iter().chain([&self.url]).any(|template| template.variables().contains(variable))
    }
}

impl<'a> Requests<'a> {
    pub fn new(config: &'a Destination, salt: Hash) -> Result<Self, String> {
        let form = |method, url: Option<&WithSecrets>, body: Option<&TemplateText>| {
            let url = url.or(config.url.as_ref()).map_or("", WithSecrets::as_written);
            let body = body.map(|body| config.compile(body)).transpose()?;
            Ok::<_, String>(Form { method, url: Template::new(url, Markup::Url)?, body })
        };
        let removal = config.delete.clone().unwrap_or_default();
        let method = removal.method.unwrap_or(Method::Delete);
        Ok(Self {
            config,
            put: form(config.method.unwrap_or(Method::Put), None, config.template.as_ref())?,
            removal: form(method, removal.url.as_ref(), removal.template.as_ref())?,
            removal_names_object: config.removal_names_object(),
            salt,
        })
    }

    /// Whether a removal's line must keep the object. A removal that names no object is parked, and
    /// may need it once `delete` is fixed.
    pub fn removal_needs_object(&self) -> bool {
        self.removal.uses("object") || !self.removal_names_object
    }

    /// Reads a line's object, and builds its request. The inner error is the reason to park it.
    /// `version` is that of the line's backlog.
    pub async fn prepare(
        &self,
        pending: &PendingDelivery,
        feeds: &FeedStore,
        feed: &str,
        version: u64,
    ) -> Result<Result<Request, String>> {
        let json = match &pending.object {
            None => None,
            Some(range) => match read_object(feeds, feed, &pending.id, range, version).await {
                Err(error @ Error::Damaged { .. }) => return Ok(Err(error.to_string())),
                read => Some(read?),
            },
        };
        Ok(self.build(pending, json))
    }

    /// Builds the request for a line. `json` is the object, or `None` for a removal. An error is
    /// the reason to park the line.
    pub fn build(&self, pending: &PendingDelivery, json: Option<Bytes>) -> Result<Request, String> {
        let form = if json.is_some() { &self.put } else { &self.removal };
        if json.is_none() && !self.removal_names_object {
            return Err("its removal would name no object: give `delete` a `url` or a `template` \
                        with {{ id }}"
                .to_owned());
        }
        let text = json.as_deref().or(pending.last.as_deref().map(str::as_bytes));
        let object = text.map(parse).transpose()?.map(Arc::new);
        if let (Some(filter), Some(object), Some(_)) = (&self.config.filter, &object, &json) {
            filter.holds(object).map_err(|problem| problem.reason)?;
        }
        let variables =
            Variables::new(&pending.id, object.as_deref(), pending.version, pending.changed_at);
        let url = form.url.render(&variables).map_err(|cause| format!("its URL fails: {cause}"))?;
        let body = match &form.body {
            Some(template) => Some((template.markup.content_type(), body(template, &variables)?)),
            None => json.map(|json| (Markup::Json.content_type(), json)),
        };
        let url = String::from_utf8_lossy(&url).into_owned();
        let content = body.as_ref().map_or(&[][..], |(_, bytes)| bytes);
        let idempotency_key = self.idempotency_key(pending, form.method, &url, content).to_string();
        Ok(Request { method: form.method, url, body, idempotency_key })
    }

    fn idempotency_key(
        &self,
        pending: &PendingDelivery,
        method: Method,
        url: &str,
        body: &[u8],
    ) -> Hash {
        if !pending.keys_content {
            return self.salt.and(format!("{} {}", pending.serial, pending.id).as_bytes());
        }
        // A restored state record reuses serial numbers, so the key also covers time and content.
        let change = to_json(&(pending.serial, &pending.id, pending.since, method, url));
        self.salt.and(change.as_bytes()).and(body)
    }

    pub fn judge(&self, pending: &PendingDelivery, reply: Result<Reply, SinkError>) -> Answer {
        let about = |cause: &str| format!("for {}, {cause}", quote(&pending.id));
        let reply = match reply {
            Ok(reply) => reply,
            Err(SinkError::Failed(cause)) => return Answer::Stopped(cause),
            Err(SinkError::Interrupted(cause)) => {
                return Answer::Failed { cause: about(&cause), retry_after: None };
            }
        };
        let (is_removal, retry_after) = (pending.object.is_none(), reply.retry_after);
        // An `ok_when` that ignores `status` is meant to find errors in a 2xx reply. It must not
        // turn a refusal into a success.
        let applies = |ok_when: &&Expression| {
            (200..300).contains(&reply.status) || ok_when.field_names().any(|name| name == "status")
        };
        match (reply.status, self.config.ok_when.as_ref().filter(applies)) {
            (429, _) => Answer::Throttled { cause: reply.words, retry_after },
            (408 | 500.., _) => Answer::Failed { cause: about(&reply.words), retry_after },
            (401 | 403, _) => {
                Answer::Stopped(format!("{}. Check the credentials", about(&reply.words)))
            }
            (404 | 410, _) if is_removal => Answer::Accepted,
            (200..300, _) if is_removal && reply.body.is_empty() => Answer::Accepted,
            (status, Some(ok_when)) => {
                let text = || Value::from(String::from_utf8_lossy(&reply.body));
                let body = parse_json(&reply.body).unwrap_or_else(|_| text());
                match ok_when.holds(&Arc::new(json!({"status": status, "body": body}))) {
                    Ok(true) => Answer::Accepted,
                    Ok(false) => Answer::Parked(format!("{}, which fails `ok_when`", reply.words)),
                    // The expression's error is left out, since it might quote a secret from the
                    // reply.
                    Err(_) => {
                        Answer::Parked(format!("{}, which `ok_when` cannot judge", reply.words))
                    }
                }
            }
            (200..300, None) => Answer::Accepted,
            (_, None) => Answer::Parked(reply.words),
        }
    }
}

/// If compaction has moved the object since its line was written, it is looked up in the index of
/// `version`.
async fn read_object(
    feeds: &FeedStore,
    feed: &str,
    id: &str,
    range: &BlobRange,
    version: u64,
) -> Result<Bytes> {
    let damage = match feeds.files(feed).read_range(range).await {
        Err(error @ Error::Damaged { .. }) => error,
        read => return read,
    };
    match feeds.open(feed, Some(version)).await {
        Err(Error::NotKept(_)) => Err(damage),
        snapshot => snapshot?.get(id).await?.ok_or(damage),
    }
}

fn body(template: &Template, variables: &Variables) -> Result<Bytes, String> {
    let body =
        template.render(variables).map_err(|cause| format!("its template fails: {cause}"))?;
    if template.markup == Markup::Json {
        serde_json::from_slice::<IgnoredAny>(&body).map_err(|error| {
            format!("its template gives no JSON ({error}): mend it, or set a Content-Type header")
        })?;
    }
    Ok(body.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_the_first_release_planned_keeps_its_key() {
        let config = toml::from_str("kind = 'http'\nurl = 'http://portal/{{ id }}'").unwrap();
        let (salt, at) = (Hash::of("salt"), "2026-01-02T12:00:00Z");
        let line = json!({
            "id": "a", "version": 1, "changed_at": at, "serial": 7, "since": at, "may_be_there": true
        });
        let pending = serde_json::from_value(line).unwrap();
        let request = Requests::new(&config, salt).unwrap().build(&pending, None).unwrap();
        assert_eq!(request.idempotency_key, salt.and(b"7 a").to_string());
    }
}
