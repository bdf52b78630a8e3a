//! The forms that a detector's outputs take, and the boxes in them.

use super::boxes::{Detection, suppressed};
use super::choose::{Output, Setting};
use crate::compare::objective::Term;
use crate::error::Result;
use crate::logits::{Distribution, best, with_axis_last};
use crate::tensor::Tensor;

/// The strides of YOLO's heads.
const STRIDES: [&[usize]; 5] = [
    &[8, 16, 32],
    &[8, 16, 32, 64],
    &[4, 8, 16, 32],
    &[16, 32],
    &[32],
];
/// Coordinates that stay under this are shares of the input, and not pixels.
const MAX_SHARE: f32 = 3.0;
/// As a share of the input.
const MIN_SIDE: f32 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// YOLO's candidates: a centre and a size, perhaps an objectness, and the classes' scores.
    Raw {
        field_axis: usize,
        has_objectness: bool,
        classes: usize,
    },
    /// DETR's logits, and its boxes as a centre and a size. With a softmax, the last class is "no object".
    Queries { has_softmax: bool, classes: usize },
    /// One table after NMS, with the columns of the corners, the confidence and the class.
    Table([usize; 3]),
    /// Corners, scores and classes after NMS. TensorFlow has y before x. With two outputs, the score follows the corners.
    Lists { is_y_first: bool },
}

pub struct Head {
    pub form: Form,
    /// What turns its x and y into pixels of the input.
    scale: [f64; 2],
    /// In its own units. A smaller box counts as this large, or its error would outweigh all others.
    min_side: f32,
}

/// A form, and the outputs that it reads.
type Found<'a> = (Form, Vec<&'a Output<'a>>);

/// A class, its confidence, and the corners of its box.
type Entry = (usize, f32, [f32; 4]);

fn corners([x, y, width, height]: [f32; 4]) -> [f32; 4] {
    [
        x - width / 2.0,
        y - height / 2.0,
        x + width / 2.0,
        y + height / 2.0,
    ]
}

fn four(values: &[f32]) -> [f32; 4] {
    std::array::from_fn(|index| values[index])
}

fn width_of(tensor: &Tensor) -> usize {
    tensor.shape().last().map_or(1, |&width| width.max(1))
}

fn raw<'a>(setting: &'a Setting, [height, width]: [usize; 2]) -> Option<Found<'a>> {
    let cells = STRIDES.map(|strides| {
        strides
            .iter()
            .map(|stride| height.div_ceil(*stride) * width.div_ceil(*stride))
            .sum::<usize>()
    });
    setting.numbers().find_map(|output| {
        let &[_, first @ (5..), second @ (5..)] = output.shape else {
            return None;
        };
        let is_grid = |count: usize| {
            cells
                .iter()
                .any(|&cells| count == cells || count == 3 * cells)
        };
        let (field_axis, count, fields) = match (is_grid(first), is_grid(second)) {
            (false, false) if !setting.is_stated => return None,
            (true, false) => (2, first, second),
            (false, true) => (1, second, first),
            _ if first > second => (2, first, second),
            _ => (1, second, first),
        };
        // Heads with anchors have three for each cell.
        let has_objectness = fields > 5
            && field_axis == 2
            && (fields == 85 || !cells.contains(&count) && is_grid(count));
        Some((
            Form::Raw {
                field_axis,
                has_objectness,
                classes: 0,
            },
            vec![output],
        ))
    })
}

fn queries<'a>(setting: &'a Setting) -> Option<Found<'a>> {
    let boxes = setting.outputs.iter().find(|output| {
        matches!(output.shape, [_, _, 4]) && (output.mentions(&["box", "det"]) || setting.is_stated)
    })?;
    let is_logits = |output: &&Output| {
        output.is_real
            && output.index != boxes.index
            && output.shape.len() == 3
            && output.shape[..2] == boxes.shape[..2]
    };
    let logits = setting
        .outputs
        .iter()
        .filter(is_logits)
        .find(|output| output.mentions(&["logit"]) || setting.is_stated)?;
    Some((
        Form::Queries {
            has_softmax: true,
            classes: logits.shape[2],
        },
        vec![logits, boxes],
    ))
}

fn lists<'a>(setting: &'a Setting) -> Option<Found<'a>> {
    let is_boxes =
        |output: &&Output| output.is_real && matches!(output.shape, [_, 4 | 5] | [_, _, 4 | 5]);
    let boxes = setting
        .outputs
        .iter()
        .filter(is_boxes)
        .find(|output| output.is_selection || output.mentions(&["box", "dets"]))?;
    let (&width, entries) = boxes.shape.split_last()?;
    let others = || {
        setting
            .outputs
            .iter()
            .filter(|output| output.shape == entries)
    };
    let classes = others().find(|output| !output.is_real || output.mentions(&["class", "label"]));
    // TFLite's postprocessing gives boxes, classes and scores, in that order.
    let classes = classes.or(others()
        .next()
        .filter(|output| !output.mentions(&["score", "conf"])))?;
    let scores = others()
        .find(|output| output.is_real && output.index != classes.index)
        .filter(|_| width == 4);
    let is_y_first = setting.float.graph.channels_last || boxes.mentions(&["detection_boxes"]);
    (width == 5 || scores.is_some()).then(|| {
        (
            Form::Lists { is_y_first },
            [Some(boxes), scores, Some(classes)]
                .into_iter()
                .flatten()
                .collect(),
        )
    })
}

fn table<'a>(setting: &'a Setting) -> Option<Found<'a>> {
    setting
        .outputs
        .iter()
        .filter(|output| output.is_real)
        .find_map(|output| match output.shape {
            // YOLOv7's rows start with the image's index.
            [_, 7] if output.is_selection => Some((Form::Table([1, 6, 5]), vec![output])),
            [_, (6..)] | [_, _, (6..)] if output.is_selection => {
                Some((Form::Table([0, 4, 5]), vec![output]))
            }
            [_, _, 6] if setting.is_stated && output.shape[1] <= 1000 => {
                Some((Form::Table([0, 4, 5]), vec![output]))
            }
            _ => None,
        })
}

impl Head {
    /// By the outputs' shapes, and then by the float model's values on the first sample. `size` is the input's height and width.
    pub fn find<'a>(
        setting: &'a Setting,
        size: [usize; 2],
    ) -> Result<Option<(Head, Vec<&'a Output<'a>>)>> {
        let candidates = [
            queries(setting),
            lists(setting),
            table(setting),
            raw(setting, size),
        ];
        for (form, outputs) in candidates.into_iter().flatten() {
            if let Some(head) = Head::checked(form, &setting.run(&outputs, None)?, size)? {
                return Ok(Some((head, outputs)));
            }
        }
        Ok(None)
    }

    fn checked(
        mut form: Form,
        float: &[Tensor],
        [height, width]: [usize; 2],
    ) -> Result<Option<Head>> {
        let is_share = |value: &f32| (0.0..=1.0).contains(value);
        let (is_sound, has_shares) = match &mut form {
            Form::Raw {
                field_axis,
                has_objectness,
                classes,
            } => {
                let fields = with_axis_last(&float[0], *field_axis)?;
                let (width, values) = (width_of(&fields), fields.values::<f32>()?);
                let column = |field: usize| values.iter().skip(field).step_by(width);
                // Masks' coefficients or keypoints may follow the scores.
                let scores = (4..width)
                    .take_while(|&field| column(field).all(is_share))
                    .count();
                *classes = scores.saturating_sub(usize::from(*has_objectness));
                (
                    *classes > 0 && column(2).chain(column(3)).all(|&size| size >= 0.0),
                    column(0).all(|&x| x < MAX_SHARE),
                )
            }
            Form::Queries {
                has_softmax,
                classes,
            } => {
                let logits = float[0].to_vec::<f32>()?;
                let empty = logits
                    .chunks((*classes).max(1))
                    .filter(|row| best(row) == Some(*classes - 1))
                    .count();
                *has_softmax = *classes > 1 && 4 * empty * *classes >= logits.len();
                *classes -= usize::from(*has_softmax);
                (
                    *classes > 0
                        && float[1].to_vec::<f32>()?.iter().all(is_share)
                        && !logits.iter().all(is_share),
                    true,
                )
            }
            Form::Table([_, confidence, class]) => {
                let values = float[0].to_vec::<f32>()?;
                (
                    values
                        .chunks(width_of(&float[0]))
                        .all(|row| row[*confidence] <= 1.0 && row[*class].fract() == 0.0),
                    false,
                )
            }
            Form::Lists { is_y_first } => (
                float[float.len() - 1]
                    .to_vec::<f32>()?
                    .iter()
                    .all(|class| class.fract() == 0.0),
                *is_y_first,
            ),
        };
        Ok(is_sound.then_some(Head {
            form,
            min_side: MIN_SIDE * if has_shares { 1.0 } else { width as f32 },
            scale: if has_shares {
                [width as f64, height as f64]
            } else {
                [1.0; 2]
            },
        }))
    }

    pub fn classes(&self) -> Option<usize> {
        match self.form {
            Form::Raw { classes, .. } | Form::Queries { classes, .. } => Some(classes),
            _ => None,
        }
    }

    /// In the order of the outputs.
    fn entries(&self, outputs: &[Tensor]) -> Result<Vec<Option<Entry>>> {
        let first = with_axis_last(
            &outputs[0],
            if let Form::Raw { field_axis, .. } = self.form {
                field_axis
            } else {
                outputs[0].rank().saturating_sub(1)
            },
        )?;
        let others = outputs[1..]
            .iter()
            .map(Tensor::to_vec::<f32>)
            .collect::<Result<Vec<_>>>()?;
        let entry = |(index, row): (usize, &[f32])| match self.form {
            Form::Raw {
                has_objectness,
                classes,
                ..
            } => {
                let scores = row.get(4 + usize::from(has_objectness)..)?.get(..classes)?;
                let class = best(scores)?;
                Some((
                    class,
                    scores[class] * if has_objectness { row[4] } else { 1.0 },
                    corners(four(row)),
                ))
            }
            Form::Queries {
                has_softmax,
                classes,
            } => {
                let class = best(row.get(..classes)?)?;
                let confidence = if has_softmax {
                    Distribution::of(row).probabilities[class]
                } else {
                    1.0 / (1.0 + libm::expf(-row[class]))
                };
                Some((
                    class,
                    confidence,
                    corners(four(others[0].get(4 * index..4 * index + 4)?)),
                ))
            }
            Form::Table([first, confidence, class]) => Some((
                *row.get(class)? as usize,
                *row.get(confidence)?,
                four(&row[first..]),
            )),
            Form::Lists { is_y_first } => {
                let [a, b, c, d] = four(row.get(..4)?);
                let confidence = row.get(4).or(others[0].get(index))?;
                Some((
                    *others.last()?.get(index)? as usize,
                    *confidence,
                    if is_y_first {
                        [b, a, d, c]
                    } else {
                        [a, b, c, d]
                    },
                ))
            }
        };
        Ok(first
            .values::<f32>()?
            .chunks(width_of(&first))
            .enumerate()
            .map(entry)
            .collect())
    }

    /// Of one image, in pixels of the input, and with the most confident first.
    pub fn detections(&self, outputs: &[Tensor], least: f32) -> Result<Vec<Detection>> {
        let entries = self.entries(outputs)?.into_iter().flatten();
        let sound = entries.filter(|(_, confidence, corners)| {
            *confidence > least && corners.iter().all(|end| end.is_finite())
        });
        let mut found = Vec::from_iter(sound.map(|(class, confidence, corners)| Detection {
            class,
            confidence,
            corners: std::array::from_fn(|end| f64::from(corners[end]) * self.scale[end % 2]),
        }));
        tiny_sort::stable::sort_by(&mut found, |a, b| b.confidence.total_cmp(&a.confidence));
        Ok(if matches!(self.form, Form::Raw { .. }) {
            suppressed(found)
        } else {
            found
        })
    }

    /// The error of each candidate that is this confident: of its box as a share of its size, and of its scores as a share of its confidence. Also returns
    /// how many those are. There is none after NMS, whose entries two models need not share.
    pub fn terms(&self, float: &[Tensor], least: f32) -> Result<(Vec<Term>, usize)> {
        let entries = self
            .entries(float)?
            .into_iter()
            .map(|entry| entry.filter(|entry| entry.1 > least));
        let of_box = |[left, top, right, bottom]: [f32; 4]| -> [f32; 4] {
            let sizes = [right - left, bottom - top];
            std::array::from_fn(|end| sizes[end % 2].max(self.min_side).powi(-2))
        };
        let (boxes, scores): (Vec<_>, Vec<_>) = entries
            .map(|entry| {
                (
                    entry.map(|entry| of_box(entry.2)),
                    entry.map_or(0.0, |entry| entry.1.powi(-2)),
                )
            })
            .unzip();
        let terms = match self.form {
            Form::Raw {
                field_axis,
                has_objectness,
                classes,
            } => {
                let fields = with_axis_last(&float[0], field_axis)?;
                let mut weights = vec![0.0; fields.count()];
                for ((row, of_box), &score) in weights
                    .chunks_mut(width_of(&fields))
                    .zip(&boxes)
                    .zip(&scores)
                {
                    row[..4].copy_from_slice(&of_box.unwrap_or_default());
                    row[4..4 + usize::from(has_objectness) + classes].fill(score);
                }
                vec![Term::Squares(
                    with_axis_last(&fields.like(fields.shape(), weights)?, field_axis)?
                        .into_vec()?,
                )]
            }
            Form::Queries { has_softmax, .. } => {
                let (logits, width) = (float[0].to_vec::<f32>()?, width_of(&float[0]));
                let slope = |(at, logit): (usize, &f32)| {
                    scores[at / width] * (2.0 + 2.0 * libm::coshf(*logit)).powi(-2)
                };
                let scores = match has_softmax {
                    true => Term::logits(2, Some(boxes.iter().map(Option::is_some).collect())),
                    false => Term::Squares(logits.iter().enumerate().map(slope).collect()),
                };
                vec![
                    scores,
                    Term::Squares(
                        boxes
                            .iter()
                            .flat_map(|own| own.unwrap_or_default())
                            .collect(),
                    ),
                ]
            }
            _ => Vec::new(),
        };
        Ok((terms, boxes.iter().flatten().count()))
    }
}
