//! Samples as a person would know them: a small picture, or a text.

use super::decoders::Decoders;
use super::preprocess::{image_bytes, unreadable};
use crate::error::Result;
use crate::report::inspection::{Preview, Thumbnail};
use crate::report::view::short;
use crate::source::File;
use crate::tensor::Tensor;

/// An array with a shorter side is not taken for an image.
const MIN_SIDE: usize = 4;
const MAX_CHARACTERS: usize = 600;
const MAX_VALUES: usize = 24;

fn fitted(size: [usize; 2], most: usize) -> [usize; 2] {
    let longest = size[0].max(size[1]).max(most) as u64;
    size.map(|side| ((side as u64 * most as u64 / longest) as usize).max(1))
}

fn of_pixels([height, width]: [usize; 2], pixels: Vec<u8>) -> Preview {
    Preview {
        image: Some(Thumbnail {
            height,
            width,
            pixels,
        }),
        text: None,
    }
}

pub fn of_text(text: &str) -> Preview {
    let mut kept = String::from_iter(text.chars().take(MAX_CHARACTERS));
    kept.extend((kept.len() < text.len()).then_some('…'));
    Preview {
        image: None,
        text: Some(kept),
    }
}

pub fn of_image(file: &File, decoders: &dyn Decoders, side: usize) -> Result<Preview> {
    let bytes = image_bytes(file)?;
    let [height, width] = decoders.image_size(&bytes).map_err(unreadable)?[..] else {
        return Err(invalid!("it is empty"));
    };
    let size @ [height, width] = fitted([height as usize, width as usize], side);
    let pixels = decoders.image_pixels(&bytes, height as u32, width as u32, "bilinear");
    Ok(of_pixels(size, pixels.map_err(unreadable)?))
}

/// Its preprocessing is not known, so its lowest value is black and its highest white.
fn as_image(tensor: &Tensor, side: usize) -> Result<Option<Preview>> {
    // The steps to the next row, column and channel.
    let (size, steps) = match *tensor.shape() {
        [1, channels @ (1 | 3), height, width] | [channels @ 3, height, width] if width > 3 => {
            ([height, width], [width, 1, height * width * (channels / 3)])
        }
        [1, height, width, channels @ (1 | 3)] | [height, width, channels @ 3] => {
            ([height, width], [width * channels, channels, channels / 3])
        }
        _ => return Ok(None),
    };
    if size[0].min(size[1]) < MIN_SIDE {
        return Ok(None);
    }
    let (values, small) = (tensor.to_vec::<f32>()?, fitted(size, side));
    let source =
        |axis: usize, at: usize| (at as u64 * size[axis] as u64 / small[axis] as u64) as usize;
    let places = (0..small[0]).flat_map(|row| (0..small[1]).map(move |column| (row, column)));
    let picked = Vec::from_iter(places.flat_map(|(row, column)| {
        let start = source(0, row) * steps[0] + source(1, column) * steps[1];
        [0, 1, 2].map(|channel| values[start + channel * steps[2]])
    }));
    let finite = || picked.iter().copied().filter(|value| value.is_finite());
    let [low, high] = [f32::min, f32::max].map(|pick| finite().reduce(pick).unwrap_or(0.0));
    let levels = picked
        .iter()
        .map(|value| ((value - low) / (high - low) * 255.0).round() as u8);
    Ok(Some(of_pixels(small, levels.collect())))
}

/// One row of a sample: the first input that is shaped like an image, or else the first values of the first input.
pub fn of_arrays(inputs: &[Tensor], row: usize, side: usize) -> Result<Preview> {
    let row_of = |tensor: &Tensor| match *tensor.shape() {
        [rows @ (2..), _] | [rows @ (2..), _, _, _] if row < rows => tensor.narrow(0, row, 1),
        _ => Ok(tensor.clone()),
    };
    let rows = inputs.iter().map(row_of).collect::<Result<Vec<_>>>()?;
    if let Some(image) = rows
        .iter()
        .find_map(|tensor| as_image(tensor, side).transpose())
    {
        return image;
    }
    let Some(first) = rows.first() else {
        return Ok(Preview::default());
    };
    let values = first.to_vec::<f64>()?;
    let word = |&value: &f64| {
        if value.fract() == 0.0 {
            value.to_string()
        } else {
            short(value)
        }
    };
    let more = (values.len() > MAX_VALUES).then(|| "…".into());
    Ok(of_text(
        &Vec::from_iter(values.iter().take(MAX_VALUES).map(word).chain(more)).join(" "),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType;

    #[test]
    fn an_image_looks_the_same_in_either_layout_and_any_row_of_a_batch() -> Result<()> {
        // The second image is black, but for a green pixel in row 1 and column 2.
        let mut values = vec![-1.0f32; 2 * 3 * 4 * 5];
        values[60 + 20 + 5 + 2] = 3.0;
        let batch = Tensor::new(DType::F32, &[2, 3, 4, 5], values)?;
        let mut expected = vec![0; 60];
        expected[(5 + 2) * 3 + 1] = 255;
        for tensor in [batch.transpose(&[0, 2, 3, 1])?, batch] {
            let image = of_arrays(&[tensor], 1, 160)?.image.expect("it is an image");
            assert_eq!(
                (image.height, image.width, &image.pixels),
                (4, 5, &expected)
            );
        }
        Ok(())
    }

    #[test]
    fn other_arrays_show_their_first_values() -> Result<()> {
        let ids = Tensor::new(DType::F32, &[1, 3], vec![101.0f32, 2023.0, 0.25])?;
        assert_eq!(
            of_arrays(&[ids], 0, 160)?.text.as_deref(),
            Some("101 2023 0.250")
        );
        Ok(())
    }
}
