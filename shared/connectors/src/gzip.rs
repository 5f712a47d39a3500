//! Recognises and unpacks gzip.

use std::cell::LazyCell;
use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

/// Goes by the first two bytes, since a name may say nothing, or be wrong.
pub(crate) async fn sniff(
    mut bytes: Box<dyn Read + Send>,
) -> io::Result<(Box<dyn Read + Send>, bool)> {
    let sniff = move || {
        let mut start = Vec::new();
        bytes.by_ref().take(2).read_to_end(&mut start)?;
        let is_gzip = start == [0x1f, 0x8b];
        Ok((Box::new(Cursor::new(start).chain(bytes)) as Box<dyn Read + Send>, is_gzip))
    };
    tokio::task::spawn_blocking(sniff).await?
}

pub(crate) fn unpack(packed: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
    // The decoder reads as soon as it is made, which only the reader's thread may do.
    Box::new(Gunzip(LazyCell::new(|| MultiGzDecoder::new(packed))))
}

/// Says that it is the gzip layer that failed, which the decoder's own errors do not.
struct Gunzip<F>(LazyCell<Decoder, F>);

type Decoder = MultiGzDecoder<Box<dyn Read + Send>>;

impl<F: FnOnce() -> Decoder> Read for Gunzip<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::Other => error,
            _ => io::Error::other(format!("its gzip data is cut off or damaged ({error})")),
        })
    }
}
