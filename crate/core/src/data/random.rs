//! Seeded random inputs, for when the user gives none.

use super::dataset::{Item, Rows, Slot, numbered_items};
use super::fingerprint::Fingerprint;
use super::input::Input;
use super::token_inputs::{empty_cache, table_rows};
use crate::error::Result;
use crate::graph::{Dim, Graph};
use crate::tensor::{DType, Tensor, allocate, shape};

pub const DEFAULT_SAMPLES: usize = 8;

pub struct Random {
    inputs: Vec<RandomInput>,
}

struct RandomInput {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    /// The rows of the table that an integer input indexes. Other integers, such as masks, are all 1.
    table_rows: Option<usize>,
}

impl RandomInput {
    fn new(graph: &Graph, index: usize, input: &Input) -> Result<RandomInput> {
        let name = &input.name;
        let dims = input.assumed.as_ref().ok_or_else(|| {
            invalid!(
                "input \"{name}\" has no shape. Give data, or state one like --shape {name}=1,16."
            )
        })?;
        let size = |(axis, dim): (usize, &Dim)| match (dim, axis, dims.len()) {
            (Dim::Fixed(size), ..) => *size,
            (_, 0, 2..) => 1,
            (_, axis, 4) if axis == if graph.channels_last { 3 } else { 1 } => 3,
            (_, _, 4) => 224,
            _ => 32,
        };
        let shape = empty_cache(input).map_or_else(
            || Vec::from_iter(dims.iter().enumerate().map(size)),
            |(shape, _)| shape,
        );
        shape::count(&shape).map_err(|error| error.within(format_args!("input \"{name}\"")))?;
        Ok(RandomInput {
            name: name.clone(),
            dtype: input.declared.dtype,
            shape,
            table_rows: table_rows(graph, graph.inputs[index]),
        })
    }

    /// The same on every platform: `libm` does not depend on the system's.
    fn generate(&self, random: &mut fastrand::Rng) -> Result<Tensor> {
        let count = shape::count(&self.shape)?;
        let mut values: Vec<f64> = allocate(count)?;
        values.extend((0..count).map(|_| match self.table_rows {
            _ if self.dtype.is_float() => {
                libm::sqrt(-2.0 * libm::log(1.0 - random.f64()))
                    * libm::cos(std::f64::consts::TAU * random.f64())
            }
            Some(rows) => random.u64(..rows as u64) as f64,
            None if self.dtype.bits() == 8 && self.dtype != DType::Bool => random.u8(..).into(),
            None => 1.0,
        }));
        Tensor::collect(self.dtype, &self.shape, &values)?.rounded()
    }
}

impl Random {
    pub fn new(graph: &Graph, inputs: &[Input]) -> Result<Random> {
        let inputs = inputs
            .iter()
            .enumerate()
            .map(|(index, input)| RandomInput::new(graph, index, input));
        Ok(Random {
            inputs: inputs.collect::<Result<_>>()?,
        })
    }
}

impl Rows for Random {
    fn reading(&self, _: Option<String>, _: &[Slot]) -> String {
        let listed = self
            .inputs
            .iter()
            .map(|input| format!("{} as {} {:?}", input.name, input.dtype, input.shape));
        format!(
            "seeded random values for {}",
            listed.collect::<Vec<_>>().join(", ")
        )
    }

    fn sample(&self, slots: &[Slot]) -> Result<Vec<Tensor>> {
        let mut random = fastrand::Rng::with_seed(slots[0].row as u64);
        self.inputs
            .iter()
            .map(|input| input.generate(&mut random))
            .collect()
    }

    fn items(&self, slots: &[Slot], batch: usize) -> Result<Vec<Item>> {
        Ok(numbered_items(slots[0].row, String::new(), batch))
    }

    fn label(&self, row: usize) -> String {
        format!("random sample {row}")
    }

    fn fingerprint(&self, row: usize) -> Result<Fingerprint> {
        Ok(row as u64)
    }
}
