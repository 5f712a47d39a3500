//! Access control for the data routes.
//!
//! One [`Guard`] is chosen at start-up. The status page's files and `/healthz` are not behind it.
//! It is unrelated to a feed's `guard`, which limits deletions.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use feedflip_core::config::ConfigError;
use subtle::ConstantTimeEq;

use crate::reply::Refusal;

const VARIABLE: &str = "FEEDFLIP_TOKEN";
const SHORTEST_TOKEN: usize = 16;

pub enum Guard {
    /// Whoever has this bearer token.
    Token(String),
    /// Programs on this machine, but not other sites' pages in a browser there.
    Loopback,
    /// Requests that are marked as [`Vouched`].
    Vouched,
}

/// A request extension that marks the sender as authenticated upstream, by IAM.
#[derive(Clone)]
pub struct Vouched;

impl Guard {
    /// The token guard from `FEEDFLIP_TOKEN`, or `None` if that is unset or empty.
    pub fn token_from_env() -> Result<Option<Self>, ConfigError> {
        let token = std::env::var_os(VARIABLE).unwrap_or_default();
        match token.to_string_lossy().trim() {
            "" => Ok(None),
            token
                if token.len() >= SHORTEST_TOKEN && token.bytes().all(|b| b.is_ascii_graphic()) =>
            {
                Ok(Some(Self::Token(token.to_owned())))
            }
            _ => Err(ConfigError(format!(
                "{VARIABLE} needs at least {SHORTEST_TOKEN} characters, in ASCII and without \
                 spaces: use the output of `openssl rand -hex 32`"
            ))),
        }
    }
}

pub(crate) async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let forbidden = |why| Refusal::new(StatusCode::FORBIDDEN, why).into_response();
    match &*guard {
        Guard::Token(token) if !has_token(&request, token) => {
            let why = "send the token, as `Authorization: Bearer TOKEN`";
            ([(WWW_AUTHENTICATE, "Bearer")], Refusal::new(StatusCode::UNAUTHORIZED, why))
                .into_response()
        }
        Guard::Loopback if !is_local(&request) => forbidden(
            "this request is for another host, or from another site: set FEEDFLIP_TOKEN to allow that",
        ),
        Guard::Vouched if request.extensions().get::<Vouched>().is_none() => {
            forbidden("no token is set, so a request has to be signed for IAM")
        }
        _ => next.run(request).await,
    }
}

fn header(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

fn has_token(request: &Request, token: &str) -> bool {
    let given = header(request, AUTHORIZATION).and_then(|value| value.split_once(' '));
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
    })
}

/// Whether `Host` is loopback and any `Origin` matches it. A page from any site can make a browser
/// post to loopback (CSRF), or point its own host name at it (DNS rebinding).
fn is_local(request: &Request) -> bool {
    let host = header(request, HOST).unwrap_or("localhost");
    let is_loopback = host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    is_loopback
        && header(request, ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
}
