//! The routes of event streams: accepting events, and reading definitions and counts.

use axum::Json;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, Query};
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use feedflip_core::time::parse_time_or_age;
use feedflip_events::CountQuery;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde_json::json;

use crate::State;
use crate::reply::{self, Refusal, Result, to_json};

/// The limit on a request body. After base64 adds a third, it still fits Lambda's 6 MB payload.
pub(crate) const MAX_BODY_BYTES: usize = 4 << 20;

pub(crate) async fn take_in(
    app: State,
    Path(stream): Path<String>,
    headers: HeaderMap,
    body: std::result::Result<Bytes, BytesRejection>,
) -> Result {
    app.config().await?.stream(&stream)?;
    if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the events unpacked"));
    }
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => Refusal::new(
            status,
            format!("a request may have {} MiB: split it", MAX_BODY_BYTES >> 20),
        ),
        status => Refusal::new(status, rejection.body_text()),
    })?;
    if body.trim_ascii().is_empty() {
        return Err(Refusal::bad_request("the body has no event: send JSON Lines"));
    }
    let _turn = app.intake.lock().await;
    app.engine.streams.intake.accept_events(&stream, &body).await.map_err(Refusal::unavailable)?;
    Ok((StatusCode::ACCEPTED, Json(json!({"stream": stream}))).into_response())
}

pub(crate) async fn definition(app: State, Path(stream): Path<String>) -> Result {
    let config = app.config().await?;
    let config = config.stream(&stream)?;
    let (definition, sections) = (config.definition(), config.in_words());
    Ok(reply::json(
        &json!({"definition": definition, "sections": sections, "counts": config.counts}),
    ))
}

pub(crate) async fn counts(
    app: State,
    Path((stream, count)): Path<(String, String)>,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Result {
    let config = app.config().await?;
    let (zone, mut query) = (config.stream(&stream)?.timezone.time_zone(), CountQuery::default());
    for (name, value) in parameters {
        let time = || {
            let time = parse_time_or_age(&value, zone, Timestamp::now());
            time.map_err(|advice| Refusal::bad_request(format!("`{name}` is no time: {advice}")))
        };
        match name.as_str() {
            "since" => query.since = Some(time()?),
            "until" => query.until = Some(time()?),
            "key" => query.key.push(value),
            _ => {}
        }
    }
    let counts = app.engine.streams.reader.event_counts(&stream, &count, query).await?;
    Ok(reply::lines(counts.map_ok(|count| [to_json(&count), vec![b'\n']].concat()).boxed()))
}
