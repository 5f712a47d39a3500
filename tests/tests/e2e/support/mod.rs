mod api;
mod browser;
mod database;
pub mod database_server;
mod emulator;
mod file_server;
mod inbox;
mod mail;
mod ministack;
pub mod pages;
mod proxy;
mod relay;
mod server;
mod site;
mod strain;

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use self::api::{ADMIN_TOKEN, Api, TOKEN};
pub use self::browser::Browser;
pub use self::database::Database;
pub use self::emulator::{Emulator, STACK};
pub use self::file_server::FileServer;
pub use self::inbox::Inbox;
pub use self::mail::MailServer;
pub use self::proxy::Proxy;
pub use self::relay::{Fate, relay};
pub use self::server::{Gate, Reply, Request, Server};
pub use self::site::{Background, Site};
pub use self::strain::Strain;

/// Anything that takes this long hangs. No test measures time.
const HANG: Duration = Duration::from_secs(120);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn binary(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{name} is not built: run the tests with ./test");
    path
}

/// The Python that has the test tools.
pub fn python() -> PathBuf {
    repository().join(".tools/venv/bin/python")
}

pub fn homes(numbers: std::ops::Range<u32>) -> Vec<Value> {
    numbers.map(|n| json!({"id": format!("h{n:05}"), "price": 1000 + n})).collect()
}

/// `records`, each with `field` set to `value`.
pub fn with(mut records: Vec<Value>, field: &str, value: impl Into<Value>) -> Vec<Value> {
    let value = value.into();
    records.iter_mut().for_each(|record| record[field] = value.clone());
    records
}

pub fn jsonl(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    // As a stream, so that the sizes come after each member.
    let mut zip = zip::ZipWriter::new_stream(Vec::new());
    for (name, bytes) in members {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut zip, bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// A picture of one colour.
pub fn png(width: u32, height: u32, shade: u8) -> Vec<u8> {
    let mut file = std::io::Cursor::new(Vec::new());
    let picture = image::RgbImage::from_pixel(width, height, image::Rgb([shade, 0, 90]));
    picture.write_to(&mut file, image::ImageFormat::Png).unwrap();
    file.into_inner()
}

/// A port for a program that will listen later. The system's own choice could go to another test
/// meanwhile, so these lie between the file servers' ports and the system's.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    // Suites that run side by side start at different places.
    let start = std::process::id().wrapping_mul(613);
    loop {
        let offset = start.wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed)) % 2700;
        let port = 30_000 + u16::try_from(offset).unwrap();
        // A trial listener could live on for a moment in a child that another test is starting.
        if TcpStream::connect(("127.0.0.1", port)).is_err() {
            return port;
        }
    }
}

/// Signals a process that the test has started.
fn signal(id: u32, name: &str) {
    let _ = std::process::Command::new("sh").args(["-c", &format!("kill -s {name} {id}")]).status();
}

#[track_caller]
pub fn wait_for(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + HANG;
    while !has_happened() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Checks the fields that `expected` has, at any depth, and no others.
#[track_caller]
pub fn assert_like(actual: &Value, expected: Value) {
    fn is_like(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (_, Value::Object(fields)) => {
                fields.iter().all(|(name, value)| is_like(&actual[name], value))
            }
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_like(a, b))
            }
            _ => actual == expected,
        }
    }
    assert!(is_like(actual, &expected), "expected {expected}\nin {actual}");
}
