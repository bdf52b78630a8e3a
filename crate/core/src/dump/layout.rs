//! Chooses what a dump does not say: where its channels are, and whether its bytes are signed. Like
//! tensors vote together, so that one wrongly permuted layer still shows as a fault.

use super::tap::channels_last;
use super::{DeviceTap, Entry};
use crate::align::Skeleton;
use crate::error::Result;
use crate::graph::{OpKind, Role, WeightLayout};
use crate::tensor::{DType, Tensor};
use crate::words::Count;
use std::collections::BTreeMap;

fn can_differ(shape: &[usize]) -> bool {
    (3..=5).contains(&shape.len()) && shape[1] > 1 && shape[2..].iter().product::<usize>() > 1
}

/// For each signal, whether it comes from a convolution or the like with its axes as they were.
fn spatial_signals(side: &Skeleton) -> Vec<bool> {
    let mut spatial = vec![false; side.signals.len()];
    for (id, op) in side.ops.iter().enumerate() {
        let found = match side.node(id).role {
            Role::Linear(linear) => {
                matches!(
                    linear.layout,
                    WeightLayout::Conv { .. } | WeightLayout::ConvTranspose { .. }
                )
            }
            Role::BatchNorm { .. } | Role::Norm { axis: Some(_) } => true,
            Role::Pool if !side.node(id).kind.is_reduction() => true,
            Role::Reshape | Role::Norm { .. } => false,
            _ => {
                side.node(id).kind != OpKind::Transpose
                    && op.ports.iter().any(|&port| spatial[port])
            }
        };
        op.outputs
            .iter()
            .for_each(|&signal| spatial[signal] = found);
    }
    spatial
}

/// From 0 for unrelated values to 1 for equal ones.
fn closeness(simulated: &Tensor, dumped: &Tensor) -> Result<f64> {
    let sums = quantscope_kernels::moments(&simulated.to_vec()?, &dumped.to_vec()?);
    Ok((1.0 - sums.error_energy / (sums.reference_energy + sums.other_energy)).max(0.0))
}

fn is_at_an_end(side: &Skeleton, tap: &DeviceTap) -> bool {
    side.signal_of[tap.root]
        .map(|signal| &side.signals[signal])
        .is_some_and(|signal| signal.is_output || signal.producer.is_none())
}

fn other_sign(dtype: DType) -> Option<DType> {
    let pairs = [
        (DType::I8, DType::U8),
        (DType::U8, DType::I8),
        (DType::I16, DType::U16),
        (DType::U16, DType::I16),
    ];
    pairs
        .into_iter()
        .find(|(known, _)| *known == dtype)
        .map(|(_, other)| other)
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
        let stated = entry.stated().map(|(_, stated)| {
            &stated[stated.len().saturating_sub(shape.len().saturating_sub(1))..]
        });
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
            other_sign(tap.stored).filter(|_| tap.params.is_some() && entry.stated().is_none()),
        ];
        for (sign, stored) in signs
            .into_iter()
            .enumerate()
            .filter_map(|(sign, stored)| Some((sign, stored?)))
        {
            for is_last in [false, true]
                .into_iter()
                .filter(|&is_last| settled.is_none_or(|settled| settled == is_last))
            {
                let reading = DeviceTap {
                    stored,
                    is_channels_last: is_last,
                    ..tap.clone()
                };
                vote[sign][usize::from(is_last)] =
                    closeness(simulated, &reading.decode(entry, part, shape)?)?;
            }
        }
        self.votes.push(vote);
        self.settled.push(settled);
        self.shapes.push(shape.to_vec());
        Ok(())
    }

    /// For each tap, whether it is read with the other sign. All that could be go together.
    fn flips(&self) -> Vec<bool> {
        let best = |vote: &[f64; 2]| vote[0].max(vote[1]);
        let has_choice = |vote: &&[[f64; 2]; 2]| vote[1] != [0.0; 2];
        let margin: f64 = self
            .votes
            .iter()
            .filter(has_choice)
            .map(|vote| best(&vote[1]) - best(&vote[0]))
            .sum();
        self.votes
            .iter()
            .map(|vote| margin > 0.0 && has_choice(&vote))
            .collect()
    }

    /// For each tap, whether those of its rank and kind are closer channels-last.
    fn group_verdicts(&self, side: &Skeleton, taps: &[DeviceTap], flips: &[bool]) -> Vec<bool> {
        let spatial = spatial_signals(side);
        let group = |index: usize| {
            let signal = side.signal_of[taps[index].root];
            (
                self.shapes[index].len(),
                signal.is_none_or(|signal| {
                    spatial[signal] || side.signals[signal].producer.is_none()
                }),
            )
        };
        let mut margins = BTreeMap::<_, f64>::new();
        for index in (0..taps.len()).filter(|&index| can_differ(&self.shapes[index])) {
            let [first, last] = self.votes[index][usize::from(flips[index])];
            *margins.entry(group(index)).or_default() += last - first;
        }
        (0..taps.len())
            .map(|index| {
                margins
                    .get(&group(index))
                    .is_some_and(|&margin| margin > 0.0)
            })
            .collect()
    }

    /// Sets how each tap is read, and returns how close it then is to the simulation.
    pub fn count(
        &self,
        side: &Skeleton,
        taps: &mut [DeviceTap],
        notes: &mut Vec<String>,
    ) -> Vec<f64> {
        let flips = self.flips();
        let by_group = self.group_verdicts(side, taps, &flips);
        let (mut turned, mut kept, mut closeness) = (0, 0, Vec::new());
        for (index, tap) in taps.iter_mut().enumerate() {
            let vote = self.votes[index][usize::from(flips[index])];
            // Runtimes often keep a model's inputs and outputs in its own layout.
            let is_exempt = is_at_an_end(side, tap) && vote[0] > vote[1].max(0.9);
            tap.is_channels_last = self.settled[index].unwrap_or(by_group[index] && !is_exempt);
            tap.stored = other_sign(tap.stored)
                .filter(|_| flips[index])
                .unwrap_or(tap.stored);
            turned += usize::from(tap.is_channels_last);
            kept += usize::from(can_differ(&self.shapes[index]) && !tap.is_channels_last);
            closeness.push(vote[usize::from(tap.is_channels_last)]);
        }
        if turned > 0 || self.settled.contains(&None) {
            notes.push(format!(
                "Layout: channels-last for {}, and the model's own order for {kept}.",
                Count(turned, "tensor")
            ));
        }
        if flips.contains(&true) {
            notes.push(
                "Its integers have the other sign than the model's, and were shifted.".into(),
            );
        }
        closeness
    }
}
