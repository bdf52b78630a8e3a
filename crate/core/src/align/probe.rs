//! One run of a model, to learn every tensor's type and shape without a second set of shape rules.

use crate::error::{Error, ErrorKind, Result};
use crate::exec::Run;
use crate::graph::{Graph, ValueId};
use crate::tensor::{DType, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

#[derive(Clone)]
pub struct Probe {
    /// `None` for a value that cannot be computed.
    pub facts: Vec<Option<Facts>>,
    pub inputs: Vec<Tensor>,
    /// Tensors small enough to be shapes or axes.
    pub kept: Vec<Option<Tensor>>,
    /// The first operator that turned out to be unsupported only when it ran.
    pub refusal: Option<Error>,
}

impl Probe {
    pub fn run(graph: &Graph, inputs: Vec<Tensor>) -> Result<Probe> {
        Probe::holding(graph, inputs, Vec::new())
    }

    /// With some values as they are given.
    pub fn holding(
        graph: &Graph,
        inputs: Vec<Tensor>,
        held: Vec<(ValueId, Tensor)>,
    ) -> Result<Probe> {
        const SMALL: usize = 64;
        let values: Vec<ValueId> = (0..graph.values.len()).collect();
        let mut run = Run::new(graph, inputs.clone(), &values)?;
        held.into_iter()
            .for_each(|(value, tensor)| run.replace(value, tensor));
        let mut probe = Probe {
            inputs,
            facts: Vec::new(),
            kept: Vec::new(),
            refusal: None,
        };
        let all_importable = graph.nodes.iter().all(|node| node.body.is_ok());
        for value in values {
            let tensor = match run.take(value) {
                Ok(tensor) => Some(tensor),
                // Whatever went wrong after that, the unsupported operators are what to report.
                Err(_) if !all_importable => None,
                Err(error) if error.kind == ErrorKind::Unsupported => {
                    probe.refusal.get_or_insert(error);
                    None
                }
                Err(error) => return Err(error),
            };
            probe.facts.push(tensor.as_ref().map(|tensor| Facts {
                dtype: tensor.dtype(),
                shape: tensor.shape().to_vec(),
            }));
            probe
                .kept
                .push(tensor.filter(|tensor| tensor.count() <= SMALL));
        }
        Ok(probe)
    }
}
