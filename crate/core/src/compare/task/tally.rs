//! Running sums of a task's scores, and the few items that changed most.

use super::spans::Candidate;
use super::{Answer, Answers, ItemScore, Judge, Kind};
use crate::report::Real;
use crate::report::task::{Changed, ClassScore, Task, TaskScore};
use std::collections::{BTreeMap, BTreeSet};

const MAX_CHANGED: usize = 20;
/// Other tasks may answer each item differently.
const MAX_ANSWERS: usize = 1 << 16;

#[derive(Default)]
struct Sums {
    items: usize,
    /// By side, and then by metric.
    scores: [[f64; 3]; 3],
}

#[derive(Default)]
pub struct Tally {
    all: Sums,
    classes: BTreeMap<usize, Sums>,
    /// What the float model has answered, where it classifies.
    answers: BTreeSet<String>,
    /// Each with what it is sorted by, lowest first.
    changed: Vec<([f64; 3], Changed)>,
    /// The lowest SQNR and the candidates of a question whose last window is yet to come.
    question: Option<(f64, Vec<Candidate>)>,
}

impl Sums {
    fn add(&mut self, sides: &[Answer]) {
        self.items += 1;
        for (sums, answer) in self.scores.iter_mut().zip(sides) {
            sums.iter_mut()
                .zip(&answer.scores)
                .for_each(|(sum, score)| *sum += score);
        }
    }

    fn means(&self, metric: usize) -> [Real; 3] {
        self.scores
            .map(|sums| Real(sums[metric] / self.items as f64))
    }
}

impl Tally {
    /// Takes scores in the order of the data.
    pub fn add(
        &mut self,
        ItemScore {
            name,
            sample,
            row,
            mut sqnr_db,
            label,
            answers,
        }: ItemScore,
    ) {
        let (class, sides) = match answers {
            Answers::Whole { class, sides } => {
                self.answers
                    .extend((self.answers.len() < MAX_ANSWERS).then(|| sides[0].words.clone()));
                (class, sides)
            }
            Answers::Window { is_last, mut sides } => {
                if let Some((lowest, mut earlier)) = self.question.take() {
                    earlier
                        .iter_mut()
                        .zip(sides)
                        .for_each(|(earlier, later)| earlier.merge(later));
                    (sqnr_db, sides) = (
                        if lowest.is_nan() || lowest < sqnr_db {
                            lowest
                        } else {
                            sqnr_db
                        },
                        earlier,
                    );
                }
                if !is_last {
                    self.question = Some((sqnr_db, sides));
                    return;
                }
                (
                    None,
                    sides.iter().map(|side| side.answer(&sides[0])).collect(),
                )
            }
        };
        self.all.add(&sides);
        class
            .into_iter()
            .for_each(|class| self.classes.entry(class).or_default().add(&sides));

        // First the loss on the main metric, then any other answer, and then the numbers.
        let main = |side: usize| sides[side].scores.first().copied().unwrap_or(0.0);
        let order = [
            main(1) - main(0),
            f64::from(sides[0].words == sides[1].words),
            sqnr_db,
        ]
        .map(|key| Real(key).nan_lowest());
        let mut words = sides.into_iter().map(|side| side.words);
        let (float, quantized) = (
            words.next().unwrap_or_default(),
            words.next().unwrap_or_default(),
        );
        let is_right_now = order[0] > 0.0;
        let order = [
            if is_right_now { 0.0 } else { order[0] },
            order[1],
            order[2],
        ];
        if sqnr_db != f64::INFINITY {
            let place = self.changed.partition_point(|(other, _)| *other <= order);
            self.changed.insert(
                place,
                (
                    order,
                    Changed {
                        name,
                        sample,
                        row,
                        sqnr_db: Real(sqnr_db),
                        label,
                        float,
                        quantized,
                        device: words.next(),
                    },
                ),
            );
            self.changed.truncate(MAX_CHANGED);
        }
    }

    pub fn report(&self, judge: &Judge) -> Task {
        let has_device = judge.has_device;
        let score = |(index, metric)| {
            let [float, quantized, device] = self.all.means(index);
            TaskScore {
                metric,
                float,
                quantized,
                device: has_device.then_some(device),
            }
        };
        let names = if let Kind::Classes(classifier) = &judge.kind {
            &classifier.names[..]
        } else {
            &[]
        };
        let class_score = |(&class, sums): (&usize, &Sums)| {
            let [float, quantized, device] = sums.means(0);
            let name = names.get(class).cloned().unwrap_or_default();
            ClassScore {
                class,
                name,
                items: sums.items,
                float,
                quantized,
                device: has_device.then_some(device),
            }
        };
        Task {
            kind: judge.task_kind(),
            outputs: judge.names.clone(),
            items: self.all.items,
            labels: judge.labels.clone(),
            coverage: (!names.is_empty()).then_some([
                if self.classes.is_empty() {
                    self.answers.len()
                } else {
                    self.classes.len()
                },
                names.len(),
            ]),
            scores: judge.metrics().into_iter().enumerate().map(score).collect(),
            classes: self.classes.iter().map(class_score).collect(),
            changed: self
                .changed
                .iter()
                .map(|(_, changed)| changed.clone())
                .collect(),
        }
    }
}
