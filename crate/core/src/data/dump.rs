//! A device's outputs for the samples of a dataset. They come in the same forms as arrays of inputs.

use super::input::Input;
use super::options::DataOptions;
use super::stored::Stored;
use super::{Dataset, Samples};
use crate::error::Result;
use crate::graph::{Declared, Dim, Graph, ValueId};
use crate::tensor::{DType, Tensor};

pub struct Dump(Stored);

impl Dump {
    /// `outputs` are those wanted, each with its shape on the first sample.
    pub fn open(dataset: &Dataset, graph: &Graph, outputs: &[(ValueId, &[usize])]) -> Result<Option<Dump>> {
        let Some(first) = dataset.dump.first() else { return Ok(None) };
        let path = &first.file.path;
        ensure!(
            !outputs.is_empty(),
            "{path}: a device's outputs are scored on a task, and none is known for this model. State the task."
        );
        let as_input = |&(value, shape): &(ValueId, &[usize])| {
            let stated = graph.values[value].declared.as_ref().and_then(|declared| declared.shape.clone());
            let dims = stated.unwrap_or_else(|| shape.iter().map(|&size| Dim::Fixed(size)).collect());
            let assumed = dims
                .iter()
                .zip(shape)
                .enumerate()
                .map(|(axis, (dim, &size))| if axis == 0 { Dim::Fixed(size) } else { dim.clone() });
            let assumed: Option<Vec<Dim>> = Some(assumed.collect());
            Input {
                name: graph.name(value).into(),
                declared: Declared { dtype: DType::F32, shape: assumed.clone() },
                assumed,
            }
        };
        // A file named after another output is not one of these.
        let is_wanted = |name: &str| outputs.iter().any(|&(value, _)| graph.name(value) == name);
        let is_other =
            |stem: &str| !is_wanted(stem) && graph.outputs.iter().any(|&value| graph.name(value) == stem);
        let files: Vec<_> = dataset.dump.iter().filter(|data| !is_other(data.file.stem())).cloned().collect();
        let stored = Stored::open(
            &files,
            (graph, outputs.iter().map(as_input).collect()),
            &DataOptions::default(),
            &|_| None,
            Some(true),
        );
        let mut stored = stored
            .map_err(|error| error.advise("It was read as a device's outputs, by the rules for inputs."))?;
        if stored.total == dataset.total && dataset.span.len() == dataset.count {
            stored.span = dataset.span.clone();
        }
        ensure!(
            stored.count() == dataset.count,
            "{path}: the device has results for {} sample(s), but there are {}. Give one result per sample, in the same order.",
            stored.total,
            dataset.count
        );
        Ok(Some(Dump(stored)))
    }

    /// In the shapes of the float model's outputs.
    pub fn outputs(&self, sample: usize, like: &[Tensor]) -> Result<Vec<Tensor>> {
        let shaped =
            self.0.sample(sample)?.into_iter().zip(like).map(|(tensor, like)| tensor.reshape(like.shape()));
        shaped
            .collect::<Result<_>>()
            .map_err(|error| error.within(format_args!("the device's {}", self.0.label(sample))))
    }
}
