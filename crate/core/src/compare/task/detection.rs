//! Object detection: the float model's boxes that are recovered, and mAP against labels.

use super::boxes::{Detection, counterparts};
use super::choose::{Chosen, Setting};
use super::heads::{Form, Head};
use super::precision::{Matches, Object};
use super::statistic::Statistic;
use super::{Answer, Kind};
use crate::compare::objective::Term;
use crate::data::{Annotations, Dataset, Frame, Objects, Truth, usable};
use crate::error::Result;
use crate::report::task::TaskMetric;
use crate::tensor::Tensor;
use std::collections::HashMap;

/// What Ultralytics and Hugging Face show a box from.
const YOLO_CONFIDENCE: f64 = 0.25;
const DETR_CONFIDENCE: f64 = 0.5;
/// mAP ranks all boxes from this confidence on.
const MIN_CONFIDENCE: f32 = 0.001;

pub struct Detector {
    head: Head,
    confidence: f32,
    /// Of the input: its height and width.
    size: [usize; 2],
    /// If there are labels: the model's class for each of COCO's categories.
    class_of: Option<HashMap<i64, usize>>,
    names: HashMap<usize, String>,
}

fn used_categories(objects: &Objects) -> impl Iterator<Item = i64> {
    objects
        .rows
        .iter()
        .flatten()
        .flat_map(|(_, truths)| truths)
        .map(|truth| truth.category)
}

/// Also says how that was decided.
fn classes_of(
    objects: &Objects,
    head: &Head,
    dataset: &Dataset,
) -> Result<(HashMap<i64, usize>, &'static str)> {
    let (source, count) = (&objects.source, head.classes());
    let Some(mut categories) = objects.categories.as_deref() else {
        let beyond = used_categories(objects)
            .find(|&class| count.is_some_and(|count| class as usize >= count));
        return beyond.map_or(Ok((HashMap::new(), "")), |class| {
            Err(invalid!(
                "{source}: they have class {class}, but the model's are 0 to {}",
                count.unwrap_or(1) - 1
            ))
        });
    };
    let names = dataset
        .classes
        .as_ref()
        .and_then(|classes| classes.read.as_ref().ok());
    let used = |id: i64| used_categories(objects).any(|category| category == id);
    let named = Vec::from_iter(
        categories
            .iter()
            .map(|(id, name)| (*id, names.and_then(|names| names.find(name)))),
    );
    if names.is_some()
        && named
            .iter()
            .all(|&(id, class)| class.is_some() || !used(id))
    {
        return Ok((
            named
                .into_iter()
                .filter_map(|(id, class)| Some((id, class?)))
                .collect(),
            ", by the classes' names",
        ));
    }
    // Roboflow puts a category for the whole set first.
    if count.is_some_and(|count| categories.len() == count + 1) && !used(categories[0].0) {
        categories = &categories[1..];
    }
    let ids = categories.iter().map(|(id, _)| *id);
    if count.map_or(matches!(head.form, Form::Table(_)), |count| {
        count == categories.len()
    }) {
        return Ok((
            ids.zip(0..).collect(),
            ", with the categories in order as the classes",
        ));
    }
    ensure!(
        ids.clone()
            .all(|id| (0..count.map_or(i64::MAX, |count| count as i64)).contains(&id)),
        "{source}: its {} categories do not fit the model's {} classes. Give the classes' names in the model's order.",
        categories.len(),
        count.unwrap_or(0)
    );
    Ok((
        ids.map(|id| (id, id as usize)).collect(),
        ", with the categories' ids as the classes",
    ))
}

impl Detector {
    pub fn find(setting: &Setting) -> Result<Option<Chosen>> {
        let Some(size) = setting.image_size() else {
            return Ok(None);
        };
        let Some((head, outputs)) = Head::find(setting, size)? else {
            return Ok(None);
        };
        let (dataset, mut notes) = (setting.dataset, Vec::new());
        let usual = if matches!(head.form, Form::Queries { .. }) {
            DETR_CONFIDENCE
        } else {
            YOLO_CONFIDENCE
        };
        let confidence = dataset.options.confidence.unwrap_or(usual);
        ensure!(
            (0.0..1.0).contains(&confidence),
            "the confidence is {confidence}, but must be from 0 to under 1"
        );
        let labelled = usable(
            dataset.annotations.as_deref(),
            &mut notes,
            |annotations: &Annotations| {
                let objects = annotations.objects().ok_or_else(|| {
                    invalid!(
                        "{}: these are masks, and a detector needs boxes",
                        annotations.source()
                    )
                })?;
                Ok((objects, classes_of(objects, &head, dataset)?))
            },
        )?;
        notes.insert(
            0,
            labelled
                .as_ref()
                .map_or("No labels.".into(), |(objects, (_, how))| {
                    format!("Labels from {}{how}.", objects.source)
                }),
        );
        notes.push(format!("Boxes count from a confidence of {confidence}."));
        let categories = labelled.iter().flat_map(|(objects, (class_of, _))| {
            objects
                .categories
                .iter()
                .flatten()
                .filter_map(|(id, name)| Some((*class_of.get(id)?, name.clone())))
        });
        let detector = Detector {
            names: categories.collect(),
            class_of: labelled.map(|(_, (class_of, _))| class_of),
            head,
            confidence: confidence as f32,
            size,
        };
        Ok(Some(Chosen::new(
            Kind::Detection(detector),
            &outputs,
            notes.join(" "),
        )))
    }

    pub fn metrics(&self) -> Vec<TaskMetric> {
        let labelled = [TaskMetric::Map, TaskMetric::Map50]
            .into_iter()
            .filter(|_| self.class_of.is_some());
        labelled
            .chain([
                TaskMetric::Agreement,
                TaskMetric::FalseBoxes,
                TaskMetric::ConfidenceDrift,
            ])
            .collect()
    }

    pub fn has_objective(&self) -> bool {
        self.head.classes().is_some()
    }

    pub fn terms(&self, float: &[Tensor]) -> Result<(Vec<Term>, usize)> {
        self.head.terms(float, self.confidence)
    }

    pub fn name(&self, class: usize) -> Option<&str> {
        self.names.get(&class).map(String::as_str)
    }

    pub fn frame(&self, frame: Option<Frame>) -> Frame {
        frame.unwrap_or(Frame::whole(self.size))
    }

    /// In pixels of the image. YOLO's are cut to it, as Ultralytics does.
    fn detections(&self, outputs: &[Tensor], frame: Frame, least: f32) -> Result<Vec<Detection>> {
        let is_cut = matches!(self.head.form, Form::Raw { .. } | Form::Table(_));
        let mut found = self.head.detections(outputs, least)?;
        for (end, place) in found
            .iter_mut()
            .flat_map(|found| found.corners.iter_mut().enumerate())
        {
            let axis = 1 - end % 2;
            *place = frame.to_original(axis, *place);
            *place = if is_cut {
                place.clamp(0.0, frame.original[axis] as f64)
            } else {
                *place
            };
        }
        Ok(found)
    }

    pub fn confident(&self, outputs: &[Tensor], frame: Frame) -> Result<Vec<Detection>> {
        self.detections(outputs, frame, self.confidence)
    }

    /// With the image's place in the labels, unless they leave it out.
    pub fn objects(
        &self,
        dataset: &Dataset,
        row: usize,
        frame: Frame,
    ) -> Option<(usize, Vec<Object>)> {
        let (class_of, all) = (
            self.class_of.as_ref()?,
            dataset
                .annotations
                .as_ref()?
                .read
                .as_ref()
                .ok()?
                .objects()?,
        );
        let (place, truths) = all.rows.get(row)?.as_ref()?;
        let object = |&Truth {
                          category,
                          corners,
                          is_crowd,
                      }: &Truth| match all.categories {
            Some(_) => Some(Object {
                class: *class_of.get(&category)?,
                corners,
                is_crowd,
            }),
            None => Some(Object {
                class: category as usize,
                corners: std::array::from_fn(|end| {
                    corners[end] * frame.original[1 - end % 2] as f64
                }),
                is_crowd,
            }),
        };
        Some((*place, truths.iter().filter_map(object).collect()))
    }

    pub fn judge(
        &self,
        dataset: &Dataset,
        row: usize,
        frame: Frame,
        sides: &[Vec<Tensor>],
    ) -> Result<Vec<Answer>> {
        let (float, objects) = (
            self.confident(&sides[0], frame)?,
            self.objects(dataset, row, frame),
        );
        let answer = |(side, outputs): (usize, &Vec<Tensor>)| {
            let own = self.confident(outputs, frame)?;
            let pairs = counterparts(&float, &own)
                .into_iter()
                .zip(&float)
                .filter_map(|(index, float)| Some((own[index?], float)));
            let drifts = Vec::from_iter(
                pairs.map(|(own, float)| f64::from(own.confidence - float.confidence).abs()),
            );
            let [recovered, wanted, given] =
                [drifts.len(), float.len(), own.len()].map(|count| count as f64);
            let mut scores = Vec::new();
            if self.class_of.is_some() {
                let all = self.detections(outputs, frame, MIN_CONFIDENCE)?;
                let matches = objects
                    .as_ref()
                    .map_or_else(Matches::default, |(place, objects)| {
                        Matches::new(*place, &all, objects)
                    });
                scores.extend(vec![Statistic::Matches(matches); 2]);
            }
            scores.extend([
                Statistic::Ratio(recovered, wanted),
                Statistic::Ratio(given - recovered, given),
                Statistic::Ratio(drifts.iter().sum(), recovered),
            ]);
            let is_same = side == 0 || recovered == wanted && given == wanted;
            let words = if is_same {
                boxes_in_words(own.len())
            } else {
                format!("{recovered} recovered, {} false", given - recovered)
            };
            Ok(Answer {
                words,
                merit: 2.0 * recovered - wanted - given - drifts.iter().sum::<f64>(),
                scores,
            })
        };
        sides.iter().enumerate().map(answer).collect()
    }
}

fn boxes_in_words(count: usize) -> String {
    format!("{count} {}", if count == 1 { "box" } else { "boxes" })
}
