use super::*;
use crate::task::Task;
use crate::{Layer, Metrics, Part};

fn output(sqnr_db: f64) -> Output {
    Output::new("y", Metrics::of_sqnr(Real(sqnr_db)), Vec::new(), Vec::new())
}

fn of_output(output: Output) -> Report {
    Report {
        outputs: vec![output],
        samples: 8,
        ..Report::default()
    }
}

/// `changed` of the answers differ. With labels, `right` has how many each model gets right.
fn classifier(items: usize, changed: usize, right: Option<[usize; 2]>, sqnr_db: f64) -> Report {
    let score = |metric, counts: [usize; 2]| {
        let [float, quantized] = counts.map(|count| Real(count as f64 / items as f64));
        TaskScore {
            metric,
            float,
            quantized,
            ..TaskScore::default()
        }
    };
    let accuracy = right.map(|right| score(TaskMetric::Top1, right));
    let agreement = score(TaskMetric::Agreement, [items, items - changed]);
    let task = Task {
        kind: TaskKind::Classification,
        outputs: vec!["y".into()],
        items,
        scores: accuracy.into_iter().chain([agreement]).collect(),
        coverage: Some([10, 10]),
        ..Task::default()
    };
    Report {
        task: Some(task),
        ..of_output(output(sqnr_db))
    }
}

fn grade(report: &Report) -> Grade {
    report.judge().expect("it has an output").grade
}

#[test]
fn answers_decide_when_there_are_enough_and_the_sqnr_otherwise() {
    use Grade::*;
    let cases = [
        // The margins are 0.3%, 0.8% and 1.3%.
        (10_000, 200, Some([7600, 7590]), 12.0, Sound),
        (10_000, 1500, Some([7600, 6900]), 35.0, Degraded),
        (10_000, 4000, Some([7600, 4000]), 35.0, Broken),
        (32, 0, Some([30, 30]), 35.0, Sound),
        (32, 0, Some([30, 30]), 25.0, Unknown),
        (32, 0, Some([30, 30]), 15.0, Unknown),
        (32, 0, None, 15.0, Degraded),
        (64, 1, Some([62, 61]), 21.0, Degraded),
        (64, 1, Some([62, 61]), 35.0, Unknown),
        (1, 1, None, 4.0, Broken),
        (1, 1, None, 40.0, Unknown),
        (1000, 20, None, 25.0, Sound),
        (1000, 20, None, 12.0, Degraded),
        // The float model is at chance, so the labels say nothing.
        (1000, 500, Some([100, 100]), 15.0, Broken),
    ];
    for case @ (items, changed, right, sqnr_db, expected) in cases {
        assert_eq!(
            grade(&classifier(items, changed, right, sqnr_db)),
            expected,
            "{case:?}"
        );
    }
}

#[test]
fn the_summary_has_the_task_first() {
    assert_eq!(
        classifier(64, 1, Some([62, 61]), 20.94)
            .judge()
            .unwrap()
            .summary,
        "Top-1 falls from 96.88% to 95.31% on 64 samples, and the output has 20.9 dB SQNR."
    );
}

#[test]
fn with_no_task_the_worst_part_of_any_output_decides() {
    let grades = [45.0, 29.0, 9.0].map(|sqnr| grade(&of_output(output(sqnr))));
    assert_eq!(grades, [Grade::Sound, Grade::Degraded, Grade::Broken]);
    let ruined = Part {
        tensor: "scores".into(),
        total: Metrics::of_sqnr(Real(0.0)),
    };
    let joined = Output::new("y", Metrics::of_sqnr(Real(45.0)), vec![ruined], Vec::new());
    assert_eq!(
        grade(&Report {
            outputs: vec![joined],
            ..classifier(1000, 0, None, 0.0)
        }),
        Grade::Broken
    );
    let mut report = classifier(1000, 0, Some([900, 900]), 40.0);
    report.outputs.push(Output {
        tensor: "boxes".into(),
        ..output(5.0)
    });
    assert_eq!(grade(&report), Grade::Broken);
}

#[test]
fn values_that_are_not_finite_are_blamed_on_the_side_that_has_them() {
    let with = |non_finite, non_finite_reference| {
        let metrics = Metrics {
            non_finite,
            non_finite_reference,
            ..Metrics::of_sqnr(Real(f64::NAN))
        };
        let outputs = vec![Output::new("y", metrics, Vec::new(), Vec::new())];
        grade(&Report {
            outputs,
            ..classifier(1000, 0, None, 0.0)
        })
    };
    assert_eq!(
        [with(1, 0), with(1, 1), with(0, 0)],
        [Grade::Broken, Grade::Unknown, Grade::Unknown]
    );
}

#[test]
fn nothing_is_sound_on_what_was_not_seen() {
    let sound = of_output(output(50.0));
    let faulty = Layer {
        backend_fault: true,
        ..Layer::default()
    };
    let mut one_class = classifier(1000, 0, Some([900, 900]), 25.0);
    one_class.task.as_mut().unwrap().coverage = Some([1, 10]);
    for report in [
        Report {
            random_inputs: true,
            ..sound.clone()
        },
        Report {
            weights_unseen: true,
            ..sound.clone()
        },
        Report {
            problems: vec![String::new()],
            ..sound.clone()
        },
        Report {
            layers: vec![faulty],
            ..sound.clone()
        },
        one_class,
    ] {
        assert_eq!(grade(&report), Grade::Unknown);
    }
    assert!(Report::default().judge().is_none());
}

#[test]
fn a_device_that_does_worse_sets_the_grade() {
    let report = of_output(Output {
        device_worst_sqnr_db: Some(Real(3.0)),
        ..output(50.0)
    });
    assert_eq!(grade(&report), Grade::Broken);
}

/// Each score has its float value, its quantized one, and how far its interval reaches.
fn of_task(kind: TaskKind, scores: &[(TaskMetric, f64, f64, f64)], sqnr_db: f64) -> Report {
    let score = |&(metric, float, quantized, reach): &(TaskMetric, f64, f64, f64)| TaskScore {
        metric,
        float: Real(float),
        quantized: Real(quantized),
        change_interval: Some([-reach, reach].map(|step| Real(quantized - float + step))),
        ..TaskScore::default()
    };
    let task = Task {
        kind,
        outputs: vec!["y".into()],
        items: 8,
        scores: scores.iter().map(score).collect(),
        ..Task::default()
    };
    Report {
        task: Some(task),
        ..of_output(output(sqnr_db))
    }
}

#[test]
fn a_language_model_is_graded_by_kl_whatever_its_sqnr() {
    let graded = |(kl, reach, sqnr_db)| {
        grade(&of_task(
            TaskKind::LanguageModel,
            &[(TaskMetric::Kl, 0.0, kl, reach)],
            sqnr_db,
        ))
    };
    let cases = [
        (1.3, 0.2, 45.0),
        (0.05, 0.01, 45.0),
        (0.004, 0.001, 12.0),
        (0.008, 0.005, 25.0),
    ];
    assert_eq!(
        cases.map(graded),
        [Grade::Broken, Grade::Degraded, Grade::Sound, Grade::Unknown]
    );
}

#[test]
fn a_detector_loses_by_missed_or_false_boxes_and_needs_some_to_be_graded() {
    let graded = |(float, recovered, added): (f64, f64, f64)| {
        let scores = [
            (TaskMetric::Agreement, float, recovered, 0.01),
            (TaskMetric::FalseBoxes, float - 1.0, added, 0.01),
        ];
        grade(&of_task(TaskKind::Detection, &scores, 40.0))
    };
    let cases = [
        (1.0, 0.99, 0.01),
        (1.0, 1.0, 0.5),
        (1.0, 0.9, 0.0),
        (f64::NAN, f64::NAN, f64::NAN),
    ];
    assert_eq!(
        cases.map(graded),
        [Grade::Sound, Grade::Broken, Grade::Degraded, Grade::Unknown]
    );
}

#[test]
fn a_word_error_rate_counts_as_the_words_that_are_right() {
    let graded = |wer: f64| {
        grade(&of_task(
            TaskKind::Speech,
            &[(TaskMetric::Wer, 0.04, wer, 0.002)],
            25.0,
        ))
    };
    assert_eq!(
        [0.045, 0.08, 0.4].map(graded),
        [Grade::Sound, Grade::Degraded, Grade::Broken]
    );
}

#[test]
fn an_ignored_output_has_no_part_in_the_grade_or_the_gate() {
    let mut report = of_output(output(40.0));
    report.outputs.push(Output {
        ignored: true,
        ..output(0.0)
    });
    assert_eq!(
        (grade(&report), report.gate_misses(30.0).len()),
        (Grade::Sound, 0)
    );
}

#[test]
fn a_detector_that_keeps_its_boxes_is_not_degraded_by_its_sqnr() {
    let graded = |reach: f64| {
        let scores = [
            (TaskMetric::Agreement, 1.0, 1.0, reach),
            (TaskMetric::FalseBoxes, 0.0, 0.0, reach),
        ];
        grade(&of_task(TaskKind::Detection, &scores, 13.0))
    };
    assert_eq!([0.5, 0.02].map(graded), [Grade::Unknown, Grade::Sound]);
}
