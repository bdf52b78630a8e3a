//! Ties all of a dump's tensors to the quantized model, and checks that the dump is of that model and that data.

use super::layout::Ballot;
use super::locate::Locator;
use super::tap::{DeviceTap, Misfit, count_at};
use super::{Dump, Entry, Key};
use crate::align::{Pair, Sides, Skeleton};
use crate::error::Result;
use crate::exec::Run;
use crate::graph::ValueId;
use crate::report::Unmatched;
use crate::tensor::Tensor;
use crate::words::Count;
use std::collections::{BTreeMap, HashMap};

/// Under this, the first layer has little to do with the simulation's.
const MIN_FIRST_CLOSENESS: f64 = 0.8;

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

/// How many inferences each array holds. Only a dump of one inference may hold several.
fn stacked_inferences(dump: &Dump, side: &Skeleton, locator: &Locator) -> Option<usize> {
    let [only] = &dump.inferences[..] else {
        return None;
    };
    only.tensors.iter().find_map(|(key, entry)| {
        let (_, shape) = entry.stated()?;
        let (values, each) = (
            shape.iter().product::<usize>(),
            count_at(side, locator.find(key).ok()?),
        );
        let rows = values.checked_div(each)?;
        (rows > 0 && values == rows * each && shape.first()? % rows == 0).then_some(rows)
    })
}

/// What became of one inference's entries.
#[derive(Default)]
struct Sorted {
    by_root: BTreeMap<ValueId, DeviceTap>,
    unread: Vec<Unmatched>,
    misfits: Vec<Unmatched>,
}

impl Sorted {
    fn check_same_model(&self, path: &str) -> Result<()> {
        if self.by_root.len() >= self.misfits.len().max(1) {
            return Ok(());
        }
        match self.misfits.first().or(self.unread.first()) {
            Some(Unmatched { tensor, reason }) => Err(invalid!(
                "{path}: it seems to be from another model. For \"{tensor}\", {reason}."
            )),
            None => Err(invalid!(
                "{path}: it seems to be from another model, since none of its tensors is a layer of this one"
            )),
        }
    }
}

fn sort_entries(
    entries: &[(Key, Entry)],
    (side, pairs, locator): (&Skeleton, &[Pair], &Locator),
    stacked: usize,
    with_constants: bool,
) -> Sorted {
    let pair_of: HashMap<usize, usize> = pairs
        .iter()
        .enumerate()
        .map(|(index, pair)| (pair.signals[1], index))
        .collect();
    let mut sorted = Sorted::default();
    for placed @ (_, (key, entry)) in entries.iter().enumerate() {
        let mut skip = |reason: &str| {
            // An ETDump also logs weights, indices and the like.
            if matches!(key, Key::Named(_) | Key::Output(_)) {
                sorted.unread.push(Unmatched {
                    tensor: entry.label.clone(),
                    reason: reason.into(),
                });
            }
        };
        let Ok(named) = locator.find(key).map_err(&mut skip) else {
            continue;
        };
        let pair = side.signal_of[named].and_then(|signal| pair_of.get(&signal).copied());
        let is_wanted_constant =
            with_constants && side.graph.constant(named).is_some() && matches!(key, Key::Layer(_));
        if pair.is_none() && !is_wanted_constant {
            skip("it is not a layer that the two models share");
            continue;
        }
        let unmatched = |reason: String| Unmatched {
            tensor: side.graph.name(named).into(),
            reason,
        };
        match DeviceTap::new(side, placed, named, pair, stacked) {
            // The latest form wins, and a layer's own entry wins over the program's output.
            Ok(tap) if sorted.by_root.get(&tap.root).is_some_and(|other| other.value >= tap.value) => {}
            Ok(tap) => _ = sorted.by_root.insert(tap.root, tap),
            Err(Misfit::HalvesAsBytes) => sorted.unread.push(unmatched(
                "it is labelled uint8, but the model has floats there. QNN labels fp16 so, and the dump may then lack half of it".into(),
            )),
            Err(Misfit::Other(reason)) => sorted.misfits.push(unmatched(reason)),
        }
    }
    sorted
}

impl Taps {
    /// The models were probed on the dump's inference `first`, of which the data has `total`.
    pub fn new(
        mut dump: Dump,
        sides: &Sides,
        pairs: &[Pair],
        (first, total): (usize, usize),
        with_constants: bool,
    ) -> Result<Taps> {
        let (side, locator) = (&sides[1], Locator::new(sides, pairs));
        let stacked = stacked_inferences(&dump, side, &locator).unwrap_or(1);
        let inference = dump
            .inferences
            .get(first / stacked)
            .or(dump.inferences.first());
        let entries = inference.map_or(&[][..], |inference| &inference.tensors);
        let sorted = sort_entries(entries, (side, pairs, &locator), stacked, with_constants);
        sorted.check_same_model(&dump.path)?;
        let inferences = dump.inferences.len() * stacked;
        ensure!(
            inferences == total,
            "{}: it has results for {}, but there are {total}. Give one input for each, in the same order.",
            dump.path,
            Count(inferences, "sample")
        );
        let Sorted {
            by_root,
            mut unread,
            misfits,
        } = sorted;
        unread.extend(misfits);
        let notes = std::mem::take(&mut dump.notes);
        let mut taps = Taps {
            dump,
            taps: by_root.into_values().collect(),
            stacked,
            notes,
            unread,
            starts_wrong: false,
        };
        taps.choose_readings(side, first)?;
        Ok(taps)
    }

    /// Settles layouts and signs, by how close each reading of one inference is to the simulation.
    fn choose_readings(&mut self, side: &Skeleton, inference: usize) -> Result<()> {
        let roots: Vec<ValueId> = self.taps.iter().map(|tap| tap.root).collect();
        let (mut run, mut ballot) = (
            Run::new(side.graph, side.probe.inputs.clone(), &roots)?,
            Ballot::default(),
        );
        for tap in &self.taps {
            let (entry, part) = self.entry(tap, inference)?;
            ballot.cast(
                tap,
                entry,
                part,
                &tap.finish(side.graph, run.take(tap.root)?)?,
            )?;
        }
        let closeness = ballot.count(side, &mut self.taps, &mut self.notes);
        let is_telling = |tap: &DeviceTap| tap.pair.is_some() && side.is_real(tap.value);
        let earliest = self
            .taps
            .iter()
            .zip(closeness)
            .find(|(tap, _)| is_telling(tap));
        self.starts_wrong = earliest.is_some_and(|(_, closeness)| closeness < MIN_FIRST_CLOSENESS)
            && !self.dump.records_inputs();
        Ok(())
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
        let found = tensors
            .get(tap.place)
            .into_iter()
            .chain(tensors)
            .find(|(key, _)| *key == tap.key);
        let Some((_, entry)) = found else {
            let name = match &tap.key {
                Key::Named(name) | Key::Layer(name) | Key::Exact(name) => name,
                Key::Output(_) => "an output",
            };
            return Err(invalid!(
                "{}: {name} is missing from inference {inference}. Pull the whole dump again.",
                self.dump.path
            ));
        };
        Ok((entry, (inference % self.stacked, self.stacked)))
    }

    /// In real numbers, and in this shape.
    pub fn read(&self, tap: &DeviceTap, inference: usize, shape: &[usize]) -> Result<Tensor> {
        let (entry, part) = self.entry(tap, inference)?;
        tap.decode(entry, part, shape).map_err(|error| {
            error.within(format_args!("{}, inference {inference}", self.dump.path))
        })
    }
}
