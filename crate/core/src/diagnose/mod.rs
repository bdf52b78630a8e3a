//! Ranks a model's quantizers by their harm, and names the faults among them.

mod findings;
mod harm;
mod messages;
mod ranking;
mod suspects;

pub(crate) use harm::{Ranked, rank};

use crate::compare::decibels;
use crate::engine::{SampleSet, Scheduler};
use crate::error::Result;
use crate::report::{HarmSummary, QuantizerKind, Real, Report, TaskLosses};
use crate::simulate::perturbations;
use ranking::{Ranking, layers_for_half};
use std::num::NonZeroUsize;

pub const DEFAULT_HARM_SAMPLES: NonZeroUsize = NonZeroUsize::new(16).expect("it is not zero");
/// Inferences on each sample that go to running the leaders exactly.
const EXACT_BUDGET: f64 = 6.0;
/// The loss counts as spread if it takes more layers than this to make half of it.
const FEW_LAYERS: usize = 3;

/// Adds harm and findings to the report of the same comparison. It works on no more than so many `samples`.
pub async fn diagnose(
    scheduler: &Scheduler,
    mut report: Report,
    samples: NonZeroUsize,
) -> Result<Report> {
    let comparison = scheduler.engine.comparison()?;
    let mut findings = findings::of_device(&report);
    if comparison.check_whole().is_err() {
        report.findings = Some(findings);
        return Ok(report.concluded());
    }
    let (lifted, graph) = (scheduler.engine.lifted()?, &comparison.float().graph);
    let sample_set = SampleSet::of_all(comparison.samples()).thinned(samples.into());
    let mut ranked = rank(
        scheduler,
        &sample_set,
        (graph, &lifted.spec.layers),
        &lifted.spec.quantizers,
        (EXACT_BUDGET, comparison.task_loss().is_some()),
    )
    .await?;
    let edits = |are_stored: bool| {
        let chosen = lifted
            .spec
            .quantizers
            .iter()
            .filter(|fake_quant| (fake_quant.kind != QuantizerKind::Activation) == are_stored);
        perturbations(chosen)
    };
    let shares = scheduler
        .try_out(
            "Running weights and activations apart",
            &sample_set,
            vec![edits(true), edits(false)],
        )
        .await?;
    findings.extend(findings::of_quantizers(scheduler, &sample_set, &mut ranked).await?);
    tiny_sort::stable::sort_by(&mut findings, |a, b| {
        a.sqnr_db.nan_lowest().total_cmp(&b.sqnr_db.nan_lowest())
    });

    let Ranking {
        harm,
        unranked,
        by_layer,
        numbers,
    } = Ranking::new(graph, lifted, &ranked);
    for quantizer in findings
        .iter_mut()
        .flat_map(|finding| &mut finding.quantizers)
    {
        *quantizer = numbers[*quantizer];
    }
    for layer in &mut report.layers {
        layer.harm_sqnr_db = by_layer
            .get(&*layer.tensor)
            .map(|&[noise, _]| Real(decibels(noise)));
    }
    let half_from_layers = layers_for_half(by_layer.into_values().map(|[_, harm]| harm).collect());
    let [weights_sqnr_db, activations_sqnr_db] = [0, 1].map(|index| {
        Real(
            shares[index]
                .as_ref()
                .map_or(f64::NAN, |share| decibels(share.loss.worst)),
        )
    });
    let [weights, activations] = [0, 1].map(|index| {
        Real(
            shares[index]
                .as_ref()
                .ok()
                .and_then(|share| share.loss.task)
                .unwrap_or(f64::NAN),
        )
    });
    let kind = comparison
        .task_loss()
        .filter(|_| harm.iter().any(|harm| harm.task_loss.is_some()));
    let (samples, spread) = (sample_set.samples, half_from_layers > FEW_LAYERS);
    report.harm_summary = Some(HarmSummary {
        samples,
        weights_sqnr_db,
        activations_sqnr_db,
        task_loss: kind.map(|kind| TaskLosses {
            kind,
            weights,
            activations,
        }),
        half_from_layers,
        spread,
        unranked,
    });
    (report.harm, report.findings) = (Some(harm), Some(findings));
    Ok(report.concluded())
}
