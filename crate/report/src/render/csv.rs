//! One row per layer, then per weight, then per unpaired tensor.

use crate::choice::Choice;
use crate::error::Result;
use crate::names::Names;
use crate::view::{Against, Metric, Scale};
use crate::{Metrics, Report};
use std::collections::HashMap;

/// A spreadsheet would run a cell that starts like a formula.
fn as_text(text: &str) -> String {
    let formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if formula {
        format!("'{text}")
    } else {
        text.into()
    }
}

/// As they are shown and judged. Discrete tensors have their agreement alone.
fn cells(metrics: Option<&Metrics>) -> impl Iterator<Item = String> + use<> {
    let numbers = Metric::ALL.map(|metric| {
        metrics
            .filter(|metrics| !metrics.is_discrete())
            .map(|metrics| metric.of(metrics.judged()))
    });
    let all = numbers
        .into_iter()
        .chain([metrics.and_then(|metrics| metrics.agreement)]);
    all.map(|value| value.map_or(String::new(), |value| value.to_string()))
}

pub fn render(report: &Report, scale: &Scale) -> Result<String> {
    let keys = Metric::ALL
        .map(Metric::key)
        .into_iter()
        .chain(["agreement"]);
    let columns = |comparisons: &[Against]| {
        Vec::from_iter(comparisons.iter().flat_map(|against| {
            keys.clone()
                .map(move |key| format!("{}_{key}", against.key()))
        }))
    };
    let names = |names: [&str; 4]| names.map(as_text).into_iter();
    // A dump's columns come last, so that the others keep their places.
    let (simulated, dumped) =
        Against::ALL[..if report.device.is_some() { 4 } else { 2 }].split_at(2);
    let device_columns = names(["device_steps", "backend_fault", "backend", "device_time"])
        .filter(|_| !dumped.is_empty());
    let header = names(["tensor", "node", "op", "kind"])
        .chain(columns(simulated))
        .chain(names(["non_finite", "pass", "inputs", "note"]));
    let mut rows: Vec<Vec<String>> = vec![
        header
            .chain(columns(dumped))
            .chain(device_columns)
            .collect(),
    ];
    let mut add = |described: [&str; 4],
                   [total, own]: [Option<&Metrics>; 2],
                   passes: Option<bool>,
                   note: &str| {
        let non_finite = total.map_or(String::new(), |total| total.non_finite_count().to_string());
        let inputs = if report.random_inputs {
            "random"
        } else {
            "given"
        };
        let last = names([
            &non_finite,
            &passes.map_or(String::new(), |passes| passes.to_string()),
            inputs,
            note,
        ]);
        rows.push(
            names(described)
                .chain(cells(total))
                .chain(cells(own))
                .chain(last)
                .collect(),
        );
    };
    for layer in &report.layers {
        let notes = [
            (layer.rescaled, "rescaling undone"),
            (layer.total.unmasked.is_some(), "unmasked values"),
            (layer.total.matched.is_some(), "matched entries"),
        ];
        let note = Vec::from_iter(
            notes
                .into_iter()
                .filter_map(|(applies, note)| applies.then_some(note)),
        )
        .join("; ");
        add(
            [&layer.tensor, &layer.node, &layer.op, "layer"],
            [Some(&layer.total), Some(&layer.own)],
            scale.read_layer(layer).passes,
            &note,
        );
    }
    for weight in &report.weights {
        add(
            [&weight.tensor, "", "", "weight"],
            [Some(&weight.total), None],
            None,
            &format!("weight of {}", weight.layer),
        );
    }
    for unmatched in &report.unmatched {
        add(
            [&unmatched.tensor, "", "", "unmatched"],
            [None, None],
            None,
            &unmatched.reason,
        );
    }
    for (row, layer) in rows[1..]
        .iter_mut()
        .zip(&report.layers)
        .filter(|_| !dumped.is_empty())
    {
        let [steps, time] = [layer.device_steps, layer.device_time]
            .map(|value| value.map_or(String::new(), |value| value.to_string()));
        let fault = layer
            .device_own
            .as_ref()
            .map_or(String::new(), |_| layer.backend_fault.to_string());
        row.extend(
            dumped
                .iter()
                .flat_map(|against| cells(against.of(layer).as_ref())),
        );
        row.extend(names([
            &steps,
            &fault,
            layer.backend.as_deref().unwrap_or_default(),
            &time,
        ]));
    }
    let width = rows[0].len();
    rows.iter_mut()
        .for_each(|row| row.resize(width, String::new()));
    if let Some(harm) = &report.harm {
        let stored: HashMap<_, _> = harm
            .iter()
            .map(|harm| ((&harm.tensor, &harm.layer), harm.worst_sqnr_db))
            .collect();
        let weights = report
            .weights
            .iter()
            .map(|weight| stored.get(&(&weight.tensor, &weight.layer)).copied());
        let values = report
            .layers
            .iter()
            .map(|layer| layer.harm_sqnr_db)
            .chain(weights);
        let mut column = ["harm_sqnr_db".into()]
            .into_iter()
            .chain(values.map(|value| value.map_or(String::new(), |value| value.to_string())));
        rows.iter_mut()
            .for_each(|row| row.push(column.next().unwrap_or_default()));
    }
    // These come last, so that the columns of earlier releases keep their places.
    let layer_names = Names::new(report);
    let weights = report
        .weights
        .iter()
        .map(|weight| (layer_names.of(&weight.layer), None));
    let mut named = (report
        .layers
        .iter()
        .map(|layer| (&*layer.name, layer.harm_share)))
    .chain(weights);
    rows[0].extend(
        ["name".into()]
            .into_iter()
            .chain(report.harm.as_ref().map(|_| "harm_share".into())),
    );
    for row in &mut rows[1..] {
        let (name, share) = named.next().unwrap_or_default();
        row.push(as_text(name));
        row.extend(
            report
                .harm
                .as_ref()
                .map(|_| share.map_or(String::new(), |share| share.to_string())),
        );
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter()
        .try_for_each(|row| writer.write_record(row))
        .map_err(|error| invalid!("{error}"))?;
    Ok(String::from_utf8_lossy(&writer.into_inner().map_err(|error| invalid!("{error}"))?).into())
}
