//! The status page's files. They hold no data, so they need no token.

use std::sync::Arc;

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use axum::routing::get;

use crate::App;
use crate::reply::{JSON, tagged};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The content security policy. It allows no request to another origin, and no way for text to
/// become markup, even through a bug in the scripts.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/openapi.json", JSON, include_str!("../page/openapi.json")),
    ("/page/icon.svg", "image/svg+xml", include_str!("../page/icon.svg")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("/page/app.js", SCRIPT, include_str!("../page/app.js")),
    ("/page/api.js", SCRIPT, include_str!("../page/api.js")),
    ("/page/charts.js", SCRIPT, include_str!("../page/charts.js")),
    ("/page/feed.js", SCRIPT, include_str!("../page/feed.js")),
    ("/page/object.js", SCRIPT, include_str!("../page/object.js")),
    ("/page/parts.js", SCRIPT, include_str!("../page/parts.js")),
    ("/page/stream.js", SCRIPT, include_str!("../page/stream.js")),
];

pub(crate) fn routes() -> Router<Arc<App>> {
    FILES.into_iter().fold(Router::new(), |router, (path, content_type, text)| {
        let headers = [(CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "no-referrer")];
        router.route(path, get(async move || (headers, tagged(content_type, text))))
    })
}
