//! How a row of arrays, one per input, divides into samples.

use super::array::Array;
use super::input::{Input, fits};
use crate::error::Result;
use crate::exec::run_graph;
use crate::graph::{Dim, Graph};
use crate::tensor::Tensor;
use crate::words::Count;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// Every sample gets the array as it is.
    Whole,
    /// It lacks the batch axis.
    AddAxis,
    /// It has one more axis than the input.
    DropAxis,
    /// Each sample gets this many rows.
    Rows(usize),
}

pub struct Split {
    pub arrays: Vec<(Array, Cut)>,
    pub samples: usize,
}

impl Cut {
    pub fn is_possible(array: &Array, input: &Input) -> bool {
        Cut::choose(array, input, false).is_ok()
    }

    pub fn describe(self) -> String {
        match self {
            Cut::Whole => "one sample".into(),
            Cut::AddAxis => "with a batch axis added".into(),
            Cut::DropAxis | Cut::Rows(1) => "one sample per row".into(),
            Cut::Rows(rows) => format!("{rows} rows per sample"),
        }
    }

    fn read(self, array: &Array, sample: usize) -> Result<Tensor> {
        match self {
            Cut::Whole => array.read(None),
            Cut::AddAxis => array
                .read(None)?
                .reshape(&[&[1], &array.shape[..]].concat()),
            Cut::DropAxis => array
                .read(Some(sample..sample + 1))?
                .reshape(&array.shape[1..]),
            Cut::Rows(rows) => array.read(Some(sample * rows..(sample + 1) * rows)),
        }
    }

    fn samples(self, array: &Array) -> Option<usize> {
        match self {
            Cut::Whole | Cut::AddAxis => None,
            Cut::DropAxis => Some(array.shape[0]),
            Cut::Rows(rows) => Some(array.shape[0] / rows),
        }
    }

    fn choose(array: &Array, input: &Input, whole: bool) -> Result<Cut> {
        input.accept_type(array.dtype)?;
        let shape = &array.shape[..];
        let may_be_empty = |dims: &Vec<Dim>| match shape {
            [(1..), each @ ..] => fits(dims, shape) || fits(dims, each),
            _ => fits(dims, shape) && dims[0] == Dim::Fixed(0),
        };
        ensure!(
            !shape.contains(&0) || input.declared.shape.as_ref().is_some_and(may_be_empty),
            "it is empty"
        );
        let Some(dims) = input
            .declared
            .shape
            .as_deref()
            .filter(|dims| !fits(dims, shape))
        else {
            return Ok(Cut::Whole);
        };
        let cut = match (dims, shape) {
            _ if whole => None,
            (_, [_, rest @ ..]) if fits(dims, rest) => Some(Cut::DropAxis),
            ([Dim::Fixed(batch @ 1..), dims @ ..], [rows, rest @ ..])
                if fits(dims, rest) && rows % batch == 0 =>
            {
                Some(Cut::Rows(*batch))
            }
            ([Dim::Fixed(1) | Dim::Dynamic(_), dims @ ..], _) if fits(dims, shape) => {
                Some(Cut::AddAxis)
            }
            _ => None,
        };
        cut.ok_or_else(|| {
            let channels_last = matches!((dims, shape), ([_, Dim::Fixed(channels), _, _], [_, _, _, last]) if channels == last);
            let step = if channels_last { "It seems to be channels-last: transpose it, or state the layout nhwc." } else { "Save it in that shape, with samples along the first axis." };
            invalid!("its shape is {shape:?}, but input \"{}\" is {}. {step}", input.name, input.declared)
        })
    }
}

impl Split {
    /// `is_batched` is the model's answer on whether its dynamic first axis is a batch; it is asked at most once.
    pub fn new(
        arrays: Vec<Array>,
        inputs: &[Input],
        graph: &Graph,
        whole: bool,
        is_batched: &mut Option<bool>,
    ) -> Result<Split> {
        let cut = |(array, input): (Array, &Input)| {
            Cut::choose(&array, input, whole)
                .map_err(|error| error.within(&array.label))
                .map(|cut| (array, cut))
        };
        let mut split = Split {
            arrays: arrays
                .into_iter()
                .zip(inputs)
                .map(cut)
                .collect::<Result<_>>()?,
            samples: 1,
        };
        let is_open = |index: &usize| {
            let ((array, cut), dims) = (
                &split.arrays[*index],
                inputs[*index].declared.shape.as_deref(),
            );
            !whole
                && *cut == Cut::Whole
                && !array.shape.is_empty()
                && matches!(dims, None | Some([Dim::Dynamic(_), ..]))
        };
        let open: Vec<usize> = (0..inputs.len()).filter(is_open).collect();
        let stacked = split
            .arrays
            .iter()
            .find_map(|(array, cut)| Some((cut.samples(array)?, array.label.clone())));
        let rows = stacked
            .as_ref()
            .map(|(rows, _)| *rows)
            .or(open.first().map(|&index| split.arrays[index].0.shape[0]))
            .unwrap_or(1);
        let cut_open = |split: &mut Split, cut: Cut| {
            open.iter().for_each(|&index| split.arrays[index].1 = cut)
        };
        if let Some((_, first)) = stacked {
            cut_open(&mut split, Cut::Rows(1));
            for (array, cut) in &split.arrays {
                // A single number, such as a threshold, may serve every sample.
                let own =
                    cut.samples(array)
                        .unwrap_or(if array.shape.iter().all(|&size| size == 1) {
                            rows
                        } else {
                            1
                        });
                ensure!(
                    own == rows,
                    "{} has {}, but {first} has {rows}. Give each input the same number.",
                    array.label,
                    Count(own, "sample")
                );
            }
            split.samples = rows;
        } else if rows > 1
            && open
                .iter()
                .all(|&index| split.arrays[index].0.shape[0] == rows)
        {
            cut_open(&mut split, Cut::Rows(1));
            if is_batched.is_none() {
                let ends = [split.sample(0, inputs)?, split.sample(rows - 1, inputs)?];
                *is_batched = Some(rows_are_independent(graph, ends, &open).unwrap_or(false));
            }
            if *is_batched == Some(true) {
                split.samples = rows
            } else {
                cut_open(&mut split, Cut::Whole)
            }
        }
        Ok(split)
    }

    pub fn sample(&self, index: usize, inputs: &[Input]) -> Result<Vec<Tensor>> {
        let read = |((array, cut), input): (&(Array, Cut), &Input)| {
            input
                .convert(cut.read(array, index)?)
                .map_err(|error| error.within(&array.label))
        };
        self.arrays.iter().zip(inputs).map(read).collect()
    }
}

/// Whether every output has the batch axis, and two samples run together equal the two run apart.
fn rows_are_independent(
    graph: &Graph,
    [first, second]: [Vec<Tensor>; 2],
    batched: &[usize],
) -> Result<bool> {
    let mut both = first.clone();
    for &index in batched {
        both[index] = Tensor::concat(&[first[index].clone(), second[index].clone()], 0)?;
    }
    let (together, first, second) = (
        run_graph(graph, both)?,
        run_graph(graph, first)?,
        run_graph(graph, second)?,
    );
    for ((together, first), second) in together.into_iter().zip(first).zip(second) {
        let apart = Tensor::concat(&[first, second], 0)?;
        if apart.shape() != together.shape() || apart.shape()[0] != 2 {
            return Ok(false);
        }
        let (apart, together) = (apart.into_vec::<f64>()?, together.into_vec::<f64>()?);
        let tolerance = 1e-4
            * apart
                .iter()
                .filter(|value| value.is_finite())
                .fold(0.0, |peak, value| value.abs().max(peak));
        if !apart
            .iter()
            .zip(&together)
            .all(|(a, b)| a == b || (a - b).abs() <= tolerance || a.is_nan() && b.is_nan())
        {
            return Ok(false);
        }
    }
    Ok(true)
}
