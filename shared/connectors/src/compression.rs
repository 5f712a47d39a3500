//! Compresses a destination's file according to its extension: `.gz` or `.zst`.
//!
//! The extensions of other compressed formats are refused, so that plain text never gets such a
//! name.

use std::fs::File;
use std::io::{self, Write};

use flate2::write::GzEncoder;

pub(crate) enum Output {
    Plain(File),
    Gzip(GzEncoder<File>),
    Zstd(zstd::Encoder<'static, File>),
}

impl Output {
    pub fn new(file: File, name: &str) -> io::Result<Self> {
        let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
        match extension.as_deref() {
            Some("gz") => Ok(Self::Gzip(GzEncoder::new(file, flate2::Compression::default()))),
            Some("zst") => {
                zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL).map(Self::Zstd)
            }
            Some(other @ ("zip" | "bz2" | "xz" | "7z" | "tgz")) => Err(io::Error::other(format!(
                "feedflip writes no .{other} files: end `path` in .gz or .zst"
            ))),
            _ => Ok(Self::Plain(file)),
        }
    }

    /// Writes the end of the compressed data.
    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Gzip(encoder) => encoder.finish().map(drop),
            Self::Zstd(encoder) => encoder.finish().map(drop),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(file) => file,
            Self::Gzip(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}
