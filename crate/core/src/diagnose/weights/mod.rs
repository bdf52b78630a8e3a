//! Weights that are no rounding of the float ones: moved on purpose, of another checkpoint, or changed by the conversion.

mod explain;

pub use explain::are_rearranged;

use super::investigation::{Fault, Investigation};
use super::messages;
use super::repairs::{Edit, Repair};
use crate::compare::{Loss, decibels};
use crate::error::Result;
use crate::exec::constant_operand;
use crate::graph::{Role, ValueId};
use crate::report::view::in_decibels;
use crate::report::{Cause, Difference, Finding, Grade, QuantizerKind, Real};
use crate::simulate::{Variant, perturbations};
use crate::spec::StoredWeight;
use crate::spec::{FakeQuant, Target};
use std::collections::HashMap;

/// The most harmful weights are always examined, and no more than so many are explained and tested.
const LEADERS: usize = 8;
/// Weights that lose no more than so many times what nearest rounding does have kept the output.
const KEPT: f64 = 4.0;
/// And so have any that leave the output this good.
const KEPT_DB: f64 = 30.0;

pub enum Weights {
    /// But for any mismatches, which are now among the faults.
    Same {
        are_trained: bool,
    },
    OfAnotherCheckpoint(Box<Finding>),
}

/// One or more stored tensors that differ in one way. The worst is first.
struct Suspect {
    members: Vec<usize>,
    difference: Difference,
    evidence: String,
    is_bias: bool,
    /// The result of the node that reads the first.
    value: ValueId,
}

impl Investigation<'_> {
    fn stored(&self, index: usize) -> Result<Option<StoredWeight>> {
        StoredWeight::of(self.graph, self.lifted, &self.quantizers[index])
    }

    fn moved_among(&self, indices: impl Iterator<Item = usize>) -> Result<Vec<usize>> {
        let mut moved = Vec::new();
        for index in indices {
            let is_rounding = self
                .stored(index)?
                .map_or(Ok(true), |weight| weight.is_rounding())?;
            moved.extend((!is_rounding).then_some(index));
        }
        Ok(moved)
    }

    fn is_matrix(&self, index: usize) -> bool {
        let shape = self.quantizers[index]
            .first_target()
            .value(self.graph)
            .and_then(|value| self.graph.constant(value));
        shape.is_some_and(|weight| weight.shape().iter().filter(|&&size| size > 1).count() > 1)
    }

    fn weight_suspect(&self, index: usize) -> Result<Option<Suspect>> {
        let Some(weight) = self.stored(index)? else {
            return Ok(None);
        };
        let others = self
            .quantizers
            .iter()
            .filter(|other| other.kind == QuantizerKind::Weight)
            .filter_map(|other| match other.first_target() {
                Target::Operand(node, operand) => Some((
                    &*other.tensor,
                    constant_operand(self.graph, &self.graph.nodes[node], operand)?,
                )),
                _ => None,
            });
        let (difference, how) = explain::of_weight(&weight, others)?;
        let evidence = format!("\"{}\" {how}.", self.quantizers[index].tensor);
        Ok(Some(Suspect {
            members: vec![index],
            difference,
            evidence,
            is_bias: false,
            value: self.quantizers[index].value,
        }))
    }

    fn bias_suspect(&self, index: usize) -> Option<Suspect> {
        let bias = self
            .lifted
            .biases
            .iter()
            .find(|bias| bias.moved_with == Some(index))?;
        let (difference, how) = explain::of_bias(bias, &self.lifted.biases);
        Some(Suspect {
            members: vec![index],
            difference,
            evidence: format!("The bias \"{}\" {how}.", bias.tensor),
            is_bias: true,
            value: bias.result,
        })
    }

    fn restored(&self, suspect: &Suspect) -> Result<Vec<Edit>> {
        let edit = |&index: &usize| match &self.quantizers[index] {
            weight if suspect.is_bias && weight.kind == QuantizerKind::Weight => Ok(Edit {
                index,
                replacement: Some(FakeQuant {
                    bias_corrections: Vec::new(),
                    ..weight.clone()
                }),
            }),
            _ => self.edit(Repair::Requantize, index),
        };
        suspect.members.iter().map(edit).collect()
    }

    /// A Gemm's alpha and beta are compared as part of its weight and bias, but they are attributes.
    fn with_factors_blamed(&self, suspect: &Suspect, finding: Finding) -> Finding {
        let [float, quantized] = &self.sides;
        let factor = |role: Role| match role {
            Role::Linear(linear) => Some(if suspect.is_bias {
                linear.bias_factor
            } else {
                linear.weight_factor
            }),
            _ => None,
        };
        let factors = || {
            let op = float.signals[float.signal_of[suspect.value]?].producer?;
            factor(float.node(op).role).zip(factor(
                quantized
                    .node(self.comparison.alignment().partners[op]?)
                    .role,
            ))
        };
        let Some((ours, theirs)) = factors().filter(|(ours, theirs)| ours != theirs) else {
            return finding;
        };
        let name = if suspect.is_bias { "beta" } else { "alpha" };
        let evidence = format!("It has {name}={theirs}, where the float layer has {name}={ours}.");
        let blamed = messages::finding(Cause::GraphMismatch, evidence, messages::CONVERT_AGAIN);
        Finding {
            difference: Some(Difference::Attribute),
            also: finding.also,
            quantizers: finding.quantizers,
            ..blamed
        }
    }

    /// All weights and biases, of which these are rounded afresh.
    fn weights_with(&self, afresh: &[usize]) -> Result<Variant> {
        let edits = afresh
            .iter()
            .map(|&index| self.edit(Repair::Requantize, index));
        let edits = HashMap::<usize, _>::from_iter(
            edits
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .map(|edit| (edit.index, edit.replacement)),
        );
        let stored = self
            .quantizers
            .iter()
            .enumerate()
            .filter(|(_, fake_quant)| fake_quant.kind != QuantizerKind::Activation);
        Ok(perturbations(stored.filter_map(|(index, fake_quant)| {
            edits.get(&index).map_or(Some(fake_quant), Option::as_ref)
        }))
        .into())
    }
}

/// Suspects that differ in the same known way are one fault of the converter.
fn grouped(suspects: Vec<Suspect>) -> Vec<Suspect> {
    let mut groups: Vec<Suspect> = Vec::new();
    for suspect in suspects {
        let is_same = |group: &&mut Suspect| {
            (group.difference, group.is_bias) == (suspect.difference, suspect.is_bias)
                && suspect.difference != Difference::Values
        };
        match groups.iter_mut().find(is_same) {
            Some(group) => group.members.extend(suspect.members),
            None => groups.push(suspect),
        }
    }
    groups
}

/// Labels tell trained weights from wrong ones, however few have moved: wrong ones lose at the task.
fn judged_by_labels(
    investigation: &Investigation,
    suspects: &mut Vec<Suspect>,
    [moved, all]: [usize; 2],
) -> Option<Weights> {
    let is_unexplained = |suspect: &Suspect| suspect.difference == Difference::Values;
    let score = investigation.report.task.as_ref()?.main_score()?;
    if !score.is_absolute() || moved == 0 || !suspects.iter().any(is_unexplained) {
        return None;
    }
    let [low, high] = score.change_interval?;
    let is_better = if score.metric.is_lower_better() {
        high.0 < 0.0
    } else {
        low.0 > 0.0
    };
    if is_better && decibels(investigation.actual.worst) < KEPT_DB {
        let [before, after] =
            [score.float, score.quantized].map(|value| score.metric.format(value));
        let evidence = format!(
            "{moved} of its {all} weights are no rounding of the float ones, and it beats the float model: {} goes from {before} to {after}. It has been trained further.",
            score.label()
        );
        let finding = messages::finding(
            Cause::DifferentCheckpoint,
            evidence,
            messages::GIVE_THE_SOURCE,
        );
        return Some(Weights::OfAnotherCheckpoint(Box::new(Finding {
            sqnr_db: Real(decibels(investigation.actual.worst)),
            ..finding
        })));
    }
    (investigation.grade() == Grade::Sound).then(|| {
        suspects.retain(|suspect| !is_unexplained(suspect));
        Weights::Same { are_trained: true }
    })
}

/// Most weights have moved. `suspects` are the worst of them, and those that stay are the ones to test.
async fn examine_as_a_whole(
    investigation: &Investigation<'_>,
    moved: &[usize],
    suspects: &mut Vec<Suspect>,
    matrices: [usize; 2],
) -> Result<Weights> {
    let is_explained = |suspect: &Suspect| suspect.difference != Difference::Values;
    if suspects
        .iter()
        .filter(|suspect| !suspect.is_bias)
        .all(is_explained)
    {
        suspects[0].members.extend(moved.iter().skip(LEADERS));
        return Ok(Weights::Same { are_trained: false });
    }
    let explained = Vec::from_iter(
        suspects
            .iter()
            .filter(|suspect| is_explained(suspect))
            .map(|suspect| suspect.members[0]),
    );
    let with_the_worst = [&explained[..], &moved[..usize::from(moved.len() > 3)]].concat();
    let variants =
        [&explained, &with_the_worst, moved].map(|afresh| investigation.weights_with(afresh));
    let losses = investigation
        .run(
            "Checking the weights",
            variants.into_iter().collect::<Result<_>>()?,
        )
        .await?;
    let &[Some(stored), Some(but_the_worst), Some(nearest)] = &losses[..] else {
        return Ok(Weights::Same { are_trained: false });
    };
    let keeps_output =
        |loss: Loss| loss.worst <= KEPT * nearest.worst || decibels(loss.worst) >= KEPT_DB;
    if keeps_output(stored) || keeps_output(but_the_worst) {
        suspects.retain(|suspect| {
            is_explained(suspect) || !keeps_output(stored) && suspect.members[0] == moved[0]
        });
        return Ok(Weights::Same { are_trained: true });
    }
    let [stored_db, nearest_db] = [stored, nearest].map(|loss| decibels(loss.worst));
    let evidence = format!(
        "{} of its {} weights are no rounding of the float ones. They leave the output at {}, where rounding the float weights leaves it at {}.",
        matrices[0],
        matrices[1],
        in_decibels(stored_db),
        in_decibels(nearest_db)
    );
    let finding = messages::finding(
        Cause::DifferentCheckpoint,
        evidence,
        messages::GIVE_THE_SOURCE,
    );
    Ok(Weights::OfAnotherCheckpoint(Box::new(Finding {
        sqnr_db: Real(stored_db),
        ..finding
    })))
}

async fn prove(investigation: &mut Investigation<'_>, suspects: Vec<Suspect>) -> Result<()> {
    let sound = investigation.sound_loss(&|index| {
        suspects
            .iter()
            .any(|suspect| suspect.members.contains(&index))
    });
    let may_matter = |suspect: &Suspect| {
        let loss = suspect.members.iter().fold(Loss::default(), |sum, &index| {
            sum + investigation.ranked[index].at_most()
        });
        investigation.matters(Cause::WeightMismatch, loss, sound) || investigation.has_gap()
    };
    let suspects = Vec::from_iter(suspects.into_iter().filter(may_matter));
    let repairs = suspects
        .iter()
        .map(|suspect| investigation.restored(suspect))
        .collect::<Result<Vec<_>>>()?;
    let pair = |(suspect, repair): (&Suspect, &Vec<Edit>)| {
        [
            investigation.switched_on(suspect.members.iter().copied()),
            perturbations(repair.iter().flat_map(|edit| &edit.replacement)).into(),
        ]
    };
    let experiments = investigation
        .experiments(
            "Checking the weights",
            suspects.iter().zip(&repairs).map(pair).collect(),
        )
        .await?;
    // Channels that one layer permutes and the next reads in that order are no fault.
    let together = investigation.apart[0].map_or(f64::INFINITY, |loss| loss.worst);
    for ((suspect, repair), experiment) in suspects.into_iter().zip(repairs).zip(experiments) {
        let is_proven =
            |&experiment: &_| investigation.proves(Cause::WeightMismatch, experiment, sound);
        let loss = experiment
            .filter(is_proven)
            .map(|experiment| experiment.as_it_is)
            .filter(|loss| loss.worst.min(1.0) <= KEPT * together);
        if !investigation.keeps_suspicion(Cause::WeightMismatch, experiment, sound) {
            continue;
        }
        let advice = match suspect.is_bias {
            true => "Convert the bias again from the float model.",
            false if suspect.difference == Difference::Values => {
                "Convert it again from the float model. If it was trained, give labels to judge it by."
            }
            false => {
                "Convert it again from the float model, with scales that fit its output channels."
            }
        };
        let finding = Finding {
            difference: Some(suspect.difference),
            also: suspect.members[1..]
                .iter()
                .map(|&index| investigation.quantizers[index].tensor.clone())
                .collect(),
            quantizers: suspect.members.clone(),
            ..messages::finding(Cause::WeightMismatch, suspect.evidence.clone(), advice)
        };
        let finding = investigation.placed(
            suspect.value,
            investigation.with_factors_blamed(&suspect, finding),
        );
        investigation.add(
            Fault {
                finding,
                layers: Vec::new(),
                repair,
            },
            loss,
        );
    }
    Ok(())
}

pub async fn examine(investigation: &mut Investigation<'_>) -> Result<Weights> {
    let mut stored = Vec::from_iter(
        (0..investigation.quantizers.len())
            .filter(|&index| investigation.quantizers[index].kind != QuantizerKind::Activation),
    );
    let merit = |index: usize| {
        investigation.ranked[index]
            .worst()
            .max(investigation.ranked[index].at_most().worst.min(1.0) / 100.0)
    };
    tiny_sort::stable::sort_by(&mut stored, |&a, &b| merit(b).total_cmp(&merit(a)));
    let (leaders, others) = stored.split_at(LEADERS.min(stored.len()));
    let mut moved = investigation.moved_among(leaders.iter().copied())?;
    let is_ruinous = |index: &usize| {
        investigation.matters(
            Cause::WeightMismatch,
            investigation.ranked[*index].at_most(),
            investigation.actual,
        )
    };
    let has_moved_leaders = !moved.is_empty();
    moved.extend(
        investigation.moved_among(
            others
                .iter()
                .copied()
                .filter(|index| has_moved_leaders || is_ruinous(index)),
        )?,
    );
    investigation.moved.extend(&moved);

    let mut suspects = Vec::new();
    for &index in moved.iter().take(LEADERS) {
        suspects.extend(investigation.weight_suspect(index)?);
    }
    suspects.extend(
        leaders
            .iter()
            .filter(|index| !moved.contains(index))
            .filter_map(|&index| investigation.bias_suspect(index)),
    );
    let all = investigation
        .report
        .weights
        .iter()
        .filter(|weight| weight.shape.iter().filter(|&&size| size > 1).count() > 1)
        .count();
    let matrices = moved
        .iter()
        .filter(|&&index| investigation.is_matrix(index))
        .count();
    let weights = match judged_by_labels(investigation, &mut suspects, [matrices, all]) {
        Some(weights) => weights,
        None if matrices > 1 && 2 * matrices > all => {
            examine_as_a_whole(investigation, &moved, &mut suspects, [matrices, all]).await?
        }
        None => Weights::Same { are_trained: false },
    };
    if matches!(weights, Weights::Same { .. }) {
        prove(investigation, grouped(suspects)).await?;
    }
    Ok(weights)
}
