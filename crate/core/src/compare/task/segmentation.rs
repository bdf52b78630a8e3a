//! Semantic segmentation: mIoU, and the pixels that keep their class.

use super::choose::{Chosen, Ending, Output, Setting};
use super::statistic::Statistic;
use super::{Answer, Kind};
use crate::compare::objective::Term;
use crate::data::{Annotations, Dataset, Frame, Mask, usable};
use crate::error::Result;
use crate::logits::{best, rows};
use crate::report::view::percent;
use crate::tensor::{DType, Tensor};
use std::collections::BTreeMap;

/// By custom, a mask has this where the class is not known.
const VOID: u16 = 255;

pub struct Segmenter {
    /// With none, the output holds the classes themselves.
    pub class_axis: Option<usize>,
    classes: usize,
    pub ending: Ending,
    pub is_labelled: bool,
    /// It was stated, has labels, or is named so.
    pub is_certain: bool,
}

/// Each class's intersection and union, over pairs of a true and a found class.
fn overlaps(pairs: impl Iterator<Item = (u16, u16)>) -> Statistic {
    let mut classes = BTreeMap::<u16, [u32; 2]>::new();
    for (truth, found) in pairs {
        let own = classes.entry(truth).or_default();
        *own = [own[0] + u32::from(truth == found), own[1] + 1];
        if found != truth && found != u16::MAX {
            classes.entry(found).or_default()[1] += 1;
        }
    }
    Statistic::Overlaps(
        classes
            .into_iter()
            .map(|(class, [both, either])| [class.into(), both, either])
            .collect(),
    )
}

impl Segmenter {
    pub fn find(setting: &Setting) -> Result<Option<Chosen>> {
        let (Some(size), dataset) = (setting.image_size(), setting.dataset) else {
            return Ok(None);
        };
        let has_masks = dataset
            .annotations
            .as_ref()
            .is_some_and(|all| all.read.as_ref().is_ok_and(|all| all.objects().is_none()));
        let form = |output: &Output| {
            let is_last =
                setting.float.graph.channels_last || output.shape.get(1..3) == Some(&size);
            let (class_axis, classes, own) = match *output.shape {
                [_, height, width] | [_, 1, height, width] if !output.is_real => {
                    (None, usize::from(VOID), [height, width])
                }
                [_, height, width, classes] if output.is_real && is_last => {
                    (Some(3), classes, [height, width])
                }
                [_, classes, height, width] if output.is_real => {
                    (Some(1), classes, [height, width])
                }
                _ => return None,
            };
            let is_named_so = output.mentions(&["seg", "mask", "logit"]) && classes > 1;
            let is_certain = setting.is_stated || has_masks || is_named_so;
            // Any other map may as well be a picture, or a backbone's features. torchvision calls its own "out".
            let ending = setting.ending(output);
            let looks_so = own == size
                && (class_axis.is_none()
                    || ending == Ending::Softmax
                    || output.is_named("out") && classes > 4);
            let segmenter = Segmenter {
                class_axis,
                classes,
                ending,
                is_labelled: false,
                is_certain,
            };
            (own[0].min(own[1]) > 1
                && (1..usize::from(u16::MAX)).contains(&classes)
                && (is_certain || looks_so))
                .then_some(segmenter)
        };
        let Some((output, mut segmenter)) = setting
            .outputs
            .iter()
            .filter(|output| !output.is_selection)
            .find_map(|output| Some((output, form(output)?)))
        else {
            return Ok(None);
        };
        let mut notes = Vec::new();
        let source = usable(
            dataset.annotations.as_deref(),
            &mut notes,
            |all: &Annotations| segmenter.truth(all, dataset.rows[0]).map(|_| all.source()),
        )?;
        segmenter.is_labelled = source.is_some();
        notes.insert(
            0,
            source.map_or(
                "No labels, so mIoU is against the float model.".into(),
                |source| format!("Labels from {source}."),
            ),
        );
        Ok(Some(Chosen::new(
            Kind::Segmentation(segmenter),
            &[output],
            notes.join(" "),
        )))
    }

    /// Pixels of no class have the greatest.
    fn truth(&self, annotations: &Annotations, row: usize) -> Result<Mask> {
        let mut mask = annotations.mask(row)?;
        for class in &mut mask.classes {
            *class = match *class {
                u16::MAX => u16::MAX,
                level if self.classes == 1 => u16::from(level > 0),
                VOID if self.classes <= usize::from(VOID) => u16::MAX,
                class if usize::from(class) < self.classes => class,
                class => {
                    return Err(invalid!(
                        "{}: one has class {class}, but the model's are 0 to {}",
                        annotations.source(),
                        self.classes - 1
                    ));
                }
            };
        }
        Ok(mask)
    }

    /// Of one image. A pixel with NaN has the greatest class.
    pub fn mask(&self, output: &Tensor) -> Result<Mask> {
        let Some(axis) = self.class_axis else {
            let size = output
                .shape()
                .last_chunk()
                .copied()
                .unwrap_or([1, output.count()]);
            return Ok(Mask {
                size,
                classes: output
                    .to_vec::<i64>()?
                    .into_iter()
                    .map(|class| class as u16)
                    .collect(),
            });
        };
        ensure!(
            output.rank() == 4,
            "an output of shape {:?} is no map of classes",
            output.shape()
        );
        let order = if axis == 1 {
            [0, 2, 3, 1]
        } else {
            [0, 1, 2, 3]
        };
        let scores = output.clone().cast(DType::F32)?.transpose(&order)?;
        let threshold = if self.ending == Ending::Linear {
            0.0
        } else {
            0.5
        };
        let class = |row: &[f32]| match row {
            [score] => best(&[threshold, *score]),
            _ => best(row),
        };
        let classes = rows(&scores)?
            .map(|row| class(row).map_or(u16::MAX, |class| class as u16))
            .collect();
        Ok(Mask {
            size: [scores.shape()[1], scores.shape()[2]],
            classes,
        })
    }

    pub fn has_distributions(&self) -> bool {
        self.is_certain
            && self.class_axis.is_some()
            && self.classes > 1
            && self.ending != Ending::Bounded
    }

    /// With the number of pixels.
    pub fn term(&self, float: &Tensor) -> Result<(Term, usize)> {
        let term = if self.ending == Ending::Softmax {
            Term::probabilities(float)?
        } else {
            Term::logits(self.class_axis.unwrap_or(1), None)
        };
        Ok((term, float.count() / self.classes))
    }

    pub fn judge(
        &self,
        dataset: &Dataset,
        row: usize,
        frame: Option<Frame>,
        sides: &[Vec<Tensor>],
    ) -> Result<Vec<Answer>> {
        let masks = sides
            .iter()
            .map(|outputs| self.mask(&outputs[0]))
            .collect::<Result<Vec<_>>>()?;
        let annotations = dataset
            .annotations
            .as_ref()
            .and_then(|all| all.read.as_ref().ok())
            .filter(|_| self.is_labelled);
        let truth = annotations.map(|all| self.truth(all, row)).transpose()?;
        let frame = frame.unwrap_or(Frame::whole(masks[0].size));
        // With no labels, the float model's classes over the image stand in, so that a letterbox's bars count nowhere.
        let cells = [0, 1].map(|axis| {
            (masks[0].size[axis] * frame.resized[axis]).div_ceil(frame.input[axis].max(1))
        });
        let float = masks[0].over_image(frame, cells);
        let answer = |(side, mask): (usize, &Mask)| {
            let shown = || {
                float
                    .iter()
                    .zip(mask.over_image(frame, cells))
                    .filter_map(|(&float, own)| float.zip(own))
            };
            let (same, all) = (
                shown().filter(|(float, own)| float == own).count() as f64,
                shown().count() as f64,
            );
            let scored = match &truth {
                Some(truth) => {
                    let pairs = truth.classes.iter().zip(mask.over_image(frame, truth.size));
                    overlaps(
                        pairs
                            .filter_map(|(&truth, own)| Some((truth, own?)))
                            .filter(|(truth, _)| *truth != u16::MAX),
                    )
                }
                None => overlaps(shown()),
            };
            let words = if side == 0 {
                String::new()
            } else {
                format!("{} differs", percent(1.0 - same / all))
            };
            Answer {
                words,
                merit: same / all,
                scores: vec![scored, Statistic::Ratio(same, all)],
            }
        };
        Ok(masks.iter().enumerate().map(answer).collect())
    }
}
