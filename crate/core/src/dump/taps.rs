//! Ties a dump's tensors to the quantized model: which value each is, and how to read it as real numbers.

use super::layout::{Ballot, channels_last};
use super::locate::Locator;
use super::{Dump, Entry, Key};
use crate::align::{Pair, Sides, Skeleton};
use crate::error::Result;
use crate::exec::{Run, run_node};
use crate::graph::{Graph, NodeId, ValueId};
use crate::report::Unmatched;
use crate::tensor::{DType, Granularity, Grid, Tensor};
use std::collections::{BTreeMap, HashMap};

/// Under this, the first layer has little to do with the simulation's.
const LEAST_FIRST_CLOSENESS: f64 = 0.8;

#[derive(Clone)]
pub struct DeviceTap {
    pub(super) key: Key,
    /// Where its entry is in the first inference, and so most likely in the others.
    pub(super) place: usize,
    /// What the operator writes. The nodes of `path` make the dumped form of it, `value`.
    pub root: ValueId,
    pub root_type: DType,
    pub(super) path: Vec<NodeId>,
    pub value: ValueId,
    /// Its place among the pairs. A constant has none.
    pub pair: Option<usize>,
    /// The size of a quantization step there.
    pub step: Option<f32>,
    pub(super) stored: DType,
    /// If the dump holds codes.
    pub(super) grid: Option<Grid>,
    pub(super) is_channels_last: bool,
}

pub struct Taps {
    dump: Dump,
    /// In the quantized model's order.
    pub taps: Vec<DeviceTap>,
    /// How many inferences each array holds.
    stacked: usize,
    pub notes: Vec<String>,
    pub unread: Vec<Unmatched>,
    /// The dump is unlike the simulation from its first layer on.
    pub starts_wrong: bool,
}

/// The nodes that lead from a signal's first form to `value`, each with constants for its other inputs.
fn path_to(side: &Skeleton, value: ValueId) -> (ValueId, Vec<NodeId>) {
    let (mut root, mut path) = (value, Vec::new());
    while let Some(id) = side.graph.values[root].producer {
        let mut computed = side.graph.nodes[id].reads().filter(|&input| side.graph.constant(input).is_none());
        match (computed.next(), computed.next()) {
            (Some(input), None)
                if side.signal_of[input].is_some() && side.signal_of[input] == side.signal_of[value] =>
            {
                root = input
            }
            _ => break,
        }
        path.push(id);
    }
    path.reverse();
    (root, path)
}

/// The grid that a value's codes are on, or were on last. A constant that was only reshaped keeps its own.
fn grid_of(side: &Skeleton, root: ValueId, path: &[NodeId]) -> Option<Grid> {
    let forms = [root].into_iter().chain(path.iter().filter_map(|&id| side.graph.nodes[id].output()));
    forms.filter_map(|form| side.grid(form)).next().or_else(|| side.graph.constant(root)?.grid().cloned())
}

/// The type of a tensor's bytes in the dump, or why they cannot be this tensor's.
fn stored_type(entry: &Entry, count: usize, own: DType, grid: Option<&Grid>) -> Result<DType, String> {
    let code = grid.map(|grid| grid.code);
    let Some((dtype, shape)) = entry.stated() else {
        let candidates = [
            code,
            Some(own).filter(|own| !own.is_float()),
            Some(DType::F32),
            Some(if own == DType::I64 { DType::I32 } else { DType::F16 }),
        ];
        let fitting = candidates
            .into_iter()
            .flatten()
            .find(|dtype| dtype.bits() >= 8 && dtype.stored_bytes(count) == entry.bytes());
        return fitting.ok_or_else(|| {
            format!("it has {} bytes, which do not fit the model's {count} values", entry.bytes())
        });
    };
    match code {
        _ if shape.iter().product::<usize>() != count => {
            Err(format!("its shape is {shape:?}, but the model has {count} values there"))
        }
        _ if dtype.is_float() || !own.is_float() && code.is_none() => Ok(dtype),
        Some(code) if dtype.bits() == code.bits().max(8) || dtype.bits() > 16 => Ok(dtype),
        Some(code) => Err(format!("it is {dtype}, but the model has {code} there")),
        None => Err(format!("it is {dtype}, but the model has {own} there, with no scale to read it by")),
    }
}

fn is_bytes(entry: &Entry, count: usize) -> bool {
    entry.stated().is_some_and(|(dtype, _)| dtype == DType::U8) && entry.bytes() == count as u64
}

impl DeviceTap {
    /// The dumped form, in real numbers, of what the operator wrote.
    pub fn finish(&self, graph: &Graph, mut tensor: Tensor) -> Result<Tensor> {
        for node in self.path.iter().map(|&id| &graph.nodes[id]) {
            let inputs =
                node.inputs.iter().map(|&input| Some(graph.constant(input?).unwrap_or(&tensor).clone()));
            tensor = run_node(node, inputs.collect())?.swap_remove(0);
        }
        graph.decoded(self.value, tensor).real()
    }

    pub(super) fn decode(&self, entry: &Entry, part: (usize, usize), shape: &[usize]) -> Result<Tensor> {
        let mut tensor = entry.read(self.stored, part)?;
        ensure!(
            tensor.count() == shape.iter().product::<usize>(),
            "its tensor {} has {} values, but the model's has shape {shape:?}. Give the inputs that the device was fed, in the same order.",
            entry.label,
            tensor.count()
        );
        if self.is_channels_last {
            let order: Vec<usize> = [0, shape.len() - 1].into_iter().chain(1..shape.len() - 1).collect();
            tensor = tensor.reshape(&channels_last(shape))?.transpose(&order)?;
        }
        let (tensor, dtype) = (tensor.clone().reshape(shape)?, tensor.dtype());
        let Some(mut grid) = self.grid.clone().filter(|_| !dtype.is_float()) else { return Ok(tensor) };
        // QNN holds signed codes as unsigned ones, half the range up.
        let shift = if dtype.bits() == grid.code.bits() { dtype.range().0 - grid.code.range().0 } else { 0 };
        grid.zeros.iter_mut().for_each(|zero| *zero = zero.wrapping_add(shift as i32));
        tensor.on_grid(grid, DType::F32).real()
    }
}

impl Taps {
    /// `inputs` are the quantized model's for the dump's inference `first`, of which the data has `total`.
    pub fn new(
        mut dump: Dump,
        sides: &Sides,
        pairs: &[Pair],
        (first, total): (usize, usize),
        with_constants: bool,
    ) -> Result<Taps> {
        let (side, locator) = (&sides[1], Locator::new(sides, pairs));
        let pair_of: HashMap<usize, usize> =
            pairs.iter().enumerate().map(|(index, pair)| (pair.signals[1], index)).collect();
        let count_at = |value: ValueId| {
            side.probe.facts[value].as_ref().map_or(0, |facts| facts.shape.iter().product::<usize>())
        };
        let stacked = match &dump.inferences[..] {
            [only] => only.tensors.iter().find_map(|(key, entry)| {
                let (_, shape) = entry.stated()?;
                let (values, each) = (shape.iter().product::<usize>(), count_at(locator.find(key).ok()?));
                Some(values.checked_div(each)?).filter(|&rows| {
                    rows > 0 && values == rows * each && shape.first().is_some_and(|first| first % rows == 0)
                })
            }),
            _ => None,
        };
        let (stacked, notes) = (stacked.unwrap_or(1), std::mem::take(&mut dump.notes));
        let (mut found, mut unread, mut misfits) =
            (BTreeMap::<ValueId, DeviceTap>::new(), Vec::new(), Vec::new());
        for (place, (key, entry)) in dump
            .inferences
            .get(first / stacked)
            .or(dump.inferences.first())
            .map_or(&[][..], |inference| &inference.tensors)
            .iter()
            .enumerate()
        {
            let mut skip = |reason: &str| {
                // An ETDump also logs weights, indices and the like.
                unread.extend(
                    matches!(key, Key::Named(_) | Key::Output(_))
                        .then(|| Unmatched { tensor: entry.label.clone(), reason: reason.into() }),
                );
            };
            let Ok(named) = locator.find(key).map_err(&mut skip) else { continue };
            let (signal, is_constant) = (side.signal_of[named], side.graph.constant(named).is_some());
            let pair = signal.and_then(|signal| pair_of.get(&signal).copied());
            if pair.is_none() && !(is_constant && with_constants && matches!(key, Key::Layer(_))) {
                skip("it is not a layer that the two models share");
                continue;
            }
            let seen = signal.map_or(named, |signal| side.signals[signal].seen);
            let value = if matches!(key, Key::Exact(_)) && named < seen { named } else { seen };
            let ((root, path), own) = (
                path_to(side, value),
                side.probe.facts[value].as_ref().map_or(DType::F32, |facts| facts.dtype),
            );
            let grid = grid_of(side, root, &path);
            match stored_type(entry, count_at(value) * stacked, own, grid.as_ref()) {
                Ok(stored) => {
                    let step = grid
                        .as_ref()
                        .filter(|grid| grid.granularity == Granularity::Tensor)
                        .map(|grid| grid.scales[0]);
                    let root_type = side.probe.facts[root].as_ref().map_or(own, |facts| facts.dtype);
                    let tap = DeviceTap {
                        key: key.clone(),
                        place,
                        root,
                        root_type,
                        path,
                        value,
                        pair,
                        step,
                        stored,
                        grid,
                        is_channels_last: false,
                    };
                    // The latest form wins, and a layer's own entry wins over the program's output.
                    if found.get(&root).is_none_or(|other| value > other.value) {
                        found.insert(root, tap);
                    }
                }
                Err(_)
                    if own.is_float()
                        && grid.is_none()
                        && matches!(key, Key::Layer(_))
                        && is_bytes(entry, count_at(value)) =>
                {
                    let reason = "it is labelled uint8, but the model has floats there. QNN labels fp16 so, and the dump may then lack half of it";
                    unread.push(Unmatched { tensor: side.graph.name(named).into(), reason: reason.into() });
                }
                Err(reason) => misfits.push(Unmatched { tensor: side.graph.name(named).into(), reason }),
            }
        }
        if let Some(Unmatched { tensor, reason }) =
            misfits.first().or(unread.first()).filter(|_| found.len() < misfits.len().max(1))
        {
            return Err(invalid!(
                "{}: it seems to be from another model. For \"{tensor}\", {reason}.",
                dump.path
            ));
        }
        ensure!(
            !found.is_empty(),
            "{}: it seems to be from another model, since none of its tensors is a layer of this one",
            dump.path
        );
        let inferences = dump.inferences.len() * stacked;
        ensure!(
            inferences == total,
            "{}: it has results for {inferences} sample(s), but there are {total}. Give one input for each, in the same order.",
            dump.path
        );
        unread.extend(misfits);

        let mut taps =
            Taps { dump, taps: found.into_values().collect(), stacked, notes, unread, starts_wrong: false };
        let roots: Vec<ValueId> = taps.taps.iter().map(|tap| tap.root).collect();
        let (mut run, mut ballot) =
            (Run::new(side.graph, side.probe.inputs.clone(), &roots)?, Ballot::default());
        for tap in &taps.taps {
            let (entry, part) = taps.entry(tap, first)?;
            ballot.cast(tap, entry, part, &tap.finish(side.graph, run.take(tap.root)?)?)?;
        }
        let closeness = ballot.count(side, &mut taps);
        let is_telling = |tap: &DeviceTap| tap.pair.is_some() && side.is_real(tap.value);
        let earliest = taps.taps.iter().zip(closeness).find(|(tap, _)| is_telling(tap));
        taps.starts_wrong = earliest.is_some_and(|(_, closeness)| closeness < LEAST_FIRST_CLOSENESS)
            && !taps.dump.records_inputs();
        Ok(taps)
    }

    pub fn dump(&self) -> &Dump {
        &self.dump
    }

    fn entry(&self, tap: &DeviceTap, inference: usize) -> Result<(&Entry, (usize, usize))> {
        let tensors = self
            .dump
            .inferences
            .get(inference / self.stacked)
            .map_or(&[][..], |inference| &inference.tensors);
        let (_, entry) =
            tensors.get(tap.place).into_iter().chain(tensors).find(|(key, _)| *key == tap.key).ok_or_else(
                || {
                    let name = if let Key::Named(name) | Key::Layer(name) | Key::Exact(name) = &tap.key {
                        name
                    } else {
                        "an output"
                    };
                    invalid!(
                        "{}: {name} is missing from inference {inference}. Pull the whole dump again.",
                        self.dump.path
                    )
                },
            )?;
        Ok((entry, (inference % self.stacked, self.stacked)))
    }

    /// In real numbers, and in this shape.
    pub fn read(&self, tap: &DeviceTap, inference: usize, shape: &[usize]) -> Result<Tensor> {
        let (entry, part) = self.entry(tap, inference)?;
        tap.decode(entry, part, shape)
            .map_err(|error| error.within(format_args!("{}, inference {inference}", self.dump.path)))
    }
}
