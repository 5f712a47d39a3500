//! Decodes JPEG. Most of a large photo's time goes here, so it is decoded at a half, a quarter or
//! an eighth of its size wherever that is still enough.

use feedflip_core::config::Dimensions;
use feedflip_engine::ports::PhotoError;
use image::metadata::Orientation;
use image::{DynamicImage, RgbImage};
use memchr::memmem;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

use crate::colour;
use crate::decode::damaged;
use crate::picture::{Picture, turned};

const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];

type Decoder<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

pub(crate) fn dimensions(file: &[u8]) -> Result<Dimensions, PhotoError> {
    Ok(dimensions_in(&read_headers(file, ColorSpace::RGB)?))
}

pub(crate) fn decode(file: &[u8], sizes: &[Dimensions]) -> Result<Picture, PhotoError> {
    let mut decoder = read_headers(file, ColorSpace::RGB)?;
    // The decoder fills what is lacking with grey. The headers may hold a whole thumbnail, so the
    // search for the end begins after them.
    let headers = decoder.inner_reader().position().map_err(|_| damaged("it has no pixels"))?;
    if memmem::rfind(file.get(headers as usize..).unwrap_or_default(), &END_OF_IMAGE).is_none() {
        return Err(damaged("it has no end"));
    }
    let is_cmyk = matches!(decoder.input_colorspace(), Some(ColorSpace::CMYK | ColorSpace::YCCK));
    if is_cmyk {
        decoder = read_headers(file, ColorSpace::CMYK)?;
    }
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    let orientation = orientation.unwrap_or(Orientation::NoTransforms);
    let (size, profile) = (dimensions_in(&decoder), decoder.icc_profile());
    let needed = sizes.iter().map(|bounds| size.fitted_into(turned(*bounds, orientation)));
    let (Dimensions { width, height }, mut samples) =
        decode_samples(&mut decoder, &Vec::from_iter(needed))?;
    if is_cmyk {
        samples = colour::cmyk_to_srgb(samples, profile.as_deref());
    }
    let pixels = RgbImage::from_raw(width, height, samples);
    let mut pixels = DynamicImage::from(pixels.ok_or_else(|| damaged("its colours are unknown"))?);
    colour::to_srgb(&mut pixels, profile.as_deref());
    Ok(Picture::new(pixels, size, orientation))
}

fn read_headers(file: &[u8], output: ColorSpace) -> Result<Decoder<'_>, PhotoError> {
    // Cameras and editors write small faults that every viewer forgives.
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(u16::MAX.into())
        .set_max_height(u16::MAX.into())
        .jpeg_set_out_colorspace(output);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder.decode_headers().map_err(damaged)?;
    Ok(decoder)
}

fn dimensions_in(decoder: &Decoder) -> Dimensions {
    let (width, height) = decoder.info().map_or((0, 0), |info| (info.width, info.height));
    Dimensions { width: width.into(), height: height.into() }
}

/// Decodes at the smallest scale that has the pixels for all that is `needed`.
fn decode_samples(
    decoder: &mut Decoder,
    needed: &[Dimensions],
) -> Result<(Dimensions, Vec<u8>), PhotoError> {
    for scale in [JpegScale::Eighth, JpegScale::Quarter, JpegScale::Half] {
        let Some((width, height)) = decoder.scaled_dimensions(scale) else { break };
        let size = Dimensions { width: width as u32, height: height as u32 };
        if needed.iter().all(|one| one.width <= size.width && one.height <= size.height) {
            let mut samples = vec![0; decoder.scaled_output_buffer_size(scale).unwrap_or_default()];
            decoder.decode_scaled_into(scale, &mut samples).map_err(damaged)?;
            return Ok((size, samples));
        }
    }
    Ok((dimensions_in(decoder), decoder.decode().map_err(damaged)?))
}
