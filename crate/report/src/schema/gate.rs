//! The one figure that an output is judged by, and what a gate says of it.

use super::task::Requirement;
use super::{Metrics, Output, Part, Real, Report};
use crate::choice::Choice;
use crate::error::Result;
use crate::number::short;

impl Metrics {
    /// The metrics that are shown and judged: without masked values, and of a selection's matched entries.
    pub fn judged(&self) -> &Metrics {
        self.unmasked
            .as_deref()
            .or(self.matched.as_deref())
            .unwrap_or(self)
    }

    /// Integers have their agreement alone.
    pub fn is_discrete(&self) -> bool {
        self.agreement.is_some() && self.matched.is_none()
    }

    /// The share of decisions that change grows with the noise's amplitude, so 1% of them counts as 40 dB, and 10% as 20.
    pub(crate) fn agreement_db(&self) -> Option<Real> {
        self.agreement
            .map(|share| Real(0.0 - 20.0 * (1.0 - share.0).log10()))
    }

    /// The lower of its SQNR and its agreement, in dB.
    pub fn gate_db(&self) -> Real {
        let judged = self.judged();
        let is_broken = judged.non_finite > 0 && judged.sqnr_db.0 > f64::NEG_INFINITY;
        let sqnr = (!self.is_discrete()).then_some(if is_broken {
            Real(f64::NAN)
        } else {
            judged.sqnr_db
        });
        sqnr.into_iter()
            .chain(self.agreement_db())
            .min_by(lower)
            .unwrap_or(Real(f64::NAN))
    }
}

fn lower(a: &Real, b: &Real) -> std::cmp::Ordering {
    a.nan_lowest().total_cmp(&b.nan_lowest())
}

impl Output {
    pub fn new(tensor: &str, total: Metrics, parts: Vec<Part>, stand_ins: Vec<Output>) -> Output {
        let judged = [(total.gate_db(), tensor)]
            .into_iter()
            .chain(
                parts
                    .iter()
                    .map(|part| (part.total.gate_db(), &*part.tensor)),
            )
            .chain(
                stand_ins
                    .iter()
                    .map(|other| (other.worst_sqnr_db, &*other.worst_tensor)),
            );
        let (worst_sqnr_db, worst) = judged
            .min_by(|a, b| lower(&a.0, &b.0))
            .unwrap_or((Real(f64::NAN), tensor));
        Output {
            tensor: tensor.into(),
            worst_tensor: worst.into(),
            worst_sqnr_db,
            total,
            parts,
            stand_ins,
            ..Output::default()
        }
    }

    /// Logits are judged by this SQNR where it is the lowest.
    pub fn with_centred(self, centred_sqnr_db: Option<Real>) -> Output {
        let is_lower = |centred: &Real| centred.0 < self.worst_sqnr_db.0;
        match centred_sqnr_db.filter(is_lower) {
            Some(worst_sqnr_db) => Output {
                centred_sqnr_db,
                worst_sqnr_db,
                worst_tensor: self.tensor.clone(),
                ..self
            },
            None => Output {
                centred_sqnr_db,
                ..self
            },
        }
    }

    pub fn is_judged_centred(&self) -> bool {
        self.centred_sqnr_db.is_some_and(|centred| {
            centred == self.worst_sqnr_db && centred.0 < self.total.gate_db().0
        })
    }

    /// The worst SQNR in the sense that harm has, with no mean removed.
    pub(crate) fn uncentred_db(&self) -> Real {
        if self.is_judged_centred() {
            self.total.gate_db()
        } else {
            self.worst_sqnr_db
        }
    }

    /// The metrics of the tensor that has `worst_sqnr_db`, unless that is the output as a whole.
    pub fn worst_piece(&self) -> Option<&Metrics> {
        let parts = [self]
            .into_iter()
            .chain(&self.stand_ins)
            .flat_map(|output| &output.parts);
        let stand_ins = self
            .stand_ins
            .iter()
            .map(|stand_in| (&stand_in.tensor, &stand_in.total));
        let mut pieces = stand_ins.chain(parts.map(|part| (&part.tensor, &part.total)));
        pieces
            .find(|(tensor, _)| **tensor == self.worst_tensor)
            .map(|(_, metrics)| metrics)
    }

    /// How it misses a gate, if it does. One that is unscored or not finite always does.
    fn miss(&self, gate_db: f64) -> Option<String> {
        let is_under = |sqnr: &Real| sqnr.nan_lowest() < gate_db;
        let (sqnr, place) = match self.device_worst_sqnr_db.filter(is_under) {
            _ if is_under(&self.worst_sqnr_db) && self.worst_tensor == self.tensor => {
                let place = if self.is_judged_centred() {
                    " with each row's mean removed"
                } else {
                    ""
                };
                (self.worst_sqnr_db, place.into())
            }
            _ if is_under(&self.worst_sqnr_db) => {
                (self.worst_sqnr_db, format!(" in \"{}\"", self.worst_tensor))
            }
            on_device => (on_device?, " on the device".into()),
        };
        let worst = self.worst_piece().unwrap_or(&self.total);
        Some(
            match worst
                .agreement
                .filter(|_| worst.agreement_db() == Some(sqnr))
            {
                _ if sqnr.0.is_nan() || self.total.judged().non_finite > 0 => {
                    format!("is unscored or not finite{place}")
                }
                Some(share) => format!(
                    "agrees in {:.1}% of its entries{place}, which counts as {} dB",
                    100.0 * share.0,
                    short(sqnr.0)
                ),
                None => format!("has {} dB{place}", short(sqnr.0)),
            },
        )
    }
}

impl Report {
    /// A sentence for each output that misses an SQNR gate.
    pub fn gate_misses(&self, gate_db: f64) -> Vec<String> {
        let sentence = |output: &Output| {
            Some(format!(
                "output \"{}\" {}, and {gate_db} dB is required",
                output.tensor,
                output.miss(gate_db)?
            ))
        };
        self.judged_outputs().filter_map(sentence).collect()
    }

    /// A sentence if the quantized model or the device misses this score. It is an error if the task has none such.
    pub fn requirement_miss(
        &self,
        Requirement { metric, value }: Requirement,
    ) -> Result<Option<String>> {
        let score = self.task.as_ref().and_then(|task| task.score(metric)).ok_or_else(|| {
            let scores = self.task.iter().flat_map(|task| &task.scores);
            let known = Vec::from_iter(scores.map(|score| score.metric.key())).join(", ");
            invalid!("{}: with this data its task has no {}, but only [{known}]. Give labels, or another metric.", self.float_model, metric.key())
        })?;
        let sides = [
            (Some(score.quantized), ""),
            (score.device, " on the device"),
        ];
        let bound = if metric.is_lower_better() {
            "at most"
        } else {
            "at least"
        };
        Ok(sides.into_iter().find_map(|(found, place)| {
            let found = found.filter(|&found| !metric.reaches(found, value))?;
            Some(format!(
                "{} is {}{place}, and {bound} {} is required",
                metric.key(),
                metric.format(found),
                metric.format(Real(value))
            ))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selection_is_judged_by_the_worse_of_its_two_scores() {
        let selection = |share: f64| Metrics {
            agreement: Some(Real(share)),
            matched: Some(Box::new(Metrics::of_sqnr(Real(30.0)))),
            ..Metrics::default()
        };
        assert_eq!(
            [1.0, 0.0].map(|share| selection(share).gate_db().0),
            [30.0, 0.0]
        );
        assert!((selection(0.9).gate_db().0 - 20.0).abs() < 1e-9);
    }
}
