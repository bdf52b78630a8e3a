//! What the page keeps of a report: its words and headline figures, and none of its long lists.

use super::shown::first_view;
use super::tables::unpaired;
use quantscope_report::names::Names;
use quantscope_report::preprocessing::TaskKind;
use quantscope_report::task::{Changed, Task, TaskMetric, TaskScore, TextTable};
use quantscope_report::tuning::Training;
use quantscope_report::view::{Against, Scale, percent};
use quantscope_report::{Cost, Finding, Fix, Quantization, Real, Report, Risk, Verdict};
use serde::Serialize;
use tsify::Tsify;

#[derive(Serialize, Tsify)]
pub struct Summary<'a> {
    float_model: &'a str,
    quantized_model: &'a str,
    verdict: Option<&'a Verdict>,
    dump: Option<&'a str>,
    /// The samples are the dump's own.
    has_dump_inputs: bool,
    samples: usize,
    random_inputs: bool,
    weights_unseen: bool,
    has_backend_fault: bool,
    data: &'a str,
    arithmetic: Option<&'a str>,
    signature: Option<&'a str>,
    data_warnings: Vec<String>,
    problems: &'a [String],
    comparisons: Vec<Against>,
    /// Of the worst part of the outputs.
    sqnr_db: Real,
    /// Of layers, quantizers, weights and unpaired tensors.
    counts: [usize; 4],
    task_scores: Option<&'a [TaskScore]>,
    task_kind: Option<TaskKind>,
    /// What a repair might aim at, for each of the task's scores.
    task_targets: Vec<f64>,
    headline: Option<Headline>,
    /// Which half of a speech model loses more.
    halves: Option<String>,
    /// The task's scores, and those of its classes.
    task_tables: Vec<TextTable>,
    changed: &'a [Changed],
    findings: Option<Vec<ShownFinding<'a>>>,
    /// If a diagnosis has found nothing.
    no_finding: Option<&'static str>,
    risks: Vec<ShownRisk<'a>>,
    /// The float model is not the one that the quantized model was made from.
    is_of_another_model: bool,
    quantization: Option<&'a Quantization>,
    /// What to try, if a model that was made here is poor.
    advice: Option<&'static str>,
    cost: Option<Cost>,
    fix: Option<&'a Fix>,
    device_sentences: Vec<String>,
    harm_sentences: Vec<String>,
    fix_sentences: Vec<String>,
    made_sentences: Vec<String>,
    training_sentences: Vec<String>,
    /// As SVG.
    loss_plot: Option<String>,
}

#[derive(Serialize, Tsify)]
struct ShownFinding<'a> {
    finding: &'a Finding,
    title: String,
    /// The names of its layer, or of the first and the last that it may be in.
    place: Vec<&'a str>,
    /// Of the loss, in words.
    share: Option<String>,
    sentences: Vec<String>,
}

#[derive(Serialize, Tsify)]
struct ShownRisk<'a> {
    risk: &'a Risk,
    sentence: String,
}

/// The score that the verdict goes by.
#[derive(Serialize, Tsify)]
struct Headline {
    label: String,
    /// With 95% confidence.
    interval: Option<String>,
    /// Unless the score is relative to the float model.
    float: Option<String>,
    quantized: String,
    device: Option<String>,
}

fn headline(task: &Task) -> Option<Headline> {
    let score @ &TaskScore {
        metric,
        float,
        quantized,
        device,
        ..
    } = task.main_score()?;
    let is_of_boxes = (task.kind, metric) == (TaskKind::Detection, TaskMetric::Agreement);
    Some(Headline {
        label: if is_of_boxes {
            "Boxes recovered".into()
        } else {
            score.label().into()
        },
        interval: score.interval_words(),
        float: score.is_absolute().then(|| metric.format(float)),
        quantized: metric.format(quantized),
        device: device.map(|score| metric.format(score)),
    })
}

/// About 1% worse than the float model, in two decimals.
fn usual_target(score: &TaskScore) -> f64 {
    let float = score.float.0.max(0.0);
    match score.metric.is_lower_better() {
        true => (100.0 * float + float.max(1.0)).ceil() / 100.0,
        false => (99.0 * float).floor() / 100.0,
    }
}

/// The one to look at first.
pub fn first_layer(report: &Report) -> Option<String> {
    let scale = Scale::new(report, first_view(report));
    let ranked = report
        .layers
        .iter()
        .map(|layer| (scale.read_layer(layer).rank, &layer.tensor));
    let worst = || {
        ranked
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, tensor)| tensor)
    };
    report
        .findings
        .iter()
        .flatten()
        .map(|finding| &finding.layer)
        .find(|layer| !layer.is_empty())
        .or_else(worst)
        .cloned()
}

impl<'a> Summary<'a> {
    pub fn of(report: &'a Report) -> Summary<'a> {
        let names = Names::new(report);
        let training = report
            .quantization
            .as_ref()
            .and_then(|made| made.training.as_ref());
        let shown = |finding: &'a Finding| ShownFinding {
            finding,
            title: finding.title(),
            place: finding.place(&names),
            share: finding.share.map(|share| percent(share.0)),
            sentences: finding.sentences(&names),
        };
        Summary {
            verdict: report.verdict.as_ref(),
            has_dump_inputs: report
                .device
                .as_ref()
                .is_some_and(|device| device.own_inputs),
            headline: report.task.as_ref().and_then(headline),
            task_kind: report.task.as_ref().map(|task| task.kind),
            task_targets: report
                .task
                .iter()
                .flat_map(|task| &task.scores)
                .map(usual_target)
                .collect(),
            halves: report
                .task
                .as_ref()
                .and_then(|task| Some(task.halves.as_ref()?.sentence())),
            changed: report.task.as_ref().map_or(&[], |task| &task.changed),
            float_model: &report.float_model,
            quantized_model: &report.quantized_model,
            dump: report.device.as_ref().map(|device| &*device.dump),
            samples: report.samples,
            random_inputs: report.random_inputs,
            weights_unseen: report.weights_unseen,
            has_backend_fault: report.layers.iter().any(|layer| layer.backend_fault),
            data: &report.data,
            arithmetic: report.arithmetic.as_deref(),
            signature: report.signature.as_deref(),
            data_warnings: report.data_warnings(),
            problems: &report.problems,
            comparisons: report.comparisons(),
            sqnr_db: report.quality(None).sqnr_db,
            counts: [
                report.layers.len(),
                report.harm.as_ref().map_or(0, Vec::len),
                report.weights.len(),
                unpaired(report).count(),
            ],
            task_scores: report.task.as_ref().map(|task| &task.scores[..]),
            task_tables: report.task.iter().flat_map(Task::tables).take(2).collect(),
            findings: report
                .findings
                .as_ref()
                .map(|all| all.iter().map(shown).collect()),
            no_finding: report.no_finding_sentence(),
            risks: report
                .risks
                .iter()
                .map(|risk| ShownRisk {
                    risk,
                    sentence: risk.sentence(&names),
                })
                .collect(),
            is_of_another_model: report
                .findings
                .iter()
                .flatten()
                .any(|finding| finding.cause.is_of_another_model()),
            quantization: report.quantization.as_ref(),
            training_sentences: training.map(Training::sentences).unwrap_or_default(),
            loss_plot: training.map(Training::plot),
            advice: report.advice(),
            cost: report
                .cost
                .or(report.quantization.as_ref().and_then(|made| made.cost)),
            fix: report.fix.as_ref(),
            device_sentences: report.device_sentences(),
            harm_sentences: report.harm_sentences(),
            fix_sentences: report.fix.iter().flat_map(Fix::sentences).collect(),
            made_sentences: report
                .quantization
                .iter()
                .flat_map(Quantization::sentences)
                .collect(),
        }
    }
}
