//! What the first method of an ExecuTorch `.pte` takes and gives. Nothing else in it is read.

use super::scalar_type::scalar_type;
use crate::error::Result;
use crate::flatbuffers::pte::{KernelTypeRef, ProgramRef, ValueRef};
use crate::graph::{Declared, Dim, Graph, Value};
use crate::limits::MAX_RANK;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Tensor, shape};
use planus::{ReadAsRoot, Vector};

const MAX_SLOTS: usize = 1 << 16;

pub struct Slot {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Its axes as they lie in memory, outermost first.
    order: Vec<usize>,
    /// The shape is only an upper bound.
    pub is_dynamic: bool,
}

pub struct Signature {
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

pub fn is_pte(file: &File) -> bool {
    file.has_extension("pte") || file.part(4, 4).is_ok_and(|mark| mark.starts_with(b"ET12"))
}

fn damaged() -> crate::error::Error {
    invalid!("it is cut short, or is not an ExecuTorch program. Export it again.")
}

fn field<T>(read: planus::Result<T>) -> Result<T> {
    read.map_err(|_| damaged())
}

impl Slot {
    fn read(value: ValueRef) -> Result<Slot> {
        let Ok(Some(KernelTypeRef::Tensor(tensor))) = value.val() else {
            return Err(unsupported!(
                "it takes or gives a value that is not a tensor"
            ));
        };
        let shape = shape::sizes(&Vec::from_iter(
            field(tensor.sizes())?
                .into_iter()
                .flatten()
                .take(MAX_RANK + 1)
                .map(i64::from),
        ))?;
        shape::count(&shape)?;
        let order = Vec::from_iter(
            field(tensor.dim_order())?
                .into_iter()
                .flatten()
                .take(MAX_RANK + 1)
                .map(|&axis| usize::from(axis)),
        );
        if order.len() != shape.len() || !(0..shape.len()).all(|axis| order.contains(&axis)) {
            return Err(damaged());
        }
        let dtype = scalar_type(field(tensor.scalar_type())?)?;
        Ok(Slot {
            dtype,
            shape,
            order,
            is_dynamic: field(tensor.shape_dynamism())? != 0,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.dtype.stored_bytes(self.shape.iter().product())
    }

    pub fn lay_out(&self, tensor: Tensor) -> Result<Tensor> {
        let misfit = || {
            invalid!(
                "it is {} {:?}, but the data is {} {:?}",
                self.dtype,
                self.shape,
                tensor.dtype(),
                tensor.shape()
            )
        };
        if tensor.shape() != self.shape || tensor.dtype().is_float() != self.dtype.is_float() {
            return Err(misfit());
        }
        let cast = tensor.clone().cast(self.dtype)?;
        // QNN takes 64-bit indices in 32 bits.
        if !self.dtype.is_float() && cast.to_vec::<i64>()? != tensor.to_vec::<i64>()? {
            return Err(misfit());
        }
        cast.transpose(&self.order)
    }

    /// What a runner wrote for it.
    pub fn read_result(&self, file: &File) -> Result<Tensor> {
        let stored = Vec::from_iter(self.order.iter().map(|&axis| self.shape[axis]));
        let mut back = Vec::from_iter(0..self.order.len());
        tiny_sort::stable::sort_by_key(&mut back, |&place| self.order[place]);
        Tensor::read(file, self.dtype, &stored, ByteOrder::Little)?.transpose(&back)
    }
}

impl Signature {
    pub fn read(file: &File) -> Result<Signature> {
        let head = file
            .part(0, 24)
            .and_then(|head| head.read_all())
            .map_err(|_| damaged())?;
        // Weights and the delegates' binaries follow the FlatBuffer, whose size is then in a header.
        let stated = head
            .last_chunk()
            .filter(|_| &head[8..12] == b"eh00")
            .map(|&size| u64::from_le_bytes(size));
        let body = file.part(0, stated.unwrap_or(file.size())).ok();
        let bytes = body
            .filter(|body| &head[4..8] == b"ET12" && body.size() < 1 << 31)
            .ok_or_else(damaged)?
            .read_all()?;
        let plans =
            field(ProgramRef::read_as_root(&bytes).and_then(|program| program.execution_plan()))?;
        let plan = field(plans.and_then(|plans| plans.first()).ok_or_else(damaged)?)?;
        let values = field(plan.values())?.ok_or_else(damaged)?;
        let slots = |indices: Option<Vector<i32>>| {
            supported!(
                indices.is_none_or(|indices| indices.len() <= MAX_SLOTS),
                "it has more than {MAX_SLOTS} inputs or outputs"
            );
            let slot =
                |index: i32| Slot::read(field(values.get(index as usize).ok_or_else(damaged)?)?);
            indices
                .into_iter()
                .flatten()
                .map(slot)
                .collect::<Result<Vec<_>>>()
        };
        let signature = Signature {
            inputs: slots(field(plan.inputs())?)?,
            outputs: slots(field(plan.outputs())?)?,
        };
        if signature.outputs.is_empty() {
            Err(damaged())
        } else {
            Ok(signature)
        }
    }

    /// A graph that has these inputs and computes nothing.
    pub fn as_graph(&self) -> Graph {
        let input = |(index, slot): (usize, &Slot)| {
            let shape = Some(slot.shape.iter().copied().map(Dim::Fixed).collect());
            let declared = Some(Declared {
                dtype: slot.dtype,
                shape,
            });
            Value {
                name: format!("input_{index}"),
                declared,
                ..Value::default()
            }
        };
        let values: Vec<Value> = self.inputs.iter().enumerate().map(input).collect();
        Graph {
            inputs: (0..values.len()).collect(),
            values,
            ..Graph::default()
        }
    }
}
