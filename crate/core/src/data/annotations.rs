//! The true boxes or masks of images: COCO's JSON, YOLO's text files, and masks as PNG files or an array.

use super::decoders::Decoders;
use super::named_files::FileIndex;
use super::preprocess::{Frame, image_bytes, unreadable};
use crate::error::Result;
use crate::limits::MAX_TABLE_BYTES;
use crate::source::{File, last_part};
use crate::tensor::Tensor;
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Truth {
    pub category: i64,
    /// Left, top, right and bottom.
    pub corners: [f64; 4],
    /// It is a crowd, so boxes in it count neither way.
    pub is_crowd: bool,
}

pub struct Objects {
    /// For each image, unless the labels leave it out: its place in their order, and what is in it.
    pub rows: Vec<Option<(usize, Vec<Truth>)>>,
    /// COCO's ids and names, in the order of the ids. With none, categories are the model's classes, and corners are shares of the image.
    pub categories: Option<Vec<(i64, String)>>,
    pub source: String,
}

/// The class of each pixel, row by row.
pub struct Mask {
    pub size: [usize; 2],
    pub classes: Vec<u16>,
}

impl Mask {
    /// It covers a model's input. This gives its class at each cell of a grid over the image, unless that is cropped away.
    pub fn over_image(&self, frame: Frame, grid: [usize; 2]) -> Vec<Option<u16>> {
        let [rows, columns] = [0, 1].map(|axis| {
            Vec::from_iter(
                (0..grid[axis]).map(|at| frame.cell(axis, (at, grid[axis]), self.size[axis])),
            )
        });
        let class = |row: Option<usize>, column: Option<usize>| {
            self.classes.get(row? * self.size[1] + column?).copied()
        };
        rows.iter()
            .flat_map(|&row| columns.iter().map(move |&column| class(row, column)))
            .collect()
    }
}

pub enum Annotations {
    Objects(Objects),
    MaskFiles(Vec<File>, Arc<dyn Decoders>),
    /// `[rows, height, width]`, and its file's name.
    MaskArray(Tensor, String),
}

#[derive(Deserialize)]
struct Coco {
    images: Vec<CocoImage>,
    annotations: Vec<CocoObject>,
    categories: Vec<CocoCategory>,
}

#[derive(Deserialize)]
struct CocoImage {
    id: Value,
    file_name: String,
}

#[derive(Deserialize)]
struct CocoObject {
    image_id: Value,
    category_id: i64,
    bbox: [f64; 4],
    #[serde(default)]
    iscrowd: Value,
}

#[derive(Deserialize)]
struct CocoCategory {
    id: i64,
    #[serde(default)]
    name: String,
}

fn coco_objects(file: &File, paths: &[&str]) -> Result<Objects> {
    let Coco {
        mut images,
        annotations,
        categories,
    } = serde_json::from_str(&file.read_text(MAX_TABLE_BYTES)?)
        .map_err(|error| invalid!("it is not in COCO's form: {error}"))?;
    let mut categories = Vec::from_iter(
        categories
            .into_iter()
            .map(|CocoCategory { id, name }| (id, name)),
    );
    tiny_sort::stable::sort_by_key(&mut categories, |(id, _)| *id);
    let mut by_image = HashMap::<String, Vec<Truth>>::new();
    for CocoObject {
        image_id,
        category_id: category,
        bbox: [left, top, width, height],
        iscrowd,
    } in annotations
    {
        let truth = Truth {
            category,
            corners: [left, top, left + width, top + height],
            is_crowd: iscrowd == 1 || iscrowd == true,
        };
        by_image
            .entry(image_id.to_string())
            .or_default()
            .push(truth);
    }
    // pycocotools ranks boxes of equal confidence by their images' ids.
    tiny_sort::stable::sort_by_key(&mut images, |image| {
        (image.id.as_i64(), image.id.as_str().map(String::from))
    });
    let (index, mut rows, mut depths) = (
        FileIndex::new(paths),
        vec![None; paths.len()],
        vec![0; paths.len()],
    );
    for (place, image) in images.iter().enumerate() {
        for (row, depth) in index.matches(&image.file_name) {
            if depth > depths[row] {
                (depths[row], rows[row]) = (
                    depth,
                    Some((
                        place,
                        by_image
                            .get(&image.id.to_string())
                            .cloned()
                            .unwrap_or_default(),
                    )),
                );
            }
        }
    }
    ensure!(
        rows.iter().any(Option::is_some),
        "none of its images is among those given, such as {}",
        paths.first().map_or("", |path| last_part(path))
    );
    Ok(Objects {
        rows,
        categories: Some(categories),
        source: file.name().into(),
    })
}

/// A class, and then a box's centre and size, or the corners of an outline.
fn yolo_truth(line: &str) -> Option<Truth> {
    let numbers = line
        .split_whitespace()
        .map(|word| word.parse().ok())
        .collect::<Option<Vec<f64>>>()?;
    let (&class, places) = numbers.split_first()?;
    let corners = match *places {
        [x, y, width, height] => [
            x - width / 2.0,
            y - height / 2.0,
            x + width / 2.0,
            y + height / 2.0,
        ],
        _ if places.len() >= 6 && places.len() % 2 == 0 => {
            let end = |axis: usize, pick: fn(f64, f64) -> f64| {
                places
                    .iter()
                    .skip(axis)
                    .step_by(2)
                    .copied()
                    .fold(f64::NAN, pick)
            };
            [
                end(0, f64::min),
                end(1, f64::min),
                end(0, f64::max),
                end(1, f64::max),
            ]
        }
        _ => return None,
    };
    let are_shares = places.iter().all(|place| (-0.01..=1.01).contains(place));
    (are_shares && class >= 0.0 && class.fract() == 0.0).then_some(Truth {
        category: class as i64,
        corners,
        is_crowd: false,
    })
}

fn yolo_truths(file: &File) -> Result<Vec<Truth>> {
    let text = file.read_text(MAX_TABLE_BYTES)?;
    let lines = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty());
    lines
        .map(|(line, number)| yolo_truth(line).ok_or_else(|| invalid!("line {number} is not a class and a box's x, y, width and height, each from 0 to 1")))
        .collect()
}

impl Annotations {
    pub fn of_coco(file: &File, paths: &[&str]) -> Result<Annotations> {
        coco_objects(file, paths)
            .map(Annotations::Objects)
            .map_err(|error| error.within(file.name()))
    }

    /// An image with no file has nothing in it.
    pub fn of_yolo(texts: &[&File], paths: &[&str]) -> Result<Annotations> {
        let own = FileIndex::new(paths).namesakes(texts);
        ensure!(
            own.iter().any(Option::is_some),
            "{}: no image has its name",
            texts[0].name()
        );
        let row = |(place, file): (usize, Option<&File>)| {
            let truths = file.map_or(Ok(Vec::new()), |file| {
                yolo_truths(file).map_err(|error| error.within(file.name()))
            });
            Ok(Some((place, truths?)))
        };
        let rows = own
            .into_iter()
            .enumerate()
            .map(row)
            .collect::<Result<_>>()?;
        Ok(Annotations::Objects(Objects {
            rows,
            categories: None,
            source: "YOLO's text files".into(),
        }))
    }

    pub fn of_masks(
        masks: &[&File],
        paths: &[&str],
        decoders: Arc<dyn Decoders>,
    ) -> Result<Annotations> {
        let mask = |(own, path): (Option<&File>, &&str)| {
            own.cloned().ok_or_else(|| {
                invalid!(
                    "{} has no mask of the same name. Add one, or remove that image.",
                    last_part(path)
                )
            })
        };
        let files = FileIndex::new(paths)
            .namesakes(masks)
            .into_iter()
            .zip(paths)
            .map(mask)
            .collect::<Result<_>>()?;
        Ok(Annotations::MaskFiles(files, decoders))
    }

    pub fn source(&self) -> &str {
        match self {
            Annotations::Objects(objects) => &objects.source,
            Annotations::MaskFiles(..) => "the masks",
            Annotations::MaskArray(_, source) => source,
        }
    }

    pub fn objects(&self) -> Option<&Objects> {
        if let Annotations::Objects(objects) = self {
            Some(objects)
        } else {
            None
        }
    }

    /// A negative class in an array comes as the greatest.
    pub fn mask(&self, row: usize) -> Result<Mask> {
        match self {
            Annotations::Objects(objects) => Err(invalid!(
                "{}: it has boxes, and masks are needed",
                objects.source
            )),
            Annotations::MaskFiles(files, decoders) => {
                let read = |bytes: Vec<u8>| match decoders.image_size(&bytes).map_err(unreadable)?[..]
                {
                    [height, width] => Ok(Mask {
                        size: [height as usize, width as usize],
                        classes: decoders.mask_classes(&bytes).map_err(|cause| {
                            invalid!("it cannot be read as a PNG mask: {cause}")
                        })?,
                    }),
                    _ => Err(invalid!("it is empty")),
                };
                image_bytes(&files[row])
                    .and_then(read)
                    .map_err(|error| error.within(&files[row].path))
            }
            Annotations::MaskArray(all, source) => {
                ensure!(
                    row < all.shape()[0],
                    "{source}: it has only {} masks. Give one for each row of the data.",
                    all.shape()[0]
                );
                let classes = all.narrow(0, row, 1)?.into_vec::<i64>()?;
                let classes = classes
                    .into_iter()
                    .map(|class| class.try_into().unwrap_or(u16::MAX))
                    .collect();
                Ok(Mask {
                    size: [all.shape()[1], all.shape()[2]],
                    classes,
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_yolo_line_is_a_box_or_an_outline_in_shares_of_the_image() {
        let corners = |line: &str| yolo_truth(line).map(|truth| truth.corners);
        assert_eq!(corners("3 0.5 0.25 0.5 0.5"), Some([0.25, 0.0, 0.75, 0.5]));
        assert_eq!(
            corners("0\t0.1 0.9 0.4 0.2 0.3 0.5"),
            Some([0.1, 0.2, 0.4, 0.9])
        );
        assert_eq!(
            ["0 120 80 30 30", "cat 0.5 0.5 0.1 0.1", "1 0.5 0.5"].map(corners),
            [None; 3]
        );
    }
}
