//! The HTTP client, and its errors in words.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::Client;

/// The longest that a server may take to connect, and to send anything at all.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);

/// Built on first use, since loading the root certificates takes longer than a small sync.
#[derive(Default)]
pub(crate) struct LazyClient(OnceLock<Result<Client, String>>);

impl LazyClient {
    pub fn get(&self) -> Result<&Client, String> {
        let build = || {
            Client::builder()
                .user_agent(concat!("feedflip/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(SILENCE_TIMEOUT)
                // A `Referer` would take the URL's query, secrets and all, to a redirect's host.
                .referer(false)
                .build()
                .map_err(explain)
        };
        self.0.get_or_init(build).as_ref().map_err(Clone::clone)
    }
}

/// The error and its causes, without the URL, which may hold a secret.
pub(crate) fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
