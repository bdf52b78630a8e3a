//! A suspect becomes a finding if it does real harm, and if repairing just that takes most of the harm away.

use super::harm::{Ranked, trial_cost};
use super::messages;
use super::suspects::{Examiner, Suspect};
use crate::compare::decibels;
use crate::engine::{SampleSet, Scheduler};
use crate::error::Result;
use crate::graph::{Graph, Role};
use crate::report::{Cause, Finding, Layer, Real, Report};
use crate::simulate::{Perturbation, perturbations};
use crate::spec::LiftedSpec;
use std::cmp::Ordering;

/// Harm under the first always matters. Under the others it must be that many times the harm of all sound quantizers.
const THRESHOLDS_DB: [(f64, f64); 3] = [(20.0, 0.0), (30.0, 0.25), (45.0, 10.0)];
/// What an estimate may be off by.
const DOUBT: f64 = 2.0;
const MIN_GAIN_DB: f64 = 8.0;
/// Inferences on each sample.
const BUDGET: f64 = 4.0;

fn matters(loss: f64, sound: f64) -> bool {
    THRESHOLDS_DB
        .iter()
        .any(|&(under, times)| decibels(loss) < under && loss >= times * sound)
}

/// One for each operator that the backend gets wrong.
pub fn of_device(report: &Report) -> Vec<Finding> {
    let mut findings: Vec<(&Layer, Finding)> = Vec::new();
    for layer in report.layers.iter().filter(|layer| layer.backend_fault) {
        match findings
            .iter_mut()
            .find(|(first, _)| first.operators() == layer.operators())
        {
            Some((_, finding)) => finding.also.push(layer.tensor.clone()),
            None => {
                let sqnr_db = layer
                    .device_own
                    .as_ref()
                    .map_or(Real(f64::NAN), |scores| scores.judged().sqnr_db);
                let source = layer
                    .fused
                    .first()
                    .map_or(&layer.tensor, |first| &first.tensor);
                findings.push((
                    layer,
                    messages::finding(
                        Cause::DeviceMismatch,
                        [source, &layer.tensor],
                        messages::device(layer),
                        sqnr_db,
                    ),
                ));
            }
        }
    }
    findings.into_iter().map(|(_, finding)| finding).collect()
}

/// Whether a later suspect is only the first one's fault again, if that reaches it.
fn explains(first: Cause, later: Cause) -> bool {
    use Cause::*;
    let is_wide = |cause: Cause| {
        matches!(
            cause,
            ActivationOutlier | ConcatRange | UnusedRange | MaskConstant
        )
    };
    match first {
        InputRange => {
            matches!(
                later,
                Clipping | UnusedRange | ActivationOutlier | ConcatRange | Fp16Overflow
            )
        }
        WeightRange => later == ActivationOutlier,
        BiasOverflow | DeviceMismatch => false,
        _ => first == later || is_wide(first) && is_wide(later) && later != MaskConstant,
    }
}

/// The values that a fault at this one shows in. Most end at the next weights, which mix the channels.
fn reach(graph: &Graph, source: &Suspect) -> Vec<bool> {
    let passes_weights = matches!(source.cause, Cause::InputRange | Cause::Fp16Overflow);
    let mut reached = vec![false; graph.values.len()];
    reached[source.value] = true;
    for node in graph
        .nodes
        .iter()
        .filter(|node| node.role != Role::Shape && (passes_weights || !node.role.is_linear()))
    {
        if node.reads().any(|value| reached[value]) {
            node.writes().for_each(|value| reached[value] = true);
        }
    }
    reached
}

/// Each fault's suspects, from its source on.
fn group(graph: &Graph, mut suspects: Vec<Suspect>) -> Vec<Vec<Suspect>> {
    let mut faults = Vec::new();
    while !suspects.is_empty() {
        let source = suspects.remove(0);
        let reached = reach(graph, &source);
        // One mask serves every layer.
        let is_reached = |later: &Suspect| {
            reached[later.value] || [source.cause, later.cause] == [Cause::MaskConstant; 2]
        };
        let later = Vec::from_iter(suspects.extract_if(.., |later| {
            explains(source.cause, later.cause) && is_reached(later)
        }));
        faults.push([source].into_iter().chain(later).collect());
    }
    faults
}

/// From the mildest to the worst.
fn by_loss(ranked: &[Ranked], a: &Suspect, b: &Suspect) -> Ordering {
    ranked[a.fake_quant]
        .worst()
        .total_cmp(&ranked[b.fake_quant].worst())
}

fn worst_member(ranked: &[Ranked], fault: &[Suspect]) -> usize {
    (0..fault.len())
        .rev()
        .max_by(|&a, &b| by_loss(ranked, &fault[a], &fault[b]))
        .unwrap_or(0)
}

/// The faults that may matter, with the worst first, and the loss of all sound quantizers.
fn suspected_faults(
    graph: &Graph,
    lifted: &LiftedSpec,
    ranked: &[Ranked],
) -> (Vec<Vec<Suspect>>, f64) {
    let at_most = |quantizer: &Ranked| match () {
        _ if quantizer.is_exact => quantizer.worst(),
        _ if quantizer.collapses() => 1.0,
        _ => DOUBT * quantizer.worst(),
    };
    let examiner = Examiner::new(graph, lifted);
    let harmful =
        (0..ranked.len()).filter(|&fake_quant| matters(at_most(&ranked[fake_quant]), 0.0));
    let mut suspects = Vec::from_iter(
        harmful.filter_map(|fake_quant| examiner.examine(fake_quant, &ranked[fake_quant].observed)),
    );
    let mut losses = Vec::from_iter(ranked.iter().map(Ranked::worst));
    suspects
        .iter()
        .for_each(|suspect| losses[suspect.fake_quant] = 0.0);
    // A quantizer that ruins the output is not sound, even if its cause is unknown.
    let sound = losses
        .iter()
        .filter(|&&loss| decibels(loss) >= THRESHOLDS_DB[0].0)
        .sum();
    suspects.retain(|suspect| matters(at_most(&ranked[suspect.fake_quant]), sound));
    tiny_sort::stable::sort_by_key(&mut suspects, |suspect| {
        graph.values[suspect.value].producer
    });
    let mut faults = group(graph, suspects);
    tiny_sort::stable::sort_by(&mut faults, |a, b| {
        by_loss(
            ranked,
            &b[worst_member(ranked, b)],
            &a[worst_member(ranked, a)],
        )
    });
    (faults, sound)
}

/// One member of a fault, and the places among the variants of the runs that it needs.
struct Test {
    fault: usize,
    member: usize,
    as_it_is: Option<usize>,
    repaired: Option<usize>,
}

/// The sources first, and then the worst of each fault, in case that its source is cleared.
fn plan_tests(
    graph: &Graph,
    lifted: &LiftedSpec,
    ranked: &[Ranked],
    faults: &[Vec<Suspect>],
) -> (Vec<Test>, Vec<Vec<Perturbation>>) {
    let sources = (0..faults.len()).map(|fault| (fault, 0));
    let others = faults
        .iter()
        .map(|fault| worst_member(ranked, fault))
        .enumerate()
        .filter(|&(_, member)| member > 0);
    let (mut tests, mut variants, mut spent) = (Vec::new(), Vec::new(), 0.0);
    for (fault, member) in sources.chain(others) {
        let suspect = &faults[fault][member];
        let fake_quant = &lifted.spec.quantizers[suspect.fake_quant];
        let needed = [
            (!ranked[suspect.fake_quant].is_exact).then(|| perturbations([fake_quant])),
            Some(suspect.repaired.clone()).filter(|edits| !edits.is_empty()),
        ];
        if spent < BUDGET || needed == [None, None] {
            let [as_it_is, repaired] = needed.map(|edits| {
                variants.push(edits?);
                spent += trial_cost(graph, &lifted.spec.layers, fake_quant);
                Some(variants.len() - 1)
            });
            tests.push(Test {
                fault,
                member,
                as_it_is,
                repaired,
            });
        }
    }
    (tests, variants)
}

fn describe(
    graph: &Graph,
    lifted: &LiftedSpec,
    suspect: &Suspect,
    harm: String,
    worst: f64,
) -> Finding {
    let layer = lifted.spec.layers.name_of(graph, suspect.value);
    let is_last = graph.values[suspect.value].producer.is_none_or(|node| {
        lifted.spec.layers.list[lifted.spec.layers.of_node[node]]
            .nodes
            .last()
            == Some(&node)
    });
    let source = if is_last {
        layer
    } else {
        graph.name(suspect.value)
    };
    messages::finding(
        suspect.cause,
        [source, layer],
        format!("{} {harm}", suspect.evidence),
        Real(decibels(worst)),
    )
}

/// Quantizers that it runs get their exact loss in `ranked`. A finding's are numbered as in the spec.
pub async fn of_quantizers(
    scheduler: &Scheduler,
    sample_set: &SampleSet,
    ranked: &mut [Ranked],
) -> Result<Vec<Finding>> {
    let (lifted, graph) = (
        scheduler.engine.lifted()?,
        &scheduler.engine.comparison()?.float().graph,
    );
    let (faults, sound) = suspected_faults(graph, lifted, ranked);
    let (tests, variants) = plan_tests(graph, lifted, ranked, &faults);
    let measured = scheduler
        .try_out("Testing causes", sample_set, variants)
        .await?;
    let mut findings: Vec<Option<Finding>> = vec![None; faults.len()];
    for Test {
        fault,
        member,
        as_it_is,
        repaired,
    } in tests
    {
        let suspect = &faults[fault][member];
        if let Some(variant) = as_it_is {
            ranked[suspect.fake_quant].set_exact(measured[variant].clone());
        }
        let now = ranked[suspect.fake_quant].worst();
        let repaired = repaired.map(|variant| {
            measured[variant]
                .as_ref()
                .map_or(f64::NAN, |measured| decibels(measured.loss.worst))
        });
        let is_proven = matters(now, sound)
            && repaired.is_none_or(|repaired| repaired >= decibels(now) + MIN_GAIN_DB);
        if is_proven && findings[fault].is_none() {
            let later = faults[fault][member + 1..]
                .iter()
                .map(|later| later.fake_quant)
                .filter(|&fake_quant| matters(ranked[fake_quant].worst(), sound));
            let worst = later
                .clone()
                .filter(|&fake_quant| ranked[fake_quant].is_exact)
                .map(|fake_quant| ranked[fake_quant].worst())
                .fold(now, f64::max);
            let quantizers = faults[fault][member..]
                .iter()
                .map(|own| own.fake_quant)
                .collect();
            let also = later
                .map(|fake_quant| lifted.spec.quantizers[fake_quant].tensor.clone())
                .collect();
            findings[fault] = Some(Finding {
                also,
                quantizers,
                ..describe(
                    graph,
                    lifted,
                    suspect,
                    messages::harm(decibels(now), repaired),
                    worst,
                )
            });
        }
    }
    Ok(findings.into_iter().flatten().collect())
}
