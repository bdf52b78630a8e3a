//! Activations, each for the readers that see it rounded.

use super::Placer;
use crate::align::{Pair, Quantizer};
use crate::graph::{Role, ValueId};
use crate::report::QuantizerKind;
use crate::simulate::{CALLER, Change, Edit, PerChannel, Place, Site};
use crate::tensor::{Granularity, Grid};
use std::collections::{HashMap, HashSet};

impl Placer<'_> {
    /// With its axis as the float model has it. `None` if the shapes differ in another way.
    fn turned(&self, quantizer: Quantizer, pair: &Pair) -> Option<Quantizer> {
        let Quantizer::Static(grid @ Grid { granularity: Granularity::Channel { axis }, .. }) = &quantizer
        else {
            return Some(quantizer);
        };
        let axis = pair
            .adjustment
            .order
            .as_ref()
            .map_or(Some(*axis), |order| order.iter().position(|own| own == axis))?;
        let fits = self.sides[0].shape(pair.signals[0])?.get(axis) == Some(&grid.scales.len());
        fits.then(|| Quantizer::Static(Grid { granularity: Granularity::Channel { axis }, ..grid.clone() }))
    }

    /// Each float reader of a signal, with the quantizers that its counterpart reads the signal through.
    fn readings(&self, pair: &Pair, partners: &[Option<usize>]) -> Vec<(Place, Vec<Quantizer>)> {
        let ([float, quantized], [own, other]) = (self.sides, pair.signals);
        let mut passed: HashMap<ValueId, Vec<Quantizer>> = HashMap::new();
        for &value in &quantized.signals[other].values {
            let reads = quantized.graph.producer(value).into_iter().flat_map(|node| node.reads());
            let mut all = reads.filter_map(|read| passed.get(&read)).next().cloned().unwrap_or_default();
            all.extend(quantized.quantizer(value).filter(|quantizer| !all.contains(quantizer)));
            passed.insert(value, all);
        }
        let usual = &passed[&quantized.signals[other].seen];
        let mut readings = Vec::new();
        for &op in &float.signals[own].consumers {
            let partner = partners[op].map(|partner| quantized.node(partner));
            let mut all = partner
                .and_then(|node| node.reads().find_map(|read| passed.get(&read)))
                .unwrap_or(usual)
                .clone();
            let reads_first =
                float.node(op).operand(0).is_some_and(|value| float.signal_of[value] == Some(own));
            all.extend(
                partner.and_then(|node| node.rounds_input).filter(|_| reads_first).map(Quantizer::Dynamic),
            );
            let forms: HashSet<ValueId> =
                float.node(op).reads().filter(|&value| float.signal_of[value] == Some(own)).collect();
            readings
                .extend(forms.into_iter().map(|form| (Place::Edge(form, float.ops[op].node), all.clone())));
        }
        let returned = quantized.graph.outputs.iter().find_map(|output| passed.get(output)).unwrap_or(usual);
        let outputs = float.graph.outputs.iter().filter(|&&output| float.signal_of[output] == Some(own));
        readings.extend(outputs.map(|&output| (Place::Edge(output, CALLER), returned.clone())));
        readings
    }

    pub(super) fn activations(&mut self, pair: &Pair, partners: &[Option<usize>]) -> Option<()> {
        let (float, signal) = (&self.sides[0], pair.signals[0]);
        let is_float =
            |&value: &ValueId| float.probe.facts[value].as_ref().is_some_and(|facts| facts.dtype.is_float());
        let (value, readings) =
            (float.signals[signal].values.iter().copied().find(is_float)?, self.readings(pair, partners));
        let factor = pair
            .adjustment
            .factor
            .as_ref()
            .and_then(|own| Some(PerChannel { shape: own.shape().into(), values: own.to_vec().ok()? }));
        let mut placed = float.quantizers(signal);
        // Rows that are picked from a table of codes have the table's quantizer.
        let (quantized, other) = (&self.sides[1], pair.signals[1]);
        let picked = quantized.signals[other].values[0];
        let table = quantized
            .graph
            .producer(picked)
            .filter(|node| node.role == Role::Move)
            .and_then(|node| quantized.graph.constant(node.operand(0)?));
        placed.extend(table.and_then(|_| quantized.quantizer(picked)));
        for quantizer in readings.iter().flat_map(|(_, all)| all) {
            let Some(turned) = self.turned(quantizer.clone(), pair).filter(|_| !placed.contains(quantizer))
            else {
                continue;
            };
            placed.push(quantizer.clone());
            let mut places = Vec::from_iter(
                readings.iter().filter(|(_, all)| all.contains(quantizer)).map(|(place, _)| *place),
            );
            if places.len() == readings.len() {
                places = vec![Place::Value(value)];
            }
            let edits = places
                .into_iter()
                .map(|place| Edit { place, change: Change::Round(turned.clone(), factor.clone()) })
                .collect();
            let tensor = float.name(signal).into();
            self.sites.push(Site {
                tensor,
                value,
                kind: QuantizerKind::Activation,
                quantizer: Some(turned),
                edits,
            });
        }
        Some(())
    }
}
