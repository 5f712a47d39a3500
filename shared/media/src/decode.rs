//! Tells a file's type by its content, and decodes it within the limits.

use std::fmt::Display;
use std::io::Cursor;

use feedflip_core::config::Dimensions;
use feedflip_engine::ports::PhotoError;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use memchr::memmem;

use crate::picture::Picture;
use crate::{colour, jpeg};

const MAX_PIXELS: u64 = 100_000_000;

/// Resizing takes memory for each pixel of a side, however thin the picture is.
const MAX_SIDE: u32 = 65_535;

/// How far from its end a whole PDF has its last `%%EOF`.
const PDF_TAIL_BYTES: usize = 2048;

#[derive(Clone, Copy)]
pub(crate) enum FileType {
    Jpeg,
    /// PNG, WebP or GIF.
    Other(ImageFormat),
    Pdf,
}

impl FileType {
    pub fn of(file: &[u8]) -> Result<Self, PhotoError> {
        use ImageFormat::{Gif, Jpeg, Png, WebP};
        let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start();
        match image::guess_format(file) {
            Ok(Jpeg) => Ok(Self::Jpeg),
            Ok(format @ (Png | WebP | Gif)) => Ok(Self::Other(format)),
            _ if text.starts_with(b"%PDF-") => Ok(Self::Pdf),
            _ if text.is_empty() => Err(PhotoError::transient("it is empty")),
            // A page to sign in on, or a notice of maintenance.
            _ if text.starts_with(b"<") => {
                Err(PhotoError::transient("it is an HTML page or other markup, not a photo"))
            }
            _ => Err(PhotoError::permanent("its format is none of JPEG, PNG, WebP, GIF and PDF")),
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Jpeg => "jpg",
            Self::Other(format) => format.extensions_str()[0],
            Self::Pdf => "pdf",
        }
    }

    /// The number of pixels, from the header alone.
    pub fn pixels(self, file: &[u8]) -> Result<u64, PhotoError> {
        match self {
            Self::Jpeg => count_pixels(jpeg::dimensions(file)?),
            Self::Other(format) => count_pixels(dimensions(&decoder(file, format)?)),
            Self::Pdf => Ok(0),
        }
    }

    /// A picture that is large enough for each of `sizes`, or `None` for a document.
    pub fn decode(self, file: &[u8], sizes: &[Dimensions]) -> Result<Option<Picture>, PhotoError> {
        self.pixels(file)?;
        match self {
            Self::Jpeg => jpeg::decode(file, sizes).map(Some),
            Self::Other(format) => decode(file, format).map(Some),
            Self::Pdf => {
                let tail = &file[file.len().saturating_sub(PDF_TAIL_BYTES)..];
                memmem::find(tail, b"%%EOF").map(|_| None).ok_or_else(|| damaged("it has no end"))
            }
        }
    }
}

/// It counts as transient, since a file may be read while it is still being uploaded.
pub(crate) fn damaged(cause: impl Display) -> PhotoError {
    PhotoError::transient(format!("it is cut off or damaged ({})", cause.to_string().trim()))
}

fn count_pixels(size: Dimensions) -> Result<u64, PhotoError> {
    if size.width.max(size.height) > MAX_SIDE {
        let reason = format!("it has {size} pixels, and a side may have at most {MAX_SIDE}");
        return Err(PhotoError::permanent(reason));
    }
    match u64::from(size.width) * u64::from(size.height) {
        0 => Err(damaged("it has no pixels")),
        pixels @ ..=MAX_PIXELS => Ok(pixels),
        _ => Err(PhotoError::permanent(format!(
            "it has {size} pixels, and the limit is {} megapixels",
            MAX_PIXELS / 1_000_000
        ))),
    }
}

fn decoder(file: &[u8], format: ImageFormat) -> Result<impl ImageDecoder, PhotoError> {
    ImageReader::with_format(Cursor::new(file), format).into_decoder().map_err(damaged)
}

fn dimensions(decoder: &impl ImageDecoder) -> Dimensions {
    let (width, height) = decoder.dimensions();
    Dimensions { width, height }
}

/// Of an animation this takes the first frame.
fn decode(file: &[u8], format: ImageFormat) -> Result<Picture, PhotoError> {
    let mut decoder = decoder(file, format)?;
    if decoder.total_bytes() > 4 * MAX_PIXELS {
        return Err(PhotoError::permanent("it has too many pixels for 16 bits a colour"));
    }
    // Broken metadata is no reason to refuse a photo.
    let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
    // Many programs begin the chunk as they would in a JPEG.
    let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(&exif);
    let orientation = Orientation::from_exif_chunk(exif).unwrap_or(Orientation::NoTransforms);
    let (profile, size) = (decoder.icc_profile().ok().flatten(), dimensions(&decoder));
    let pixels = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    let mut pixels = match pixels.has_alpha() {
        true => DynamicImage::from(pixels.into_rgba8()),
        false => DynamicImage::from(pixels.into_rgb8()),
    };
    colour::to_srgb(&mut pixels, profile.as_deref());
    Ok(Picture::new(pixels, size, orientation))
}
