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

/// A segmentation mask's class for each pixel, row by row: a PNG's palette indices or grey levels.
#[cfg_attr(target_family = "wasm", wasm_bindgen(js_name = maskClasses))]
pub fn mask_classes(bytes: &[u8]) -> Result<Vec<u16>, String> {
    guarded(|| {
        open(bytes)?;
        let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info()?;
        let mut rows = vec![0; reader.output_buffer_size().ok_or("it is too large")?];
        let frame = reader.next_frame(&mut rows)?;
        if !matches!(
            frame.color_type,
            png::ColorType::Indexed | png::ColorType::Grayscale
        ) {
            return Err("it has colours, and a mask needs a palette or grey levels".into());
        }
        let bits = frame.bit_depth as usize;
        let class = |row: &[u8], column: usize| match bits {
            16 => u16::from_be_bytes([row[2 * column], row[2 * column + 1]]),
            _ => {
                u16::from(row[column * bits / 8]) >> (8 - bits - column * bits % 8)
                    & ((1 << bits) - 1)
            }
        };
        let rows = rows.chunks(frame.line_size).take(frame.height as usize);
        Ok(rows
            .flat_map(|row| (0..frame.width as usize).map(move |column| class(row, column)))
            .collect())
    })
}
