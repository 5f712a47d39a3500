use std::io::Cursor;

use image::codecs::webp::WebPEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage};
use jpeg_encoder::{ColorType, Encoder};
use moxcms::ColorProfile;

use super::*;

const RED: [u8; 3] = [200, 30, 30];
const BLUE: [u8; 3] = [30, 30, 200];
const BOX: Dimensions = Dimensions { width: 16, height: 16 };

/// 128 by 64, red on the left and blue on the right.
fn halves() -> RgbImage {
    RgbImage::from_fn(128, 64, |x, _| Rgb(if x < 64 { RED } else { BLUE }))
}

fn jpeg(
    samples: &[u8],
    colours: ColorType,
    set_up: impl FnOnce(&mut Encoder<&mut Vec<u8>>),
) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, 95);
    set_up(&mut encoder);
    encoder.encode(samples, 128, 64, colours).unwrap();
    file
}

fn encoded(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn every_kind() -> Vec<(&'static str, Vec<u8>)> {
    let ink = Vec::from_iter(
        halves().pixels().flat_map(|&Rgb([r, g, b])| [255 - r, 255 - g, 255 - b, 0]),
    );
    vec![
        ("jpg", jpeg(&halves(), ColorType::Rgb, |_| ())),
        ("jpg", jpeg(&halves(), ColorType::Rgb, |encoder| encoder.set_progressive(true))),
        ("jpg", jpeg(&ink, ColorType::Cmyk, |_| ())),
        ("jpg", jpeg(&ink, ColorType::CmykAsYcck, |_| ())),
        ("png", encoded(halves(), ImageFormat::Png)),
        ("png", encoded(DynamicImage::from(halves()).into_rgb16(), ImageFormat::Png)),
        ("webp", encoded(halves(), ImageFormat::WebP)),
        ("gif", encoded(halves(), ImageFormat::Gif)),
    ]
}

/// The size that fits [`BOX`], decoded again.
fn card(file: &[u8], format: PhotoFormat) -> RgbaImage {
    let card = resize(file, &[BOX], format).unwrap().files.remove(0);
    if format == PhotoFormat::Webp {
        return image::load_from_memory(&card).unwrap().into_rgba8();
    }
    let mut decoder = zune_jpeg::JpegDecoder::new(Cursor::new(&card));
    let (samples, info) = (decoder.decode().unwrap(), decoder.info().unwrap());
    DynamicImage::from(RgbImage::from_raw(info.width.into(), info.height.into(), samples).unwrap())
        .into_rgba8()
}

#[track_caller]
fn assert_near(actual: &Rgba<u8>, expected: [u8; 3]) {
    assert!(
        actual.0.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 14),
        "{actual:?} is not {expected:?}"
    );
}

#[test]
fn every_kind_of_file_gives_the_same_picture_in_both_formats() {
    for (extension, file) in every_kind() {
        let resized = resize(&file, &[], PhotoFormat::Webp).unwrap();
        assert_eq!(
            (resized.extension, resized.dimensions.unwrap().to_string()),
            (extension, "128x64".to_owned())
        );
        for format in [PhotoFormat::Webp, PhotoFormat::Jpeg] {
            let card = card(&file, format);
            assert_eq!(card.dimensions(), (16, 8));
            assert_near(card.get_pixel(2, 4), RED);
            assert_near(card.get_pixel(13, 4), BLUE);
        }
    }
    let grey = jpeg(&[90; 128 * 64], ColorType::Luma, |_| ());
    assert_near(card(&grey, PhotoFormat::Jpeg).get_pixel(2, 4), [90; 3]);
}

#[test]
fn a_photo_is_turned_upright_and_loses_its_metadata() {
    // A big-endian TIFF directory with one entry: orientation 6, a quarter turn to the right.
    let exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0GPS-POSITION";
    let file = jpeg(&halves(), ColorType::Rgb, |encoder| encoder.add_exif_metadata(exif).unwrap());
    for format in [PhotoFormat::Webp, PhotoFormat::Jpeg] {
        let resized = resize(&file, &[BOX], format).unwrap();
        assert_eq!(resized.dimensions.unwrap().to_string(), "64x128");
        assert!(memchr::memmem::find(&resized.files[0], b"GPS").is_none());
        let card = card(&file, format);
        assert_eq!(card.dimensions(), (8, 16));
        assert_near(card.get_pixel(4, 2), RED);
    }
    for prefix in [&b""[..], b"Exif\0\0"] {
        let mut file = Vec::new();
        let mut encoder = WebPEncoder::new_lossless(&mut file);
        encoder.set_exif_metadata([prefix, exif].concat()).unwrap();
        halves().write_with_encoder(encoder).unwrap();
        assert_eq!(card(&file, PhotoFormat::Jpeg).dimensions(), (8, 16));
    }
}

#[test]
fn colours_are_converted_from_their_profile_unless_that_is_broken() {
    let with_profile = |profile: &[u8]| {
        let samples = [200, 100, 50].repeat(128 * 64);
        let file =
            jpeg(&samples, ColorType::Rgb, |encoder| encoder.add_icc_profile(profile).unwrap());
        *card(&file, PhotoFormat::Jpeg).get_pixel(8, 4)
    };
    assert_near(&with_profile(&ColorProfile::new_display_p3().encode().unwrap()), [215, 93, 31]);
    assert_near(&with_profile(b"no profile"), [200, 100, 50]);
}

#[test]
fn transparency_is_kept_in_webp_and_white_in_jpeg() {
    let logo =
        RgbaImage::from_fn(128, 64, |x, _| Rgba([200, 30, 30, if x < 64 { 255 } else { 0 }]));
    let file = encoded(logo, ImageFormat::Png);
    assert_eq!(card(&file, PhotoFormat::Webp).get_pixel(14, 4)[3], 0);
    assert_near(card(&file, PhotoFormat::Jpeg).get_pixel(14, 4), [255; 3]);
}

#[test]
fn a_cut_file_is_refused_even_if_only_the_original_is_kept() {
    // A whole thumbnail in the headers must not pass for the file's end.
    let thumbnail = jpeg(&halves(), ColorType::Rgb, |_| ());
    let with_thumbnail =
        jpeg(&halves(), ColorType::Rgb, |encoder| encoder.add_app_segment(13, thumbnail).unwrap());
    let others = [
        ("jpg", with_thumbnail.clone()),
        ("pdf", b"%PDF-1.7 a floor plan, with its walls %%EOF".to_vec()),
    ];
    for (extension, file) in every_kind().into_iter().chain(others) {
        assert_eq!(resize(&file, &[], PhotoFormat::Webp).unwrap().extension, extension);
        for length in [0, file.len() / 2, file.len() - 25] {
            let error = resize(&file[..length], &[], PhotoFormat::Webp).expect_err(extension);
            assert!(error.is_transient, "{extension} cut at {length}: {error:?}");
        }
    }
    // Phones put a video behind the photo.
    assert!(resize(&[&with_thumbnail[..], &[7; 5000]].concat(), &[BOX], PhotoFormat::Webp).is_ok());
}

#[test]
fn too_many_pixels_are_refused_from_the_header() {
    let mut file = jpeg(&halves(), ColorType::Rgb, |_| ());
    let frame = memchr::memmem::find(&file, &[0xff, 0xc0]).unwrap();
    file[frame + 5..frame + 9].fill(0x40);
    let error = resize(&file, &[BOX], PhotoFormat::Jpeg).unwrap_err();
    assert_eq!(
        error,
        PhotoError::permanent("it has 16448x16448 pixels, and the limit is 100 megapixels")
    );
    let line = encoded(RgbImage::new(65_536, 1), ImageFormat::Png);
    let error = resize(&line, &[BOX], PhotoFormat::Jpeg).unwrap_err();
    assert!(error.reason.ends_with("a side may have at most 65535"), "{error:?}");
}

#[test]
fn a_spoilt_file_is_read_or_refused_without_a_panic() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for (_, file) in every_kind() {
        for _ in 0..20 {
            let mut spoilt = file.clone();
            spoilt[random.usize(..file.len())] ^= 1 << random.u8(..8);
            refused += usize::from(resize(&spoilt, &[BOX], PhotoFormat::Jpeg).is_err());
        }
    }
    assert!((20..140).contains(&refused), "{refused}");
}
