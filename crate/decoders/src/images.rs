use crate::{Outcome, guarded};
use image::imageops::{self, FilterType};
use image::metadata::Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
use image::{DynamicImage, ImageDecoder, ImageReader, Limits};
use std::io::Cursor;
#[cfg(target_family = "wasm")]
use wasm_bindgen::prelude::wasm_bindgen;

fn open(bytes: &[u8]) -> Outcome<impl ImageDecoder> {
    let decoder = ImageReader::new(Cursor::new(bytes))
        .with_guessed_format()?
        .into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    Ok(decoder)
}

/// The decoder would fill the missing part of a JPEG with grey.
fn is_cut_short_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    let Some(mut rest) = bytes.strip_prefix(b"\xff\xd8") else {
        return false;
    };
    // Segments are stepped over, since a thumbnail in one has an end of its own.
    while let &[0xff, marker @ ..=0xfe, high, low, ..] = rest
        && marker != START_OF_SCAN
    {
        rest = rest
            .get(2 + usize::from(u16::from_be_bytes([high, low]))..)
            .unwrap_or_default();
    }
    !rest.windows(2).any(|pair| pair == END_OF_IMAGE)
}

/// The height and width, once turned upright.
#[cfg_attr(target_family = "wasm", wasm_bindgen(js_name = imageSize))]
pub fn image_size(bytes: &[u8]) -> Result<Vec<u32>, String> {
    guarded(|| {
        let mut decoder = open(bytes)?;
        let (width, height) = decoder.dimensions();
        let is_on_its_side = matches!(
            decoder.orientation()?,
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH
        );
        Ok(if is_on_its_side {
            vec![width, height]
        } else {
            vec![height, width]
        })
    })
}

/// Rows of RGB bytes: upright, without alpha, and resized with antialiasing.
#[cfg_attr(target_family = "wasm", wasm_bindgen(js_name = imagePixels))]
pub fn image_pixels(
    bytes: &[u8],
    height: u32,
    width: u32,
    interpolation: &str,
) -> Result<Vec<u8>, String> {
    guarded(|| {
        if is_cut_short_jpeg(bytes) {
            return Err("it is cut short".into());
        }
        let mut decoder = open(bytes)?;
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        let filter = match interpolation {
            "nearest" => FilterType::Nearest,
            "bicubic" => FilterType::CatmullRom,
            _ => FilterType::Triangle,
        };
        Ok(imageops::resize(&image.into_rgb8(), width, height, filter).into_raw())
    })
}
