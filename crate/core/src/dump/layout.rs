//! Chooses what a dump does not say: where its channels are, and whether its bytes are signed. Like
//! tensors vote together, so that one wrongly permuted layer still shows as a fault.

use super::taps::DeviceTap;
use super::{Entry, Taps};
use crate::align::Skeleton;
use crate::error::Result;
use crate::graph::{Role, WeightLayout};
use crate::tensor::{DType, Tensor};
use std::collections::BTreeMap;

/// The shape as a channels-last device holds it.
pub fn channels_last(shape: &[usize]) -> Vec<usize> {
    [&shape[..1], &shape[2..], &shape[1..2]].concat()
}

fn can_differ(shape: &[usize]) -> bool {
    (3..=5).contains(&shape.len()) && shape[1] > 1 && shape[2..].iter().product::<usize>() > 1
}

/// For each signal, whether it comes from a convolution or the like with its axes as they were.
fn spatial_signals(side: &Skeleton) -> Vec<bool> {
    let mut spatial = vec![false; side.signals.len()];
    for (id, op) in side.ops.iter().enumerate() {
        let found = match side.node(id).role {
            Role::Linear(linear) => {
                matches!(linear.layout, WeightLayout::Conv { .. } | WeightLayout::ConvTranspose { .. })
            }
            Role::BatchNorm { .. } | Role::Norm { axis: Some(_) } => true,
            Role::Pool if !side.node(id).kind.starts_with("Reduce") => true,
            Role::Reshape | Role::Norm { .. } => false,
            _ => side.node(id).kind != "Transpose" && op.ports.iter().any(|&port| spatial[port]),
        };
        op.outputs.iter().for_each(|&signal| spatial[signal] = found);
    }
    spatial
}

/// From 0 for unrelated values to 1 for equal ones.
fn closeness(simulated: &Tensor, dumped: &Tensor) -> Result<f64> {
    let sums = quantscope_kernels::moments(&simulated.to_vec()?, &dumped.to_vec()?);
    Ok((1.0 - sums.error_energy / (sums.reference_energy + sums.other_energy)).max(0.0))
}

fn other_sign(dtype: DType) -> Option<DType> {
    let pairs =
        [(DType::I8, DType::U8), (DType::U8, DType::I8), (DType::I16, DType::U16), (DType::U16, DType::I16)];
    pairs.into_iter().find(|(own, _)| *own == dtype).map(|(_, other)| other)
}

#[derive(Default)]
pub struct Ballot {
    /// For each tap: how close it is with the other sign or not, and channels-last or not.
    votes: Vec<[[f64; 2]; 2]>,
    /// What its stated shape settles.
    settled: Vec<Option<bool>>,
    shapes: Vec<Vec<usize>>,
}

impl Ballot {
    pub fn cast(
        &mut self,
        tap: &DeviceTap,
        entry: &Entry,
        part: (usize, usize),
        simulated: &Tensor,
    ) -> Result<()> {
        let shape = simulated.shape();
        let stated = entry
            .stated()
            .map(|(_, stated)| &stated[stated.len().saturating_sub(shape.len().saturating_sub(1))..]);
        let settled = match stated {
            _ if !can_differ(shape) => Some(false),
            Some(stated) if stated != &shape[1..] || channels_last(shape) != shape => {
                Some(stated == &channels_last(shape)[1..])
            }
            _ => None,
        };
        let mut vote = [[0.0; 2]; 2];
        let signs = [
            Some(tap.stored),
            other_sign(tap.stored).filter(|_| tap.grid.is_some() && entry.stated().is_none()),
        ];
        for (sign, stored) in signs.into_iter().enumerate().filter_map(|(sign, stored)| Some((sign, stored?)))
        {
            for is_last in
                [false, true].into_iter().filter(|&is_last| settled.is_none_or(|settled| settled == is_last))
            {
                let reading = DeviceTap { stored, is_channels_last: is_last, ..tap.clone() };
                vote[sign][usize::from(is_last)] =
                    closeness(simulated, &reading.decode(entry, part, shape)?)?;
            }
        }
        self.votes.push(vote);
        self.settled.push(settled);
        self.shapes.push(shape.to_vec());
        Ok(())
    }

    /// Returns, for each tap, how close it then is to the simulation.
    pub fn count(&self, side: &Skeleton, taps: &mut Taps) -> Vec<f64> {
        let best = |vote: &[f64; 2]| vote[0].max(vote[1]);
        let has_choice = |vote: &&[[f64; 2]; 2]| vote[1] != [0.0; 2];
        let sign = usize::from(
            self.votes.iter().filter(has_choice).map(|vote| best(&vote[1]) - best(&vote[0])).sum::<f64>()
                > 0.0,
        );
        let signs: Vec<usize> =
            self.votes.iter().map(|vote| if has_choice(&vote) { sign } else { 0 }).collect();

        let spatial = spatial_signals(side);
        let group = |index: usize, tap: &DeviceTap| {
            (
                self.shapes[index].len(),
                side.signal_of[tap.root]
                    .is_none_or(|signal| spatial[signal] || side.signals[signal].producer.is_none()),
            )
        };
        let is_at_an_end = |tap: &DeviceTap| {
            side.signal_of[tap.root].is_some_and(|signal| {
                side.signals[signal].is_output || side.signals[signal].producer.is_none()
            })
        };
        let mut margins = BTreeMap::<_, f64>::new();
        for (index, tap) in taps.taps.iter().enumerate().filter(|(index, _)| can_differ(&self.shapes[*index]))
        {
            let [first, last] = self.votes[index][signs[index]];
            *margins.entry(group(index, tap)).or_default() += last - first;
        }
        let (mut turned, mut kept, mut closeness) = (0, 0, Vec::new());
        for (index, tap) in taps.taps.iter_mut().enumerate() {
            let vote = self.votes[index][signs[index]];
            let by_group = margins.get(&group(index, tap)).is_some_and(|&margin| margin > 0.0);
            // Runtimes often keep a model's inputs and outputs in its own layout.
            tap.is_channels_last =
                self.settled[index].unwrap_or(by_group && !(is_at_an_end(tap) && vote[0] > vote[1].max(0.9)));
            tap.stored = other_sign(tap.stored).filter(|_| signs[index] == 1).unwrap_or(tap.stored);
            (turned, kept) = (
                turned + usize::from(tap.is_channels_last),
                kept + usize::from(can_differ(&self.shapes[index]) && !tap.is_channels_last),
            );
            closeness.push(vote[usize::from(tap.is_channels_last)]);
        }
        taps.notes.extend((turned > 0 || self.settled.contains(&None)).then(|| {
            format!(
                "Layout: {turned} tensor(s) were read as channels-last, and {kept} in the model's own order."
            )
        }));
        taps.notes.extend(
            (sign == 1)
                .then(|| "Its integers have the other sign than the model's, and were shifted.".into()),
        );
        closeness
    }
}
