//! Mean average precision, as COCO defines it.

use super::boxes::{Detection, area, intersection, overlap};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Of IoU, from 0.5 to 0.95.
const THRESHOLDS: usize = 10;
const RECALL_STEPS: usize = 100;
const MAX_PER_CLASS: usize = 100;

pub struct Object {
    pub class: usize,
    pub corners: [f64; 4],
    pub is_crowd: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Match {
    class: usize,
    confidence: f32,
    /// A bit for each threshold.
    is_true: u16,
    is_ignored: u16,
}

/// One image's detections against its objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Matches {
    /// Of the image in the labels. It ranks detections of equal confidence.
    place: usize,
    /// The class of each object that is no crowd.
    objects: Vec<usize>,
    detections: Vec<Match>,
}

impl Matches {
    /// `detections` come with the most confident first.
    pub fn new(place: usize, detections: &[Detection], objects: &[Object]) -> Matches {
        let (mut taken, mut seen) = (vec![0u16; objects.len()], BTreeMap::<usize, usize>::new());
        let mut matched = Vec::new();
        for &Detection {
            class,
            confidence,
            corners,
        } in detections
        {
            if *seen
                .entry(class)
                .and_modify(|count| *count += 1)
                .or_insert(1)
                > MAX_PER_CLASS
            {
                continue;
            }
            let of_class = objects
                .iter()
                .enumerate()
                .filter(|(_, object)| object.class == class);
            let overlaps = Vec::from_iter(of_class.map(|(index, object)| match object.is_crowd {
                true => (index, intersection(corners, object.corners) / area(corners)),
                false => (index, overlap(corners, object.corners)),
            }));
            let mut found = Match {
                class,
                confidence,
                is_true: 0,
                is_ignored: 0,
            };
            for step in 0..THRESHOLDS {
                let (bit, least) = (1 << step, 0.5 + step as f64 * ((0.95 - 0.5) / 9.0));
                let near = || overlaps.iter().filter(|(_, overlap)| *overlap >= least);
                let free = near()
                    .filter(|(index, _)| !objects[*index].is_crowd && taken[*index] & bit == 0);
                if let Some(&(index, _)) = free.max_by(|a, b| a.1.total_cmp(&b.1)) {
                    taken[index] |= bit;
                    found.is_true |= bit;
                } else if near().any(|(index, _)| objects[*index].is_crowd) {
                    found.is_ignored |= bit;
                }
            }
            matched.push(found);
        }
        let objects = objects
            .iter()
            .filter(|object| !object.is_crowd)
            .map(|object| object.class)
            .collect();
        Matches {
            place,
            objects,
            detections: matched,
        }
    }
}

#[derive(Default)]
struct OfClass<'a> {
    /// The item of each.
    objects: Vec<usize>,
    /// Each with its item, and that one's place.
    detections: Vec<(usize, usize, &'a Match)>,
}

/// The detections of all images by class, the most confident first.
pub struct Ranking<'a>(BTreeMap<usize, OfClass<'a>>);

impl OfClass<'_> {
    fn average_precision(&self, weights: &[u32], objects: f64, bit: u16) -> f64 {
        let (mut right, mut all, mut curve) = (0.0, 0.0, Vec::new());
        for (item, _, detection) in self
            .detections
            .iter()
            .filter(|(item, _, found)| weights[*item] > 0 && found.is_ignored & bit == 0)
        {
            all += f64::from(weights[*item]);
            if detection.is_true & bit != 0 {
                right += f64::from(weights[*item]);
                curve.push((right / objects, right / all));
            }
        }
        let mut best = 0.0;
        let at_recall = |step: usize| {
            while let Some((_, precision)) =
                curve.pop_if(|(recall, _)| *recall >= step as f64 * (1.0 / RECALL_STEPS as f64))
            {
                best = precision.max(best);
            }
            best
        };
        (0..=RECALL_STEPS).rev().map(at_recall).sum::<f64>() / (RECALL_STEPS + 1) as f64
    }
}

impl<'a> Ranking<'a> {
    pub fn new(items: impl Iterator<Item = (usize, &'a Matches)>) -> Ranking<'a> {
        let mut classes = BTreeMap::<usize, OfClass>::new();
        for (
            item,
            Matches {
                place,
                objects,
                detections,
            },
        ) in items
        {
            objects
                .iter()
                .for_each(|&class| classes.entry(class).or_default().objects.push(item));
            detections.iter().for_each(|found| {
                classes
                    .entry(found.class)
                    .or_default()
                    .detections
                    .push((item, *place, found))
            });
        }
        for class in classes.values_mut() {
            tiny_sort::stable::sort_by(&mut class.detections, |a, b| {
                b.2.confidence
                    .total_cmp(&a.2.confidence)
                    .then(a.1.cmp(&b.1))
            });
        }
        Ranking(classes)
    }

    /// Over the classes that have objects, with each item counted so many times.
    pub fn mean_precision(&self, weights: &[u32], is_at_half: bool) -> f64 {
        let mut precisions = Vec::new();
        for class in self.0.values() {
            let objects: f64 = class
                .objects
                .iter()
                .map(|&item| f64::from(weights[item]))
                .sum();
            let steps = (0..if is_at_half { 1 } else { THRESHOLDS }).filter(|_| objects > 0.0);
            precisions
                .extend(steps.map(|step| class.average_precision(weights, objects, 1 << step)));
        }
        precisions.iter().sum::<f64>() / precisions.len() as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_false_box_lowers_the_precision_after_it_unless_it_is_in_a_crowd() {
        let square = |left: f64| [left, 0.0, left + 10.0, 10.0];
        let detections =
            [(0.9, 0.0), (0.8, 50.0), (0.7, 20.0)].map(|(confidence, left)| Detection {
                class: 0,
                confidence,
                corners: square(left),
            });
        let precision = |crowd: f64| {
            let objects =
                [(0.0, false), (20.0, false), (crowd, true)].map(|(left, is_crowd)| Object {
                    class: 0,
                    corners: square(left),
                    is_crowd,
                });
            Ranking::new([(0, &Matches::new(0, &detections, &objects))].into_iter())
                .mean_precision(&[1], false)
        };
        assert!((precision(90.0) - (51.0 + 50.0 * 2.0 / 3.0) / 101.0).abs() < 1e-12);
        assert_eq!(precision(50.0), 1.0);
    }
}
