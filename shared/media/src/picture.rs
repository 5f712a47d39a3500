//! A decoded photo, and the files that are made of it.

use std::error::Error;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8x3, U8x4};
use fast_image_resize::{PixelTrait, Resizer};
use feedflip_core::config::{Dimensions, PhotoFormat};
use feedflip_engine::ports::PhotoError;
use image::metadata::Orientation;
use image::{DynamicImage, RgbImage};
use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, SamplingFactor};
use webp::PixelLayout;

/// Out of 100, in both formats.
const QUALITY: u8 = 80;

type Attempt<T> = Result<T, Box<dyn Error>>;

pub(crate) struct Picture {
    /// 8-bit sRGB, with or without alpha. They are not turned yet, and may be fewer than the
    /// source has.
    pixels: DynamicImage,
    orientation: Orientation,
    /// The size of the source, once it is turned.
    pub upright: Dimensions,
}

/// `size` with its sides swapped, if `orientation` swaps them.
pub(crate) fn turned(size: Dimensions, orientation: Orientation) -> Dimensions {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    match orientation {
        Rotate90 | Rotate90FlipH | Rotate270 | Rotate270FlipH => {
            Dimensions { width: size.height, height: size.width }
        }
        _ => size,
    }
}

impl Picture {
    /// `stored` is the size of the source before it is turned.
    pub fn new(pixels: DynamicImage, stored: Dimensions, orientation: Orientation) -> Self {
        Self { pixels, orientation, upright: turned(stored, orientation) }
    }

    /// The picture without transparency, as it looks on a white page.
    pub fn on_white(self) -> Self {
        let DynamicImage::ImageRgba8(clear) = &self.pixels else { return self };
        let mut opaque = RgbImage::new(clear.width(), clear.height());
        for (to, from) in opaque.pixels_mut().zip(clear.pixels()) {
            let [red, green, blue, alpha] = from.0.map(u16::from);
            to.0 = [red, green, blue].map(|light| (255 - (255 - light) * alpha / 255) as u8);
        }
        Self { pixels: opaque.into(), ..self }
    }

    /// A file in which it stands upright, and fits into `bounds`.
    pub fn encode(&self, bounds: Dimensions, format: PhotoFormat) -> Result<Vec<u8>, PhotoError> {
        let encoded = self.fitted_into(bounds).and_then(|pixels| match format {
            PhotoFormat::Jpeg => to_jpeg(&pixels),
            PhotoFormat::Webp => to_webp(&pixels),
        });
        encoded.map_err(|cause| PhotoError::permanent(format!("it cannot be resized: {cause}")))
    }

    /// Turning comes last, when there are the fewest pixels.
    fn fitted_into(&self, bounds: Dimensions) -> Attempt<DynamicImage> {
        let Dimensions { width, height } =
            turned(self.upright.fitted_into(bounds), self.orientation);
        let mut fitted = DynamicImage::new(width, height, self.pixels.color());
        match &mut fitted {
            DynamicImage::ImageRgb8(samples) => self.resize::<U8x3>(width, height, samples)?,
            DynamicImage::ImageRgba8(samples) => self.resize::<U8x4>(width, height, samples)?,
            _ => return Err("its pixels are of an unknown kind".into()),
        }
        fitted.apply_orientation(self.orientation);
        Ok(fitted)
    }

    fn resize<P: PixelTrait>(&self, width: u32, height: u32, samples: &mut [u8]) -> Attempt<()> {
        let Self { pixels, .. } = self;
        let from =
            TypedImageRef::<P>::from_buffer(pixels.width(), pixels.height(), pixels.as_bytes())?;
        let mut to = TypedImage::<P>::from_buffer(width, height, samples)?;
        Ok(Resizer::new().resize_typed(&from, &mut to, None)?)
    }
}

fn to_jpeg(pixels: &DynamicImage) -> Attempt<Vec<u8>> {
    let (width, height) = (pixels.width().try_into()?, pixels.height().try_into()?);
    let mut file = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut file, QUALITY);
    encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    encoder.encode(pixels.as_bytes(), width, height, ColorType::Rgb)?;
    Ok(file)
}

fn to_webp(pixels: &DynamicImage) -> Attempt<Vec<u8>> {
    let layout = if pixels.has_alpha() { PixelLayout::Rgba } else { PixelLayout::Rgb };
    let encoder = webp::Encoder::new(pixels.as_bytes(), layout, pixels.width(), pixels.height());
    // `encode` would panic on an error.
    let file =
        encoder.encode_simple(false, QUALITY.into()).map_err(|error| format!("{error:?}"))?;
    Ok(file.to_vec())
}
