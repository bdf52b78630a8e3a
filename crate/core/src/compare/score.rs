//! Running sums for one comparison of one tensor, and the metrics that follow from them.

use super::selection::{Entries, Matching, Table};
use super::sums::{Sums, moments_of};
use crate::error::Result;
use crate::masks::CERTAIN_MASK_MAGNITUDE;
use crate::report::{Metrics, Real};
use crate::tensor::Tensor;
use quantscope_kernels::{Mask, Moments};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scoring {
    /// Values at or below minus this magnitude may be masked.
    Numbers { mask_magnitude: f32 },
    /// Integers: the share that are equal.
    Positions,
    /// The share of entries that both sides have, in any order. Real ones are also scored as numbers.
    Selection { entries: Entries, is_real: bool },
}

impl Scoring {
    pub const NUMBERS: Scoring = Scoring::Numbers {
        mask_magnitude: CERTAIN_MASK_MAGNITUDE,
    };

    pub fn is_numbers(self) -> bool {
        matches!(self, Scoring::Numbers { .. })
    }

    /// What masks this reference, if anything does.
    pub fn mask(self, reference: &Tensor) -> Result<Option<Mask>> {
        let Scoring::Numbers { mask_magnitude } = self else {
            return Ok(None);
        };
        Ok(Mask::find(&reference.to_vec()?, mask_magnitude))
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Score {
    /// Of all values, place by place.
    pub all: Sums,
    /// Of the unmasked values, or of a selection's matched entries.
    judged: Sums,
    is_masked: bool,
    /// Samples on which the two sides' lengths differed.
    resized: u64,
    /// Entries that agree, and entries in all.
    agreement: [f64; 2],
}

/// If the two differ in the length of one axis, as speech does whose durations have changed: both, with zeros after the shorter.
fn equally_long(sides: [&Tensor; 2]) -> Result<Option<[Tensor; 2]>> {
    let [first, second] = sides.map(Tensor::shape);
    let unlike =
        Vec::from_iter((0..first.len()).filter(|&axis| second.get(axis) != Some(&first[axis])));
    let (&[axis], true) = (&unlike[..], first.len() == second.len()) else {
        return Ok(None);
    };
    let padded = |tensor: &Tensor| {
        let mut lacking = tensor.shape().to_vec();
        lacking[axis] = first[axis].max(second[axis]) - lacking[axis];
        Tensor::concat(
            &[
                tensor.clone(),
                Tensor::scalar(tensor.dtype(), 0.0).broadcast_to(&lacking)?,
            ],
            axis as i64,
        )
    };
    Ok(Some([padded(sides[0])?, padded(sides[1])?]))
}

impl Score {
    pub fn unscored() -> Score {
        Score::of_sums(Sums::unscored())
    }

    pub fn of_sums(all: Sums) -> Score {
        Score {
            all,
            judged: all,
            ..Score::default()
        }
    }

    pub fn with_agreement(self, agreed: usize, entries: usize) -> Score {
        Score {
            agreement: [agreed as f64, entries as f64],
            ..self
        }
    }

    /// One sample's score.
    pub fn of(reference: &Tensor, other: &Tensor, scoring: Scoring) -> Result<Score> {
        Score::in_order(reference, other, scoring, false)
    }

    /// `in_order` says that both models have picked the same entries for any selection.
    pub fn in_order(
        reference: &Tensor,
        other: &Tensor,
        scoring: Scoring,
        in_order: bool,
    ) -> Result<Score> {
        if let Scoring::Selection { entries, .. } = scoring {
            let table = Table::new([reference, other], entries, |_| false)?;
            let matching = Matching::of(&Vec::from_iter(&table), in_order);
            return Score::of_selection([reference, other], table.as_ref(), &matching);
        }
        if let Some([reference, other]) =
            equally_long([reference, other])?.filter(|_| scoring.is_numbers())
        {
            let score = Score::of(&reference, &other, scoring)?;
            return Ok(Score {
                resized: 1,
                ..score
            });
        }
        let (mut score, moments) = Score::by_place(reference, other)?;
        match scoring {
            Scoring::Numbers { mask_magnitude }
                if moments.reference_min <= f64::from(-mask_magnitude) =>
            {
                if let Some(mask) = scoring.mask(reference)? {
                    let (reference, other) = mask.unmasked(&reference.to_vec()?, &other.to_vec()?);
                    let sums = Sums::new(
                        &quantscope_kernels::moments(&reference, &other),
                        reference.len(),
                    );
                    (score.judged, score.is_masked) =
                        (sums.counting_non_finite([&reference, &other]), true);
                }
            }
            Scoring::Positions => {
                let pairs = reference
                    .to_vec::<i64>()?
                    .into_iter()
                    .zip(other.to_vec::<i64>()?);
                score = score.with_agreement(
                    pairs.filter(|(a, b)| a == b).count(),
                    reference.count().max(other.count()),
                );
            }
            _ => {}
        }
        Ok(score)
    }

    fn by_place(reference: &Tensor, other: &Tensor) -> Result<(Score, Moments)> {
        if reference.count() != other.count() {
            return Ok((Score::unscored(), Moments::default()));
        }
        let moments = moments_of(reference, other)?;
        let mut sums = Sums::new(&moments, reference.count());
        if !moments.error_energy.is_finite() {
            sums = sums.counting_non_finite([&reference.to_vec()?, &other.to_vec()?]);
        }
        Ok((Score::of_sums(sums), moments))
    }

    /// There is no table if the two sides cannot be lined up.
    pub fn of_selection(
        [reference, other]: [&Tensor; 2],
        table: Option<&Table>,
        matching: &Matching,
    ) -> Result<Score> {
        let (score, _) = Score::by_place(reference, other)?;
        let Some(table) = table else {
            return Ok(Score {
                judged: Sums::unscored(),
                ..score
            }
            .with_agreement(0, 1));
        };
        let judged = Sums::of_pairs(table.matched(matching).map(|(_, values)| values));
        // An entry that is not finite matches none, and must not pass for one that is merely missing.
        let judged = judged.counting_non_finite([&reference.to_vec()?, &other.to_vec()?]);
        Ok(Score { judged, ..score }.with_agreement(matching.found(), matching.entries))
    }

    pub fn merge(&mut self, other: &Score) {
        self.all.merge(&other.all);
        self.judged.merge(&other.judged);
        self.is_masked |= other.is_masked;
        self.resized += other.resized;
        self.agreement = [0, 1].map(|index| self.agreement[index] + other.agreement[index]);
    }

    /// Masked values do not count.
    pub fn is_reference_finite(&self) -> bool {
        self.judged.is_reference_finite()
    }

    /// Over the values that are judged.
    pub fn sqnr_db(&self) -> Real {
        self.judged.sqnr_db()
    }

    pub fn metrics(&self, scoring: Scoring) -> Metrics {
        let (all, [agreed, entries]) = (self.all.metrics(), self.agreement);
        let share = if entries == 0.0 && all.unscored_samples == 0 {
            1.0
        } else {
            agreed / entries
        };
        let judged = || Box::new(self.judged.metrics());
        Metrics {
            agreement: (!scoring.is_numbers()).then_some(Real(share)),
            resized_samples: self.resized,
            unmasked: self.is_masked.then(judged),
            matched: matches!(scoring, Scoring::Selection { is_real: true, .. }).then(judged),
            ..all
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType;

    fn score(dtype: DType, reference: &[f64], other: &[f64], scoring: Scoring) -> Score {
        let tensor = |values: &[f64]| Tensor::collect(dtype, &[values.len()], values).unwrap();
        Score::of(&tensor(reference), &tensor(other), scoring).unwrap()
    }

    fn numbers(reference: &[f64], other: &[f64]) -> Metrics {
        score(DType::F32, reference, other, Scoring::NUMBERS).metrics(Scoring::NUMBERS)
    }

    #[test]
    fn two_metrics_pool_and_three_average() {
        let mut both = score(DType::F32, &[3.0, 4.0], &[3.0, 2.0], Scoring::NUMBERS);
        both.merge(&score(
            DType::F32,
            &[0.0, 0.0, 0.0, 5.0],
            &[1.0, 0.0, 0.0, 5.0],
            Scoring::NUMBERS,
        ));
        let Metrics {
            cosine,
            sqnr_db,
            mse,
            mpeir,
            tae,
            ..
        } = both.metrics(Scoring::NUMBERS);
        let expected = [
            42.0 / (50.0f64 * 39.0).sqrt(),
            10.0,
            (2.0 + 0.25) / 2.0,
            (2.0 + 0.2) / 2.0,
            1.5,
        ];
        for (found, expected) in [cosine, sqnr_db, mse, mpeir, tae].into_iter().zip(expected) {
            assert!(
                (found.0 - expected).abs() < 1e-5,
                "{} is not {expected}",
                found.0
            );
        }
    }

    #[test]
    fn merged_scores_equal_one_pass() {
        for seed in 0..50 {
            let (mut random, mut merged, mut pairs) =
                (fastrand::Rng::with_seed(seed), Score::default(), Vec::new());
            let unit = 10f32.powi(random.i32(-30..30));
            for _ in 0..random.usize(1..6) {
                let mut pair = |value: f32| {
                    (
                        f64::from(value * unit),
                        f64::from((value + 0.01 * random.f32()) * unit),
                    )
                };
                let sample = Vec::from_iter((0..seed * 100 + 1).map(|at| pair((at as f32).cos())));
                let (reference, other): (Vec<_>, Vec<_>) = sample.iter().copied().unzip();
                merged.merge(&score(DType::F32, &reference, &other, Scoring::NUMBERS));
                pairs.extend(sample);
            }
            let sum =
                |term: fn(f64, f64) -> f64| pairs.iter().map(|&(f, q)| term(f, q)).sum::<f64>();
            let (signal, noise) = (sum(|f, _| f * f), sum(|f, q| (f - q).powi(2)));
            let found = merged.metrics(Scoring::NUMBERS);
            assert!(
                (found.sqnr_db.0 - 10.0 * (signal / noise).log10()).abs() < 1e-4,
                "seed {seed}"
            );
            assert!(
                (found.cosine.0 - sum(|f, q| f * q) / signal.sqrt() / sum(|_, q| q * q).sqrt())
                    .abs()
                    < 1e-6,
                "seed {seed}"
            );
            assert!(
                (found.mse.0 * pairs.len() as f64 / noise - 1.0).abs() < 1e-5,
                "seed {seed}"
            );
        }
    }

    #[test]
    fn what_a_shorter_output_lacks_counts_as_error() {
        let metrics = numbers(&[3.0, 1.0], &[3.0]);
        assert_eq!((metrics.sqnr_db.0, metrics.resized_samples), (10.0, 1));
    }

    #[test]
    fn zeros_have_a_defined_cosine() {
        assert_eq!(
            (
                numbers(&[0.0], &[0.0]).cosine.0,
                numbers(&[0.0], &[0.0]).sqnr_db.0
            ),
            (1.0, f64::INFINITY)
        );
        assert_eq!(
            (
                numbers(&[1.0], &[0.0]).cosine.0,
                numbers(&[0.0], &[1.0]).sqnr_db.0
            ),
            (0.0, f64::NEG_INFINITY)
        );
    }

    #[test]
    fn overflow_is_counted_and_never_passes() {
        let metrics = numbers(&[1.0, 2.0, 3.0], &[1.0, f64::INFINITY, f64::NAN]);
        assert_eq!((metrics.non_finite_reference, metrics.non_finite), (0, 2));
        assert!(
            [
                metrics.cosine,
                metrics.sqnr_db,
                metrics.mse,
                metrics.mpeir,
                metrics.tae
            ]
            .iter()
            .all(|value| value.0.is_nan())
        );
    }

    #[test]
    fn a_masked_tensor_is_also_scored_without_its_mask() {
        for mask in [f64::NEG_INFINITY, f32::MIN.into()] {
            let metrics = numbers(&[3.0, 4.0, mask], &[3.0, 3.5, mask]);
            assert_eq!(
                (metrics.judged().sqnr_db.0, metrics.judged().non_finite),
                (20.0, 0)
            );
            assert!(metrics.sqnr_db.0.is_nan() || metrics.sqnr_db.0 > 700.0);
        }
    }

    #[test]
    fn integers_agree_by_position_and_selections_in_any_order() {
        let agreement = |scoring| {
            score(
                DType::I64,
                &[1.0, 2.0, 3.0, 4.0],
                &[1.0, 3.0, 2.0, 9.0],
                scoring,
            )
            .metrics(scoring)
            .agreement
        };
        assert_eq!(agreement(Scoring::Positions), Some(Real(0.25)));
        let entries = Entries {
            axis: 0,
            is_batched: false,
        };
        assert_eq!(
            agreement(Scoring::Selection {
                entries,
                is_real: false
            }),
            Some(Real(0.75))
        );
    }
}
