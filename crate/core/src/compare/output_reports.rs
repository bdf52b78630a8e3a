//! The report's rows for the outputs.

use super::outputs::Judged;
use super::plan::{OutputPlan, Standing};
use super::score::{Score, Scoring};
use super::totals::Sum;
use super::{Comparison, Totals};
use crate::report;

impl Comparison {
    fn judged_reports(&self, sums: &[Sum]) -> Vec<report::Output> {
        let mut sums = sums
            .iter()
            .cloned()
            .chain(std::iter::repeat(Sum::unscored()));
        let report = |judged: &Judged| {
            judged.report(
                &self.models[0].graph,
                &Vec::from_iter(sums.by_ref().take(judged.score_count())),
            )
        };
        self.plan.judged.iter().map(report).collect()
    }

    /// One row for all caches, with their values pooled.
    fn cache_report(&self, sums: &[Sum]) -> Option<report::Output> {
        let caches = Vec::from_iter(
            self.plan
                .outputs
                .iter()
                .filter(|output| output.standing == Standing::Cache),
        );
        let mut pooled = Score::default();
        for own in caches.iter().filter_map(|output| output.own) {
            let first: usize = self.plan.judged[..own]
                .iter()
                .map(Judged::score_count)
                .sum();
            pooled.merge(&sums.get(first).map_or(Score::unscored(), |sum| sum.score));
        }
        let name = match caches[..] {
            [] => return None,
            [only] => only.name.clone(),
            [first, ..] => format!("{} and {} more", first.name, caches.len() - 1),
        };
        Some(report::Output {
            ignored: true,
            ..report::Output::new(
                &name,
                pooled.metrics(Scoring::NUMBERS),
                Vec::new(),
                Vec::new(),
            )
        })
    }

    pub(super) fn output_reports(&self, totals: &Totals) -> Vec<report::Output> {
        let (judged, on_device) = (
            self.judged_reports(&totals.outputs),
            self.judged_reports(&totals.device_outputs),
        );
        let output = |(index, output): (usize, &OutputPlan)| {
            let own = output.own.map(|index| judged[index].clone());
            let centred = own.as_ref().and_then(|scores| scores.centred_sqnr_db);
            let (total, parts) = own.map_or_else(
                || (Score::unscored().metrics(Scoring::NUMBERS), Vec::new()),
                |scores| (scores.total, scores.parts),
            );
            let stand_ins = output
                .stand_ins
                .iter()
                .map(|&index| judged[index].clone())
                .collect();
            let is_dumped = self
                .device
                .as_ref()
                .is_some_and(|device| device.output_taps[index].is_some());
            let dumped = output
                .own
                .filter(|_| is_dumped)
                .map(|index| &on_device[index]);
            report::Output {
                device: dumped.map(|scores| scores.total.clone()),
                device_worst_sqnr_db: dumped.map(|scores| scores.worst_sqnr_db),
                ignored: output.standing != Standing::Judged,
                ..report::Output::new(&output.name, total, parts, stand_ins).with_centred(centred)
            }
        };
        let own = self
            .plan
            .outputs
            .iter()
            .enumerate()
            .filter(|(_, output)| output.standing != Standing::Cache);
        own.map(output)
            .chain(self.cache_report(&totals.outputs))
            .collect()
    }
}
