//! Converts colours to sRGB, which is what a browser assumes of a file without a profile.
//!
//! A profile that is broken, or is for another kind of pixels, is ignored, as viewers do.

use std::sync::Arc;

use image::DynamicImage;
use moxcms::{ColorProfile, DataColorSpace, Layout, Transform8BitExecutor, TransformOptions};

/// Converts 8-bit RGB or RGBA `pixels` from their ICC `profile`, such as a phone's Display P3.
pub(crate) fn to_srgb(pixels: &mut DynamicImage, profile: Option<&[u8]>) {
    let (layout, samples): (_, &mut [u8]) = match pixels {
        DynamicImage::ImageRgb8(pixels) => (Layout::Rgb, pixels),
        DynamicImage::ImageRgba8(pixels) => (Layout::Rgba, pixels),
        _ => return,
    };
    let Some(transform) = transform(profile, DataColorSpace::Rgb, layout, layout) else { return };
    // A part at a time, which saves a second copy of the picture.
    let mut converted = vec![0; 4096 * layout.channels()];
    for part in samples.chunks_mut(converted.len()) {
        let converted = &mut converted[..part.len()];
        if transform.transform(part, converted).is_ok() {
            part.copy_from_slice(converted);
        }
    }
}

/// `samples` are as a JPEG stores them, where 255 means no ink.
pub(crate) fn cmyk_to_srgb(samples: Vec<u8>, profile: Option<&[u8]>) -> Vec<u8> {
    // To this library any four channels are `Rgba`.
    if let Some(transform) = transform(profile, DataColorSpace::Cmyk, Layout::Rgba, Layout::Rgb) {
        let ink = Vec::from_iter(samples.iter().map(|sample| 255 - sample));
        let mut rgb = vec![0; ink.len() / 4 * 3];
        if transform.transform(&ink, &mut rgb).is_ok() {
            return rgb;
        }
    }
    let darken = |light: u8, black: u8| (u16::from(light) * u16::from(black) / 255) as u8;
    let pixels = samples.as_chunks().0.iter();
    pixels.flat_map(|&[c, m, y, k]| [c, m, y].map(|light| darken(light, k))).collect()
}

fn transform(
    profile: Option<&[u8]>,
    space: DataColorSpace,
    from: Layout,
    to: Layout,
) -> Option<Arc<Transform8BitExecutor>> {
    let profile =
        ColorProfile::new_from_slice(profile?).ok().filter(|own| own.color_space == space)?;
    profile
        .create_transform_8bit(from, &ColorProfile::new_srgb(), to, TransformOptions::default())
        .ok()
}
