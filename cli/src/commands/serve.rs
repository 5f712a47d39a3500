//! `serve`: the read API, event intake and the status page.
//!
//! Without a token it listens only on a loopback address. With a state folder, it also handles the
//! work that incoming events queue.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::serve::Listener;
use feedflip_core::config::ConfigError;
use feedflip_engine::Engine;
use feedflip_local::{Dispatcher, Failure};
use feedflip_web::{Guard, router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tracing::{info, warn};

use crate::args::Global;
use crate::site::{Access, Site};

/// How long a client may take to send a request's headers, counted from its last request.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn serve(global: &Global, address: SocketAddr) -> Result<()> {
    let guard = match Guard::token_from_env()? {
        Some(guard) => guard,
        None if address.ip().is_loopback() => Guard::Loopback,
        None => {
            let advice = "set FEEDFLIP_TOKEN, say to the output of `openssl rand -hex 32`";
            return Err(
                ConfigError(format!("on {address} anyone could read the data: {advice}")).into()
            );
        }
    };
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {address} (choose another with --listen)"))?;
    let Site { engine, dispatcher, .. } = Site::open(global, None, Access::Write).await?;
    info!("serving on http://{}", listener.local_addr()?);
    if let Some(dispatcher) = dispatcher {
        tokio::spawn(do_what_events_ask(dispatcher, engine.clone()));
    }
    match accept(listener, router(engine, guard), HEADER_TIMEOUT).await {}
}

/// Accepts connections for ever. One is closed if its client takes over `timeout` to send headers.
async fn accept(mut listener: TcpListener, router: Router, timeout: Duration) -> Infallible {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(timeout);
    loop {
        // Unlike tokio's, axum's `accept` waits and retries when file descriptors run out.
        let (socket, _) = Listener::accept(&mut listener).await;
        let _ = socket.set_nodelay(true);
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(http.serve_connection(TokioIo::new(socket), service));
    }
}

async fn do_what_events_ask(mut dispatcher: Dispatcher, engine: Engine) {
    loop {
        for failure in dispatcher.drain_next(&engine).await.into_values() {
            if let Failure::Error(error) = failure {
                warn!("{error}; the next tick will try again");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_silent_half_sent_or_idle_connection_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(accept(listener, Router::new(), Duration::from_secs(1)));
        let requests = ["", "GET / HTTP/1.1\r\nHost", "GET / HTTP/1.1\r\nHost: a\r\n\r\n"];
        let clients = requests.map(|request| {
            let mut client = TcpStream::connect(address).unwrap();
            client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            client.write_all(request.as_bytes()).unwrap();
            client
        });
        let were_answered = clients.map(|mut client| {
            let mut reply = String::new();
            client.read_to_string(&mut reply).expect("it stays open");
            reply.contains("404")
        });
        assert_eq!(were_answered, [false, false, true]);
    }
}
