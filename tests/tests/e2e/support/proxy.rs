//! Stands between the functions and the emulator. It tells the emulator that calls came over TLS,
//! which the bucket's policy demands, and it can spoil a tenth of them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::server::{read_request, write_reply};
use super::{Reply, Request};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Throttle,
    FailBefore,
    /// These two let the call be carried out first.
    FailAfter,
    DropReply,
}

const FAULTS: [Fault; 4] = [Fault::DropReply, Fault::Throttle, Fault::FailAfter, Fault::FailBefore];

#[derive(Clone, Default)]
pub struct Proxy {
    is_faulty: bool,
    lists_slowly: bool,
    /// For each service, the number of calls and the faults among them.
    calls: Arc<Mutex<BTreeMap<String, Calls>>>,
    /// For each operation, the number of calls and the bytes of their bodies.
    seen: Arc<Mutex<BTreeMap<String, [u64; 2]>>>,
}

#[derive(Default)]
struct Calls {
    count: usize,
    faults: BTreeSet<Fault>,
}

impl Proxy {
    pub fn faulty() -> Self {
        Self { is_faulty: true, ..Self::default() }
    }

    /// S3 then lists only twenty keys at a time, and takes a while over them.
    pub fn listing_slowly() -> Self {
        Self { lists_slowly: true, ..Self::default() }
    }

    /// Returns its own URL.
    pub fn start(&self, upstream: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (proxy, upstream) = (self.clone(), upstream.trim_start_matches("http://").to_owned());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (proxy, upstream) = (proxy.clone(), upstream.clone());
                std::thread::spawn(move || proxy.serve(stream, &upstream));
            }
        });
        url
    }

    #[track_caller]
    pub fn assert_every_fault_struck<const N: usize>(&self, services: [&str; N]) {
        for service in services {
            assert_eq!(self.calls.lock().unwrap()[service].faults, FAULTS.into(), "{service}");
        }
    }

    fn serve(&self, mut stream: TcpStream, upstream: &str) -> io::Result<()> {
        let request = read_request(&stream)?;
        if self.lists_slowly && request.param("list-type").is_some() {
            std::thread::sleep(Duration::from_millis(400));
            return write_reply(stream, short_listing(&forward(&request, upstream)?));
        }
        let service = service_of(&request);
        let fault = self.pick_fault(service);
        let mut reply = Vec::new();
        if !matches!(fault, Some(Fault::Throttle | Fault::FailBefore)) {
            reply = forward(&request, upstream)?;
            self.note(service, &request, &reply);
        }
        match fault {
            None => stream.write_all(&reply),
            Some(Fault::DropReply) => Ok(()),
            Some(Fault::Throttle) => write_reply(stream, throttled(service)),
            Some(Fault::FailBefore | Fault::FailAfter) => {
                write_reply(stream, Reply::status(500, ""))
            }
        }
    }

    pub fn take_seen(&self) -> BTreeMap<String, [u64; 2]> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }

    fn note(&self, service: &str, request: &Request, reply: &[u8]) {
        let target = request.headers.get("x-amz-target").and_then(|name| name.rsplit('.').next());
        let named = request.path.split_once("x-id=").map(|(_, name)| name);
        let operation = format!("{service}:{}", target.or(named).unwrap_or(&request.method));
        let head = reply.windows(4).position(|end| end == b"\r\n\r\n").map_or(0, |at| at + 4);
        let mut seen = self.seen.lock().unwrap();
        let [count, bytes] = seen.entry(operation).or_default();
        *count += 1;
        *bytes += (request.body.len() + reply.len() - head) as u64;
    }

    /// Every tenth call to each service, so that none is spared for being called seldom.
    fn pick_fault(&self, service: &str) -> Option<Fault> {
        let mut calls = self.calls.lock().unwrap();
        let Calls { count, faults } = calls.entry(service.to_owned()).or_default();
        let fault =
            (self.is_faulty && *count % 10 == 2).then(|| FAULTS[*count / 10 % FAULTS.len()]);
        *count += 1;
        faults.extend(fault);
        fault
    }
}

/// From the signature's scope: KEY/DATE/REGION/SERVICE/…
pub(super) fn service_of(request: &Request) -> &str {
    request
        .headers
        .get("authorization")
        .and_then(|value| value.split('/').nth(3))
        .unwrap_or_default()
}

pub(super) fn forward(request: &Request, upstream: &str) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(upstream)?;
    let headers = request.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
    let (method, path, headers) = (&request.method, &request.path, String::from_iter(headers));
    let own = "x-forwarded-proto: https\r\nconnection: close";
    let head = format!("{method} {path} HTTP/1.1\r\n{headers}{own}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), &request.body].concat())?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    Ok(reply)
}

/// The listing in `reply`, cut off after twenty keys.
fn short_listing(reply: &[u8]) -> Reply {
    let reply = String::from_utf8_lossy(reply);
    let (_, listing) = reply.split_once("\r\n\r\n").unwrap();
    let Some((cut, _)) = listing.match_indices("<Contents>").nth(20) else {
        return Reply::ok(listing.to_owned());
    };
    let rest = listing.rsplit("</Contents>").next().unwrap();
    let short = format!("{}{rest}", &listing[..cut]);
    Reply::ok(short.replace("<IsTruncated>false", "<IsTruncated>true"))
}

pub(super) fn throttled(service: &str) -> Reply {
    match service {
        "s3" => Reply::status(503, "<Error><Code>SlowDown</Code></Error>"),
        _ => Reply::status(400, r#"{"__type": "ThrottlingException"}"#),
    }
}
