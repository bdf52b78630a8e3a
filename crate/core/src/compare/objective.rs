//! The task's loss on one sample: exactly, and as random probes whose products with an error have that loss as their mean square.

use crate::error::Result;
use crate::logits::{Distribution, rows, with_axis_last};
use crate::tensor::{DType, Tensor};

/// Added to a probability, so that one which is rounded to zero has a finite loss.
const SMOOTHING: f32 = 1e-3;

/// What one output adds to the loss.
pub enum Term {
    /// KL divergence along an axis of logits.
    Logits {
        axis: usize,
        /// For each row. With none, all count.
        counted_rows: Option<Vec<bool>>,
        /// For each entry of the first two axes, where the second has the classes. With none, all count.
        counted_classes: Option<Vec<bool>>,
    },
    /// Squared errors, each with its weight.
    Squares(Vec<f32>),
    /// For each row of the batch, the cosine distance between the sums of the vectors that count.
    Pooled {
        width: usize,
        counted: Option<Vec<bool>>,
    },
}

pub struct Objective {
    /// Each with its place among the reference's tensors.
    pub terms: Vec<(usize, Term)>,
    /// The items, tokens, pixels or boxes that the loss is a mean over.
    pub count: f64,
}

fn counts(flags: &Option<Vec<bool>>, at: usize) -> bool {
    flags
        .as_ref()
        .is_none_or(|flags| flags.get(at) != Some(&false))
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// One sum for each row of the batch.
pub fn pooled(tensor: &Tensor, width: usize, counted: &Option<Vec<bool>>) -> Result<Vec<Vec<f64>>> {
    let (values, batch) = (tensor.to_vec::<f64>()?, tensor.shape()[0].max(1));
    let (mut sums, per_row) = (
        vec![vec![0.0; width]; batch],
        (values.len() / width / batch).max(1),
    );
    for (at, vector) in values
        .chunks(width)
        .enumerate()
        .filter(|(at, _)| counts(counted, *at))
    {
        sums[at / per_row % batch]
            .iter_mut()
            .zip(vector)
            .for_each(|(sum, value)| *sum += value);
    }
    Ok(sums)
}

impl Term {
    pub fn logits(axis: usize, counted_rows: Option<Vec<bool>>) -> Term {
        Term::Logits {
            axis,
            counted_rows,
            counted_classes: None,
        }
    }

    /// KL to second order, for an output that is past its softmax.
    pub fn probabilities(float: &Tensor) -> Result<Term> {
        Ok(Term::Squares(
            float
                .to_vec::<f32>()?
                .into_iter()
                .map(|p| 0.5 / (p.max(0.0) + SMOOTHING))
                .collect(),
        ))
    }

    /// With the classes last, and none that do not count.
    fn prepared(
        tensor: &Tensor,
        axis: usize,
        counted_classes: &Option<Vec<bool>>,
    ) -> Result<Tensor> {
        if counted_classes.is_none() {
            return with_axis_last(tensor, axis);
        }
        let (mut values, inner) = (
            tensor.to_vec::<f32>()?,
            tensor.shape().iter().skip(2).product::<usize>().max(1),
        );
        for (_, hidden) in values
            .chunks_mut(inner)
            .enumerate()
            .filter(|(at, _)| !counts(counted_classes, *at))
        {
            hidden.fill(f32::NEG_INFINITY);
        }
        with_axis_last(&Tensor::new(DType::F32, tensor.shape(), values)?, axis)
    }

    pub fn loss(&self, float: &Tensor, other: &Tensor) -> Result<f64> {
        if float.shape() != other.shape() {
            return Ok(f64::NAN);
        }
        Ok(match self {
            Term::Logits {
                axis,
                counted_rows,
                counted_classes,
            } => {
                let (float, other) = (
                    Term::prepared(float, *axis, counted_classes)?,
                    Term::prepared(other, *axis, counted_classes)?,
                );
                let pairs = rows(&float)?
                    .zip(rows(&other)?)
                    .enumerate()
                    .filter(|(row, (a, b))| counts(counted_rows, *row) && a != b);
                pairs
                    .map(|(_, (float, other))| {
                        Distribution::of(float).kl_to(&Distribution::of(other))
                    })
                    .sum()
            }
            Term::Squares(weights) => {
                let errors = float
                    .to_vec::<f64>()?
                    .into_iter()
                    .zip(other.to_vec::<f64>()?)
                    .map(|(a, b)| a - b);
                let weighted = errors.zip(weights).filter(|(_, weight)| **weight > 0.0);
                weighted
                    .map(|(error, &weight)| f64::from(weight) * error * error)
                    .sum()
            }
            Term::Pooled { width, counted } => {
                let distance = |(a, b): (Vec<f64>, Vec<f64>)| {
                    if a == b {
                        0.0
                    } else {
                        1.0 - dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()
                    }
                };
                pooled(float, *width, counted)?
                    .into_iter()
                    .zip(pooled(other, *width, counted)?)
                    .map(distance)
                    .sum()
            }
        })
    }

    pub fn probes(
        &self,
        float: &Tensor,
        count: usize,
        random: &mut fastrand::Rng,
    ) -> Result<Vec<Tensor>> {
        let mut signs = |length: usize, size: f32| {
            Vec::from_iter((0..length).map(|_| if random.bool() { size } else { -size }))
        };
        let (mut probes, mut shape, half) = (
            vec![Vec::new(); count],
            float.shape().to_vec(),
            0.5f32.sqrt(),
        );
        let mut last_axis = shape.len().saturating_sub(1);
        match self {
            Term::Logits {
                axis,
                counted_rows,
                counted_classes,
            } => {
                let float = Term::prepared(float, *axis, counted_classes)?;
                (shape, last_axis) = (float.shape().to_vec(), *axis);
                for (at, row) in rows(&float)?.enumerate() {
                    let distribution = counts(counted_rows, at).then(|| Distribution::of(row));
                    for probe in &mut probes {
                        let mut values =
                            signs(row.len(), if distribution.is_some() { half } else { 0.0 });
                        distribution
                            .iter()
                            .for_each(|distribution| distribution.colour(&mut values));
                        probe.extend(values);
                    }
                }
            }
            Term::Squares(weights) => {
                for probe in &mut probes {
                    probe.extend(
                        signs(weights.len(), 1.0)
                            .into_iter()
                            .zip(weights)
                            .map(|(sign, weight)| sign * weight.sqrt()),
                    );
                }
            }
            Term::Pooled { width, counted } => {
                let sums = pooled(float, *width, counted)?;
                let per_row = float.count() / width / sums.len();
                for (probe, (row, sum)) in (0..count)
                    .flat_map(|probe| sums.iter().enumerate().map(move |row| (probe, row)))
                {
                    // Only an error across the vector turns it.
                    let (drawn, energy) = (
                        Vec::from_iter(signs(*width, half).into_iter().map(f64::from)),
                        dot(sum, sum).max(f64::MIN_POSITIVE),
                    );
                    let along = dot(&drawn, sum) / energy;
                    let across = Vec::from_iter(
                        drawn
                            .iter()
                            .zip(sum)
                            .map(|(sign, value)| ((sign - along * value) / energy.sqrt()) as f32),
                    );
                    for at in row * per_row..(row + 1) * per_row {
                        probes[probe].extend(
                            across
                                .iter()
                                .map(|&value| if counts(counted, at) { value } else { 0.0 }),
                        );
                    }
                }
            }
        }
        probes
            .into_iter()
            .map(|values| with_axis_last(&Tensor::new(DType::F32, &shape, values)?, last_axis))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_estimate_each_loss_for_a_small_error() -> Result<()> {
        let mut random = fastrand::Rng::with_seed(1);
        let [values, errors] =
            [2.0, 0.01].map(|size| Vec::from_iter((0..24).map(|_| size * (random.f32() - 0.4))));
        let tensor = |values: Vec<f32>| Tensor::new(DType::F32, &[2, 3, 4], values);
        let (float, other) = (
            tensor(values.clone())?,
            tensor(values.iter().zip(&errors).map(|(a, b)| a + b).collect())?,
        );
        let some = Some(vec![true, false, true, true, true, false]);
        let terms = [
            Term::logits(2, some.clone()),
            Term::Logits {
                axis: 1,
                counted_rows: None,
                counted_classes: some.clone(),
            },
            Term::Squares((0..24u8).map(f32::from).collect()),
            Term::Pooled {
                width: 4,
                counted: some,
            },
        ];
        for term in terms {
            let probes = term.probes(&float, 4000, &mut random)?;
            let square = |probe: &Tensor| {
                Ok(f64::from(quantscope_kernels::dot(probe.values()?, &errors)).powi(2))
            };
            let mean = probes.iter().map(square).sum::<Result<f64>>()? / 4000.0;
            assert!((mean / term.loss(&float, &other)? - 1.0).abs() < 0.08);
        }
        Ok(())
    }
}
