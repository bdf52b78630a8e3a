//! Each item's statistics for a task's scores, and the few items that changed most.

use super::spans::Candidate;
use super::statistic::{Series, Statistic};
use super::{Answers, ItemScore, Judge, Kind};
use crate::report::Real;
use crate::report::task::{
    Changed, ClassScore, Half, HalfScore, Halves, Task, TaskMetric, TaskScore,
};
use std::collections::{BTreeMap, BTreeSet};

/// For a question that a model finds no span for.
static MISS: Statistic = Statistic::Ratio(0.0, 1.0);
const MAX_CHANGED: usize = 20;
/// Other tasks may answer each item differently.
const MAX_ANSWERS: usize = 1 << 16;

#[derive(Default)]
pub struct Tally {
    /// By side, and then by metric.
    items: Vec<Vec<Vec<Statistic>>>,
    /// The items of each.
    classes: BTreeMap<usize, Vec<usize>>,
    /// What the float model has answered, where it classifies.
    answers: BTreeSet<String>,
    /// Each with what it is sorted by, lowest first.
    changed: Vec<([f64; 3], Changed)>,
    /// The lowest SQNR and the candidates of a question whose last window is yet to come.
    question: Option<(f64, Vec<Candidate>)>,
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
        class.into_iter().for_each(|class| {
            self.classes
                .entry(class)
                .or_default()
                .push(self.items.len())
        });

        // First the loss on the main metric, then any other answer, and then the numbers.
        let order = [
            sides[1].merit - sides[0].merit,
            f64::from(sides[0].words == sides[1].words),
            sqnr_db,
        ]
        .map(|key| Real(key).nan_lowest());
        let (words, scores): (Vec<_>, Vec<_>) = sides
            .into_iter()
            .map(|side| (side.words, side.scores))
            .unzip();
        self.items.push(scores);
        let mut words = words.into_iter();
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

    fn series(
        &self,
        side: usize,
        (index, metric): (usize, TaskMetric),
        items: impl Iterator<Item = usize>,
    ) -> Series<'_> {
        let statistic = |item: usize| {
            self.items[item]
                .get(side)
                .and_then(|scores| scores.get(index))
                .unwrap_or(&MISS)
        };
        Series::new(metric, items.map(statistic).collect())
    }

    fn whole(&self, side: usize, metric: (usize, TaskMetric)) -> Series<'_> {
        self.series(side, metric, 0..self.items.len())
    }

    /// With no intervals, which take long.
    pub fn scores(&self, judge: &Judge) -> Vec<TaskScore> {
        let score = |metric: (usize, TaskMetric)| TaskScore {
            metric: metric.1,
            name: judge.custom.as_ref().map(|custom| custom.name().into()),
            float: self.whole(0, metric).value(),
            quantized: self.whole(1, metric).value(),
            device: judge.has_device.then(|| self.whole(2, metric).value()),
            relative: judge.is_relative(metric.1),
            ..TaskScore::default()
        };
        judge.metrics().into_iter().enumerate().map(score).collect()
    }

    fn with_intervals(&self, index: usize, score: TaskScore) -> TaskScore {
        let resampled = |side: usize| self.whole(side, (index, score.metric)).resampled();
        let (float, quantized) = (resampled(0), resampled(1));
        TaskScore {
            interval: quantized.interval(),
            change_interval: quantized.change_interval(&float),
            device_change_interval: score
                .device
                .and_then(|_| resampled(2).change_interval(&float)),
            ..score
        }
    }

    pub fn scores_with_intervals(&self, judge: &Judge) -> Vec<TaskScore> {
        let scores = self.scores(judge).into_iter().enumerate();
        scores
            .map(|(index, score)| self.with_intervals(index, score))
            .collect()
    }

    /// They are the sides from `first` on. The word error rate decides if it can, and else KL.
    fn halves(&self, first: usize) -> Halves {
        let metrics = [(0, TaskMetric::Wer), (1, TaskMetric::Kl)];
        let [encoder, decoder] = [first, first + 1].map(|side| {
            let [wer, kl] = metrics.map(|metric| self.whole(side, metric).value());
            HalfScore { wer, kl }
        });
        let worse = metrics.into_iter().find_map(|metric| {
            let [low, high] = self
                .whole(first, metric)
                .resampled()
                .change_interval(&self.whole(first + 1, metric).resampled())?;
            (low.0 > 0.0)
                .then_some(Half::Encoder)
                .or((high.0 < 0.0).then_some(Half::Decoder))
        });
        Halves {
            encoder,
            decoder,
            worse,
        }
    }

    pub fn report(&self, judge: &Judge) -> Task {
        let has_device = judge.has_device;
        let known = judge.custom.is_none().then_some(&judge.kind);
        let names = if let Some(Kind::Classes(classifier, _)) = known {
            &classifier.names[..]
        } else {
            &[]
        };
        let class_score = |(&class, items): (&usize, &Vec<usize>)| {
            let [float, quantized, device] = [0, 1, 2].map(|side| {
                self.series(side, (0, TaskMetric::Top1), items.iter().copied())
                    .value()
            });
            let name = names.get(class).cloned().unwrap_or_default();
            ClassScore {
                class,
                name,
                items: items.len(),
                float,
                quantized,
                device: has_device.then_some(device),
            }
        };
        let has_halves = matches!(known, Some(Kind::Speech(recognizer)) if recognizer.has_halves());
        Task {
            kind: judge.task_kind(),
            outputs: judge.names.clone(),
            items: self.items.len(),
            halves: has_halves.then(|| self.halves(2 + usize::from(has_device))),
            labels: judge.labels.clone(),
            coverage: (!names.is_empty()).then_some([
                if self.classes.is_empty() {
                    self.answers.len()
                } else {
                    self.classes.len()
                },
                names.len(),
            ]),
            scores: self.scores_with_intervals(judge),
            classes: self.classes.iter().map(class_score).collect(),
            changed: self
                .changed
                .iter()
                .map(|(_, changed)| Changed {
                    device: changed.device.clone().filter(|_| has_device),
                    ..changed.clone()
                })
                .collect(),
        }
    }
}
