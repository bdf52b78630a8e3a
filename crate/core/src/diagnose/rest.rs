//! The loss that no fault explains: in a sensitive layer, spread over many, or beyond what the simulation shows.

use super::investigation::{Fault, Investigation, gain_db};
use super::messages;
use super::ranking::{FEW_LAYERS, layers_for_half};
use super::repairs::{Edit, Repair};
use crate::compare::{Loss, decibels};
use crate::error::Result;
use crate::report::preprocessing::TaskKind;
use crate::report::task::Task;
use crate::report::view::{in_decibels, percent};
use crate::report::{Cause, Finding, Grade, QuantizerKind, Real};
use crate::words::Count;
use std::collections::{BTreeMap, BTreeSet};

/// One layer stands out with this share of the harm, in a model that is no better than this, if more bits gain this much.
const DOMINANT_SHARE: f64 = 0.6;
const GOOD_DB: f64 = 30.0;
const DOMINANT_GAIN_DB: f64 = 4.0;
/// Under this, a result is bad whatever the task. Trained weights leave the float model on purpose, so the bar is lower for them.
const BAD_DB: f64 = 20.0;
const BAD_IF_TRAINED_DB: f64 = 15.0;
/// What the layers that do half of the harm must gain, of the 3 dB that they could.
const HALF_GAIN_DB: f64 = 2.0;
/// If more bits gain less than this, values span more than any integers hold.
const SPREAD_GAIN_DB: f64 = 6.0;
/// So many times the simulation's noise is unexplained in a poor model, and the second in any but an exact one.
const GAPS: [(f64, f64); 2] = [(4.0, GOOD_DB), (10.0, 60.0)];
/// A quantizer with less of its layer's harm is left as it is, and so is a kind of quantizer with less of the model's.
const MIN_SHARE: f64 = 0.1;

/// A layer's unexplained quantizers.
struct LayerHarm {
    quantizers: Vec<usize>,
    harm: f64,
}

impl Investigation<'_> {
    /// The worst first.
    fn layer_harms(&self) -> Vec<LayerHarm> {
        let (explained, mut layers) = (self.explained(), BTreeMap::<&str, Vec<usize>>::new());
        for index in (0..explained.len())
            .filter(|&index| !explained[index] && self.repeated[index].is_none())
        {
            layers
                .entry(
                    self.lifted
                        .spec
                        .layers
                        .name_of(self.graph, self.quantizers[index].value),
                )
                .or_default()
                .push(index);
        }
        let mut layers = Vec::from_iter(layers.into_values().map(|quantizers| LayerHarm {
            harm: self.harm_of(&quantizers),
            quantizers,
        }));
        tiny_sort::stable::sort_by(&mut layers, |a, b| b.harm.total_cmp(&a.harm));
        layers
    }

    fn harm_of(&self, indices: &[usize]) -> f64 {
        indices
            .iter()
            .map(|&index| self.ranked[index].harm().min(1e100))
            .sum()
    }

    fn edits(&self, repair: Repair, indices: &[usize]) -> Result<Vec<Edit>> {
        indices
            .iter()
            .map(|&index| self.edit(repair, index))
            .collect()
    }

    /// Like `weights in 8 bits and activations in float32`.
    fn widening_words(&self, repair: Repair, indices: &[usize]) -> String {
        let nouns = [
            (QuantizerKind::Weight, "weights"),
            (QuantizerKind::Bias, "biases"),
            (QuantizerKind::Activation, "activations"),
        ];
        let of_kind = nouns.iter().filter_map(|(kind, noun)| {
            let chosen = indices
                .iter()
                .map(|&index| &self.quantizers[index])
                .filter(|fake_quant| fake_quant.kind == *kind);
            let types = Vec::from_iter(BTreeSet::from_iter(
                chosen.map(|fake_quant| repair.leaves_in(fake_quant)),
            ));
            (!types.is_empty()).then(|| format!("{noun} in {}", types.join(" or ")))
        });
        Vec::from_iter(of_kind).join(" and ")
    }

    async fn sensitive_layers(
        &self,
        layers: &[LayerHarm],
        total: f64,
        before: Loss,
        min_gain_db: f64,
    ) -> Result<Option<Fault>> {
        let notable = |layer: &LayerHarm| {
            Vec::from_iter(
                layer
                    .quantizers
                    .iter()
                    .copied()
                    .filter(|&index| self.harm_of(&[index]) >= MIN_SHARE * layer.harm),
            )
        };
        let indices = Vec::from_iter(layers.iter().flat_map(notable));
        let repair = self.edits(Repair::Widen, &indices)?;
        let losses = self
            .run(
                "Trying more bits",
                vec![
                    self.switched_on(indices.iter().copied()),
                    self.model(&|_| true, &repair),
                ],
            )
            .await?;
        let (&[Some(alone), Some(after)], Some(&first)) = (&losses[..], indices.first()) else {
            return Ok(None);
        };
        let share = percent(layers.iter().map(|layer| layer.harm).sum::<f64>() / total);
        let (subject, owner) = match layers.len() {
            1 => ("This layer does".into(), "its"),
            count => (
                format!("With {} it does", Count(count - 1, "other layer")),
                "their",
            ),
        };
        let evidence = format!("{subject} {share} of the harm that no other finding explains.");
        let finding = Finding {
            also: layers[1..]
                .iter()
                .map(|layer| self.quantizers[layer.quantizers[0]].tensor.clone())
                .collect(),
            quantizers: indices.clone(),
            ..messages::alone(
                messages::finding(
                    Cause::SensitiveLayer,
                    evidence,
                    &format!(
                        "Keep {owner} {}.",
                        self.widening_words(Repair::Widen, &indices)
                    ),
                ),
                alone,
            )
        };
        let finding = self.placed(self.quantizers[first].value, finding);
        Ok((gain_db(before, after) >= min_gain_db).then_some(Fault {
            finding,
            layers: Vec::new(),
            repair,
        }))
    }

    async fn spread(&self, layers: &[LayerHarm], half: usize, loss: Loss) -> Result<Fault> {
        let all = Vec::from_iter(
            layers
                .iter()
                .flat_map(|layer| layer.quantizers.iter().copied()),
        );
        let of_kind = |kind: QuantizerKind| {
            Vec::from_iter(
                all.iter()
                    .copied()
                    .filter(|&index| self.quantizers[index].kind == kind),
            )
        };
        let kinds = QuantizerKind::ALL.map(of_kind).into_iter();
        let indices = Vec::from_iter(
            kinds
                .filter(|indices| self.harm_of(indices) >= MIN_SHARE * self.harm_of(&all))
                .flatten(),
        );
        let evidence = format!(
            "It takes {half} of the {} with quantizers to do half of the harm.",
            Count(layers.len(), "layer")
        );
        let widened = self
            .run(
                "Trying more bits",
                vec![self.model(&|_| true, &self.edits(Repair::Widen, &indices)?)],
            )
            .await?;
        let repair = if widened[0].is_some_and(|after| gain_db(loss, after) >= SPREAD_GAIN_DB) {
            Repair::Widen
        } else {
            Repair::Float
        };
        let advice = format!(
            "Keep the {}. A search may find that some of them will do.",
            self.widening_words(repair, &indices)
        );
        let finding = Finding {
            quantizers: all,
            sqnr_db: Real(decibels(loss.worst)),
            ..messages::finding(Cause::Spread, evidence, &advice)
        };
        Ok(Fault {
            finding,
            layers: Vec::new(),
            repair: self.edits(repair, &indices)?,
        })
    }

    fn unexplained(&self, simulated: Option<Loss>) -> Fault {
        let words = |loss: Loss| {
            if loss.worst.is_finite() {
                format!("has {} SQNR", in_decibels(decibels(loss.worst)))
            } else {
                "is not finite".into()
            }
        };
        let simulation = simulated.map_or("cannot be run".into(), words);
        let first_non_finite = self
            .report
            .layers
            .iter()
            .find(|layer| layer.total.judged().non_finite > 0)
            .map(|layer| (&*layer.tensor, "the first that is not finite"));
        let least_explained = self.least_explained.and_then(|layer| {
            Some((
                self.comparison.layer_names().nth(layer)?,
                "the one that differs most from its simulation",
            ))
        });
        let (tensor, which) = first_non_finite
            .or(least_explained)
            .map_or((String::new(), String::new()), |(tensor, which)| {
                (tensor.into(), format!(" This layer is {which}."))
            });
        let evidence = format!(
            "The output {}, and its simulation {simulation}.{which}",
            words(self.actual)
        );
        let advice = "None is known. Look at each layer's own error, and at the tensors that were not paired.";
        let finding = Finding {
            layer: tensor.clone(),
            tensor,
            sqnr_db: Real(decibels(self.actual.worst)),
            ..messages::finding(Cause::Unexplained, evidence, advice)
        };
        Fault {
            finding,
            layers: Vec::new(),
            repair: Vec::new(),
        }
    }

    /// Unlabelled vectors are only guessed to be classes or embeddings, so they must also have a poor SQNR to be bad.
    fn fails_a_known_task(&self) -> bool {
        let is_known = |task: &Task| {
            !matches!(
                task.kind,
                TaskKind::None | TaskKind::Classification | TaskKind::Embedding
            ) || task
                .main_score()
                .is_some_and(|score| score.is_absolute() || score.metric.is_custom())
        };
        self.grade() == Grade::Broken
            || self.grade() == Grade::Degraded && self.report.task.as_ref().is_some_and(is_known)
    }
}

/// `has_others` says that there are findings about the data or the device.
pub async fn examine(
    investigation: &mut Investigation<'_>,
    are_trained: bool,
    has_others: bool,
) -> Result<()> {
    let (actual, has_faults) = (investigation.actual, !investigation.faults.is_empty());
    let has_gap = |simulated: f64| {
        GAPS.iter().any(|&(times, under)| {
            actual.worst > times * simulated && decibels(actual.worst) < under
        })
    };
    let needs_a_finding = investigation.fails_a_known_task() && !has_faults && !has_others;
    if decibels(actual.gate) >= GOOD_DB
        && !needs_a_finding
        && !has_gap(investigation.explained_noise())
    {
        return Ok(());
    }
    let mut variants = vec![investigation.model(&|_| false, &[])];
    variants.extend(has_faults.then(|| investigation.model(&|_| true, &[])));
    let losses = investigation
        .run("Simulating the whole model", variants)
        .await?;
    // Where every layer agrees with its simulation, a gap in a fair model is only how the ties have fallen.
    let is_beyond_chance =
        investigation.least_explained.is_some() || decibels(actual.worst) < BAD_DB;
    if losses[0].is_none_or(|simulated| has_gap(simulated.worst) && is_beyond_chance) {
        let fault = investigation.unexplained(losses[0]);
        investigation.faults.push(fault);
        return Ok(());
    }
    let (Some(&Some(left)), layers) = (losses.last(), investigation.layer_harms()) else {
        return Ok(());
    };
    let is_poor = decibels(left.gate)
        < if are_trained || has_faults {
            BAD_IF_TRAINED_DB
        } else {
            BAD_DB
        };
    let is_bad = needs_a_finding || is_poor && investigation.grade() != Grade::Sound;
    let (total, half) = (
        layers.iter().map(|layer| layer.harm).sum::<f64>(),
        layers_for_half(layers.iter().map(|layer| layer.harm).collect()),
    );
    let stands_out = half == 1
        && layers.len() > FEW_LAYERS
        && layers[0].harm >= DOMINANT_SHARE * total
        && !are_trained
        && decibels(left.gate) < if has_faults { BAD_DB } else { GOOD_DB };
    let mut fault = None;
    if (1..=FEW_LAYERS).contains(&half) && (is_bad || stands_out) {
        let min_gain_db = if is_bad {
            HALF_GAIN_DB
        } else {
            DOMINANT_GAIN_DB
        };
        fault = investigation
            .sensitive_layers(&layers[..half], total, left, min_gain_db)
            .await?;
    }
    let fault = match fault {
        None if is_bad && half > 0 && left.worst.is_finite() => {
            Some(investigation.spread(&layers, half, left).await?)
        }
        None if is_bad => Some(investigation.unexplained(losses[0])),
        fault => fault,
    };
    investigation.faults.extend(fault);
    Ok(())
}
