//! Quantizers as edits to a float graph, so that any set of them can be switched on, whatever format they came from.

mod estimate;
mod layers;
mod seen;
mod trial;
mod twin;

pub use estimate::{Estimate, Probing, estimate};
pub use layers::{Layer, Layers};
pub use seen::Seen;
pub use trial::Trial;
pub use twin::{Overflow, Twin};

use crate::align::Quantizer;
use crate::error::Result;
use crate::graph::{Graph, NodeId, ValueId};
use crate::grids::Format;
use crate::report::QuantizerKind;
use crate::tensor::{DType, Granularity, Grid, Tensor, shape};
use serde::{Deserialize, Serialize};

/// As the reader of an edge: the model's caller.
pub const CALLER: NodeId = u32::MAX as NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Place {
    /// For all of its readers.
    Value(ValueId),
    /// For one reader.
    Edge(ValueId, NodeId),
    /// A node's constant operand, by its index.
    Operand(NodeId, usize),
}

/// A few numbers that broadcast to a tensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PerChannel {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// The quantizer sees the values times the factor.
    Round(Quantizer, Option<PerChannel>),
    Shift(PerChannel),
    /// One of [`Twin::stand_ins`].
    StandIn(usize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub place: Place,
    pub change: Change,
}

/// One quantizer.
#[derive(Clone, Debug)]
pub struct Site {
    /// What it rounds.
    pub tensor: String,
    /// That tensor, or the result of the node that reads it if it is stored.
    pub value: ValueId,
    pub kind: QuantizerKind,
    /// `None` for a weight that differs from the float one without being quantized.
    pub quantizer: Option<Quantizer>,
    /// At least one.
    pub edits: Vec<Edit>,
}

impl Site {
    pub fn bits(&self) -> u32 {
        self.quantizer.as_ref().map_or(32, |quantizer| quantizer.dtype().bits())
    }

    pub fn grid(&self) -> Option<&Grid> {
        if let Some(Quantizer::Static(grid)) = &self.quantizer { Some(grid) } else { None }
    }

    /// The same places, rounded in another way.
    pub fn requantized(&self, quantizer: Quantizer) -> Site {
        let edit = |edit: &Edit| {
            let factor = match &edit.change {
                Change::Round(_, factor) => factor.clone(),
                Change::StandIn(_) => None,
                Change::Shift(_) => return None,
            };
            Some(Edit { place: edit.place, change: Change::Round(quantizer.clone(), factor) })
        };
        let edits = self.edits.iter().filter_map(edit).collect();
        Site { tensor: self.tensor.clone(), quantizer: Some(quantizer), edits, ..*self }
    }

    /// Nothing before this node is affected.
    pub fn first_node(&self, graph: &Graph) -> NodeId {
        let node = |edit: &Edit| match edit.place {
            Place::Value(value) => graph.values[value].producer.map_or(0, |node| node + 1),
            Place::Edge(_, node) | Place::Operand(node, _) => node,
        };
        self.edits.iter().map(node).min().unwrap_or(0).min(graph.nodes.len())
    }
}

impl PerChannel {
    fn joined(&self, tensor: Tensor, join: impl Fn(f32, f32) -> f32) -> Result<Tensor> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        let own = Tensor::new(DType::F32, &self.shape, self.values.clone())?.broadcast_to(&shape)?;
        let mut values = tensor.into_vec::<f32>()?;
        values.iter_mut().zip(own.values::<f32>()?).for_each(|(value, &own)| *value = join(*value, own));
        Tensor::new(DType::F32, &shape, values)?.cast(dtype)
    }
}

fn round(quantizer: &Quantizer, tensor: Tensor) -> Result<Tensor> {
    let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
    let onto = |grid: Grid, tensor: &Tensor| Ok(grid.quantize(tensor)?.on_grid(grid, dtype));
    match *quantizer {
        Quantizer::Cast(narrow) => tensor.cast(narrow)?.cast(dtype),
        Quantizer::Static(ref grid) => {
            let fits = match grid.granularity {
                Granularity::Tensor => true,
                Granularity::Channel { axis } | Granularity::Block { axis, .. } => {
                    axis < shape.len()
                        && shape::count(&grid.granularity.scale_shape(&shape))? == grid.scales.len()
                }
            };
            ensure!(fits, "a quantizer's {} scales do not fit shape {shape:?}", grid.scales.len());
            onto(grid.clone(), &tensor)
        }
        Quantizer::Dynamic(dynamic) => {
            let (before, shared) =
                shape.split_at(shape::position(dynamic.first_axis, shape.len()).unwrap_or(0));
            let rows =
                tensor.cast(DType::F32)?.reshape(&[before.iter().product(), shared.iter().product()])?;
            let format = Format { code: quantizer.dtype(), symmetric: dynamic.symmetric };
            let granularity = dynamic
                .block
                .map_or(Granularity::Channel { axis: 0 }, |size| Granularity::Block { axis: 1, size });
            onto(format.grid_of(&rows, granularity)?, &rows)?.reshape(&shape)
        }
    }
}

impl Change {
    /// The tensor as the quantizer sees it.
    fn scaled(&self, tensor: Tensor) -> Result<Tensor> {
        match self {
            Change::Round(_, Some(factor)) => factor.joined(tensor, |value, factor| value * factor),
            _ => Ok(tensor),
        }
    }

    pub fn apply(&self, tensor: Tensor, stand_ins: &[Tensor]) -> Result<Tensor> {
        match self {
            Change::Round(quantizer, None) => round(quantizer, tensor),
            Change::Round(quantizer, Some(factor)) => {
                factor.joined(round(quantizer, self.scaled(tensor)?)?, |value, factor| value / factor)
            }
            Change::Shift(shift) => shift.joined(tensor, |value, shift| value + shift),
            Change::StandIn(index) => {
                stand_ins.get(*index).cloned().ok_or_else(|| invalid!("a weight is missing"))
            }
        }
    }
}
