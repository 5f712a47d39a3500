//! Stands between the functions and the emulator, and behaves as AWS does under strain: every call
//! takes time, a burst is throttled, downloads break off, and single keys fail to be deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Reply;
use super::proxy::{forward, service_of, throttled};
use super::server::{Request, read_request, write_reply};

const LATENCY: Duration = Duration::from_millis(20);

/// Writes within one second, far fewer than AWS takes, to suit the size of a test.
const S3_WRITES: u32 = 100;
const DYNAMODB_WRITES: u32 = 3;

/// A download of the source breaks off after this much.
const CUT_AT: usize = 200_000;

/// Storing one part of a spool takes this long.
const SPOOL_LATENCY: Duration = Duration::from_millis(1500);

#[derive(Clone, Default)]
pub struct Strain(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// For each service, when its current second began, and the writes since.
    seconds: BTreeMap<String, (Instant, u32)>,
    /// For each service, all its writes.
    writes: BTreeMap<String, u32>,
    /// The keys whose deletion has failed once.
    spared: BTreeSet<String>,
    events: BTreeMap<String, u32>,
}

impl Strain {
    /// Returns its own URL.
    pub fn start(&self, upstream: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (strain, upstream) = (self.clone(), upstream.trim_start_matches("http://").to_owned());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (strain, upstream) = (strain.clone(), upstream.clone());
                std::thread::spawn(move || strain.serve(stream, &upstream));
            }
        });
        url
    }

    /// How often `throttled s3`, `throttled dynamodb`, `cut`, `spared` or `spooled` has happened.
    pub fn count(&self, event: &str) -> u32 {
        self.0.lock().unwrap().events.get(event).copied().unwrap_or_default()
    }

    fn note(&self, event: &str) {
        *self.0.lock().unwrap().events.entry(event.to_owned()).or_default() += 1;
    }

    fn serve(&self, mut stream: TcpStream, upstream: &str) -> io::Result<()> {
        let request = read_request(&stream)?;
        let service = service_of(&request);
        std::thread::sleep(LATENCY);
        if self.is_over_limit(service, &request) {
            self.note(&format!("throttled {service}"));
            return write_reply(stream, throttled(service));
        }
        if request.path.contains("/spool.") && request.body.len() > CUT_AT {
            self.note("spooled");
            std::thread::sleep(SPOOL_LATENCY);
        }
        let mut reply = forward(&request, upstream)?;
        if let Some(key) = self.key_to_spare(&request) {
            self.note("spared");
            put_back(&request, &key, upstream)?;
            let error =
                format!("<Key>{key}</Key><Code>InternalError</Code><Message>Try again</Message>");
            return write_reply(
                stream,
                Reply::ok(format!("<DeleteResult><Error>{error}</Error></DeleteResult>")),
            );
        }
        if request.path.contains("/incoming/") && reply.len() > CUT_AT {
            self.note("cut");
            reply.truncate(CUT_AT);
        }
        stream.write_all(&reply)
    }

    fn is_over_limit(&self, service: &str, request: &Request) -> bool {
        let target = request.headers.get("x-amz-target").map_or("", String::as_str);
        let limit = match service {
            "s3" if request.method == "PUT" => S3_WRITES,
            "dynamodb" if target.ends_with("PutItem") => DYNAMODB_WRITES,
            _ => return false,
        };
        let mut ledger = self.0.lock().unwrap();
        let (began, writes) =
            ledger.seconds.entry(service.to_owned()).or_insert((Instant::now(), 0));
        if began.elapsed() > Duration::from_secs(1) {
            (*began, *writes) = (Instant::now(), 0);
        }
        *writes += 1;
        let is_burst = *writes > limit;
        // A slow machine makes no bursts, and has to be throttled too.
        let total = ledger.writes.entry(service.to_owned()).or_default();
        *total += 1;
        is_burst || *total == limit + 1
    }

    /// The first key of a `DeleteObjects`, unless that has failed before.
    fn key_to_spare(&self, request: &Request) -> Option<String> {
        let body =
            str::from_utf8(&request.body).ok().filter(|_| request.path.ends_with("?delete"))?;
        let (key, _) = body.split_once("<Key>")?.1.split_once("</Key>")?;
        self.0.lock().unwrap().spared.insert(key.to_owned()).then(|| key.to_owned())
    }
}

/// The emulator has deleted every key, so the one that is said to have failed is written again.
fn put_back(deletion: &Request, key: &str, upstream: &str) -> io::Result<()> {
    let bucket = deletion.path.split(['/', '?']).nth(1).unwrap();
    let signature = "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0";
    let headers = [("host", "127.0.0.1"), ("content-length", "0"), ("authorization", signature)];
    let headers = headers.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let put = Request {
        method: "PUT".to_owned(),
        path: format!("/{bucket}/{key}"),
        headers,
        body: Vec::new(),
    };
    let reply = forward(&put, upstream)?;
    assert!(reply.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&reply));
    Ok(())
}
