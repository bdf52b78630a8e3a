//! From an image file to a model's input: resize, crop, scale, normalize and lay out.

use super::decoders::Decoders;
use super::input::Input;
use super::options::{ChannelOrder, ImageLayout, ImageOptions, Interpolation, Preset};
use crate::choice::Choice;
use crate::error::{Error, Result};
use crate::graph::Dim;
use crate::limits::{MAX_IMAGE_PIXELS, MAX_TABLE_BYTES};
use crate::source::File;
use crate::tensor::{DType, QuantParams, Tensor, allocate};
use crate::words::Count;

const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f64; 3] = [0.229, 0.224, 0.225];
/// The share of the resized side that is kept: 224 of 256.
const IMAGENET_CROP: f64 = 0.875;
/// As Ultralytics pads.
const LETTERBOX_GREY: u8 = 114;

/// Where an image lies in a model's input. Each pair is for the rows and the columns.
#[derive(Clone, Copy)]
pub struct Frame {
    pub original: [usize; 2],
    pub resized: [usize; 2],
    /// Of the resized image in the input. It is negative for a crop.
    pub offset: [isize; 2],
    pub input: [usize; 2],
}

impl Frame {
    pub fn whole(size: [usize; 2]) -> Frame {
        Frame {
            original: size,
            resized: size,
            offset: [0; 2],
            input: size,
        }
    }

    /// From pixels of the input to those of the image.
    pub fn to_original(self, axis: usize, place: f64) -> f64 {
        (place - self.offset[axis] as f64) * self.original[axis] as f64 / self.resized[axis] as f64
    }

    /// Which of `cells` over the input holds the middle of this one of `count` over the image.
    pub fn cell(self, axis: usize, (index, count): (usize, usize), cells: usize) -> Option<usize> {
        let place = (index as f64 + 0.5) / count as f64 * self.resized[axis] as f64
            + self.offset[axis] as f64;
        let cell = (place / self.input[axis] as f64 * cells as f64).floor();
        (0.0..cells as f64).contains(&cell).then_some(cell as usize)
    }
}

#[derive(Clone, Copy)]
enum Resize {
    ShorterSide(usize),
    Exact([usize; 2]),
    Letterbox([usize; 2]),
}

pub struct Preprocessing {
    /// `None` if the input has no batch axis.
    pub batch: Option<usize>,
    resize: Option<Resize>,
    crop: Option<[usize; 2]>,
    interpolation: Interpolation,
    pixel_max: f64,
    /// The mean and deviation of each channel.
    channels: Vec<[f64; 2]>,
    order: ChannelOrder,
    layout: ImageLayout,
    dtype: DType,
    /// For an input that takes the codes of real pixels.
    pub params: Option<QuantParams>,
}

fn size_in(stated: Option<&[usize]>, what: &str) -> Result<Option<[usize; 2]>> {
    match stated {
        None => Ok(None),
        Some(&[side @ (1..)]) => Ok(Some([side; 2])),
        Some(&[height @ (1..), width @ (1..)]) => Ok(Some([height, width])),
        Some(other) => Err(invalid!(
            "the {what} size {other:?} must be one side, or a height and a width"
        )),
    }
}

fn is_imagenet(options: &ImageOptions) -> bool {
    options.preset == Some(Preset::ImageNet)
}

pub fn image_bytes(file: &File) -> Result<Vec<u8>> {
    if file.size() > MAX_TABLE_BYTES {
        return Err(error!(
            TooLarge,
            "it is past the limit of 256 MiB for an image"
        ));
    }
    file.read_all()
}

pub fn unreadable(cause: String) -> Error {
    invalid!("it cannot be read as JPEG or PNG, nor as WebP, BMP or TIFF: {cause}")
}

impl Preprocessing {
    pub fn new(input: &Input, options: &ImageOptions) -> Result<Preprocessing> {
        let Input {
            name,
            declared,
            assumed,
            params,
            ..
        } = input;
        // By custom, unsigned codes are the pixels themselves.
        let params = params
            .clone()
            .filter(|params| params.code.is_signed() && params.ties_away);
        let dtype = if params.is_some() {
            DType::F32
        } else {
            declared.dtype
        };
        let misfit = |advice: &str| invalid!("input \"{name}\" is {declared}. {advice}.");
        let (batch, dims) = match assumed.as_deref() {
            Some([batch, dims @ ..]) if dims.len() == 3 => {
                (Some(batch.fixed().unwrap_or(1).max(1)), dims)
            }
            Some(dims) if dims.len() == 3 => (None, dims),
            _ => return Err(misfit("Images need channels, a height and a width")),
        };
        let has_channels = |axis: usize| matches!(dims[axis], Dim::Fixed(1 | 3));
        let layout = match (options.layout, has_channels(0), has_channels(2)) {
            (Some(layout), ..) => layout,
            (_, true, false) => ImageLayout::Nchw,
            (_, false, true) => ImageLayout::Nhwc,
            _ => return Err(misfit("State the layout, nchw or nhwc")),
        };
        let [channels, height, width] = if layout == ImageLayout::Nchw {
            [0, 1, 2]
        } else {
            [2, 0, 1]
        }
        .map(|axis| dims[axis].fixed());
        let count = Some(channels.unwrap_or(3)).filter(|count| matches!(count, 1 | 3));
        let count = count
            .ok_or_else(|| misfit(&format!("In {} that is not 1 or 3 channels", layout.key())))?;

        let wanted = height.zip(width).map(<[usize; 2]>::from);
        let mut crop = size_in(options.crop.as_deref(), "crop")?;
        let resize = match (
            size_in(options.resize.as_deref(), "resize")?,
            options.resize.as_deref(),
        ) {
            (size, _)
                if options
                    .letterbox
                    .unwrap_or(options.preset == Some(Preset::Yolo)) =>
            {
                let size = size.or(crop).or(wanted);
                crop =
                    Some(size.ok_or_else(|| {
                        misfit("State the size to letterbox to, like --resize 640")
                    })?);
                size.map(Resize::Letterbox)
            }
            (_, Some(&[side])) => Some(Resize::ShorterSide(side)),
            (Some(size), _) => Some(Resize::Exact(size)),
            _ if is_imagenet(options) => {
                let [height, width] = crop.or(wanted).unwrap_or([224; 2]);
                Some(Resize::ShorterSide(
                    (height.max(width) as f64 / IMAGENET_CROP) as usize,
                ))
            }
            _ => wanted.filter(|_| crop.is_none()).map(Resize::Exact),
        };
        crop = crop.or(wanted).or(is_imagenet(options).then_some([224; 2]));
        if crop.is_some_and(|[rows, columns]| {
            height.is_some_and(|size| size != rows) || width.is_some_and(|size| size != columns)
        }) {
            return Err(misfit("The crop must have that height and width"));
        }
        let (order, interpolation) = (
            options.channels.unwrap_or_default(),
            options.interpolation.unwrap_or_default(),
        );
        let (pixel_max, channels) =
            normalization(options, count, order, dtype).map_err(|error| misfit(&error.message))?;
        Ok(Preprocessing {
            batch,
            resize,
            crop,
            interpolation,
            pixel_max,
            channels,
            order,
            layout,
            dtype,
            params,
        })
    }

    pub fn describe(&self) -> String {
        let resize = match self.resize {
            None => "not resized".into(),
            Some(Resize::ShorterSide(side)) => {
                format!("shorter side to {side} ({})", self.interpolation.key())
            }
            Some(Resize::Letterbox([height, width])) => format!(
                "letterboxed to {height}x{width} ({})",
                self.interpolation.key()
            ),
            Some(Resize::Exact([height, width])) => {
                format!(
                    "stretched to {height}x{width} ({})",
                    self.interpolation.key()
                )
            }
        };
        let is_crop = |crop: &[usize; 2]| !matches!(self.resize, Some(Resize::Exact(size) | Resize::Letterbox(size)) if size == *crop);
        let crop = self
            .crop
            .filter(is_crop)
            .map_or(String::new(), |[height, width]| {
                format!(", centre {height}x{width}")
            });
        let [mean, std] = [0, 1].map(|index| {
            self.channels
                .iter()
                .map(|channel| channel[index])
                .collect::<Vec<_>>()
        });
        let colour = if self.channels.len() == 1 {
            "grey"
        } else {
            self.order.key()
        };
        format!(
            "{resize}{crop}, {colour} from 0 to {}, mean {mean:?}, std {std:?}, {}",
            self.pixel_max,
            self.layout.key()
        )
    }

    /// The height and the width in the shape of an input.
    pub fn size_of(&self, shape: &[usize]) -> [usize; 2] {
        let last = shape.len()
            - if self.layout == ImageLayout::Nchw {
                1
            } else {
                2
            };
        [shape[last - 1], shape[last]]
    }

    pub fn frame(&self, bytes: &[u8], decoders: &dyn Decoders) -> Result<Frame> {
        let [height @ (1..), width @ (1..)] = decoders.image_size(bytes).map_err(unreadable)?[..]
        else {
            return Err(invalid!("it is empty"));
        };
        let original = [height, width].map(|side| side as usize);
        let [height, width] = match self.resize {
            Some(Resize::Letterbox([rows, columns])) => {
                let factor =
                    (rows as f64 / f64::from(height)).min(columns as f64 / f64::from(width));
                [height, width]
                    .map(|side| (f64::from(side) * factor).round_ties_even().max(1.0) as u64)
            }
            None => [height, width].map(u64::from),
            Some(Resize::Exact(size)) => size.map(|side| side as u64),
            Some(Resize::ShorterSide(side)) => [height, width].map(|length| {
                u64::from(length).saturating_mul(side as u64) / u64::from(height.min(width))
            }),
        };
        if height.saturating_mul(width) > MAX_IMAGE_PIXELS {
            return Err(error!(
                TooLarge,
                "it would be {height}x{width}, past the limit of {MAX_IMAGE_PIXELS} pixels"
            ));
        }
        let resized @ [height, width] = [height as usize, width as usize];
        let input @ [rows, columns] = self.crop.unwrap_or(resized);
        let spare = [0, 1].map(|axis| (input[axis] as f64 - resized[axis] as f64) / 2.0);
        let offset = if matches!(self.resize, Some(Resize::Letterbox(_))) {
            spare.map(f64::floor)
        } else {
            ensure!(
                rows <= height && columns <= width,
                "it is {height}x{width} when a crop of {rows}x{columns} is taken. Resize it to at least that."
            );
            // Halves go to even, as in torchvision.
            spare.map(f64::round_ties_even)
        };
        Ok(Frame {
            original,
            resized,
            input,
            offset: offset.map(|offset| offset as isize),
        })
    }

    /// One image, with no batch axis.
    pub fn apply(&self, file: &File, decoders: &dyn Decoders) -> Result<Tensor> {
        let bytes = image_bytes(file)?;
        let Frame {
            resized: [height, width],
            input: [rows, columns],
            offset: [top, left],
            ..
        } = self.frame(&bytes, decoders)?;
        let pixels = decoders
            .image_pixels(
                &bytes,
                height as u32,
                width as u32,
                self.interpolation.key(),
            )
            .map_err(unreadable)?;

        let mut values: Vec<f32> = allocate(rows * columns * self.channels.len())?;
        let table = |[mean, std]: &[f64; 2]| {
            std::array::from_fn(|level| {
                ((level as f64 * self.pixel_max / 255.0 - mean) / std) as f32
            })
        };
        let tables = Vec::from_iter(self.channels.iter().map(table));
        let grey = |&[red, green, blue]: &[u8; 3]| {
            (0.299 * f64::from(red) + 0.587 * f64::from(green) + 0.114 * f64::from(blue)).round()
                as u8
        };
        let (shown, [from, to]) = (
            width.min(columns),
            [-left, left].map(|start| start.max(0) as usize),
        );
        for index in 0..rows {
            let mut row = vec![[LETTERBOX_GREY; 3]; columns];
            if let Some(source) = index
                .checked_add_signed(-top)
                .filter(|&source| source < height)
            {
                row[to..to + shown]
                    .copy_from_slice(&pixels.as_chunks().0[source * width + from..][..shown]);
            }
            let levels = match self.order {
                _ if self.channels.len() == 1 => row.iter().map(grey).collect(),
                ChannelOrder::Rgb => row.as_flattened().to_vec(),
                ChannelOrder::Bgr => row
                    .iter()
                    .flat_map(|&[red, green, blue]| [blue, green, red])
                    .collect(),
            };
            quantscope_kernels::map_channels(&levels, &tables, &mut values);
        }
        let image = Tensor::new(DType::F32, &[rows, columns, self.channels.len()], values)?;
        (if self.layout == ImageLayout::Nchw {
            image.transpose(&[2, 0, 1])?
        } else {
            image
        })
        .cast(self.dtype)
    }
}

/// The value of white, and each channel's mean and deviation. Wrong ones are a common cause of lost accuracy, so none are assumed.
pub fn normalization(
    options: &ImageOptions,
    count: usize,
    order: ChannelOrder,
    dtype: DType,
) -> Result<(f64, Vec<[f64; 2]>)> {
    let is_stated = options.mean.is_some() || options.std.is_some() || options.pixel_max.is_some();
    if !dtype.is_float() {
        ensure!(
            !is_stated && dtype.range().1 >= 255,
            "Only floats can be normalized, and only uint8 or wider integers hold plain pixels"
        );
        return Ok((255.0, vec![[0.0, 1.0]; count]));
    }
    ensure!(
        is_stated || options.preset.is_some(),
        "State how its images are normalized: by the preset imagenet or yolo, or by a mean and a deviation (0 and 1 leave pixels from 0 to 1)"
    );
    let stated = || options.mean.iter().chain(&options.std).flatten();
    let pixel_max = options
        .pixel_max
        .unwrap_or(if stated().any(|&value| value > 1.0) {
            255.0
        } else {
            1.0
        });
    let per_channel = |stated: &Option<Vec<f64>>, mut preset: [f64; 3], neutral: f64| {
        if order == ChannelOrder::Bgr {
            preset.reverse();
        }
        let fallback = if is_imagenet(options) {
            preset.map(|value| value * pixel_max).into()
        } else {
            vec![neutral]
        };
        let values = stated.clone().unwrap_or(fallback);
        ensure!(
            [1, count].contains(&values.len()),
            "It has {}. Give one mean and deviation for all, or one for each",
            Count(count, "channel")
        );
        Ok(values.into_iter().cycle().take(count))
    };
    let (mean, std) = (
        per_channel(&options.mean, IMAGENET_MEAN, 0.0)?,
        per_channel(&options.std, IMAGENET_STD, 1.0)?,
    );
    let channels: Vec<[f64; 2]> = mean.zip(std).map(<[f64; 2]>::from).collect();
    ensure!(
        pixel_max > 0.0 && channels.iter().all(|[_, std]| *std > 0.0),
        "The deviation and the value of white must be above 0"
    );
    Ok((pixel_max, channels))
}
