//! An array in a user's file. Its values stay there until a sample needs them.

use crate::error::Result;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Tensor, shape};
use std::ops::Range;
use std::sync::OnceLock;

pub struct Array {
    /// Names it in messages.
    pub label: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// What is done to it as it is read, in words.
    pub changes: Vec<String>,
    values: Values,
}

enum Values {
    /// In row-major order, so that one row can be read alone.
    InFile(File, ByteOrder),
    /// Only to be had whole. It is kept if it serves several samples.
    Whole(
        Box<dyn Fn() -> Result<Tensor> + Send + Sync>,
        OnceLock<Result<Tensor>>,
    ),
    /// Another array, with each part changed as it is read.
    Mapped(
        Box<Array>,
        Box<dyn Fn(Tensor) -> Result<Tensor> + Send + Sync>,
    ),
}

impl Array {
    pub fn in_file(
        label: String,
        dtype: DType,
        shape: Vec<usize>,
        file: File,
        order: ByteOrder,
    ) -> Array {
        Array {
            label,
            dtype,
            shape,
            changes: Vec::new(),
            values: Values::InFile(file, order),
        }
    }

    pub fn whole(
        label: String,
        dtype: DType,
        shape: Vec<usize>,
        load: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Array {
        Array {
            label,
            dtype,
            shape,
            changes: Vec::new(),
            values: Values::Whole(Box::new(load), OnceLock::new()),
        }
    }

    /// `change` says in words what `map` does. Rows must stay rows, unless the array is only read whole.
    pub fn mapped(
        self,
        (dtype, shape): (DType, Vec<usize>),
        change: String,
        map: impl Fn(Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Array {
        let (label, changes) = (
            self.label.clone(),
            [self.changes.clone(), vec![change]].concat(),
        );
        Array {
            label,
            dtype,
            shape,
            changes,
            values: Values::Mapped(Box::new(self), Box::new(map)),
        }
    }

    /// The two parts of its label.
    pub fn path_and_key(&self) -> (&str, &str) {
        self.label
            .split_at(self.label.find(", array \"").unwrap_or(self.label.len()))
    }

    /// Some entries of the first axis, or else everything.
    pub fn read(&self, rows: Option<Range<usize>>) -> Result<Tensor> {
        let tensor = match (&self.values, rows.filter(|rows| rows.len() < self.shape[0])) {
            (Values::InFile(file, order), None) => {
                Tensor::read(file, self.dtype, &self.shape, *order)
            }
            (Values::InFile(file, order), Some(rows)) => {
                let row = self.dtype.stored_bytes(shape::count(&self.shape[1..])?);
                let part = file.part(rows.start as u64 * row, rows.len() as u64 * row)?;
                Tensor::read(
                    &part,
                    self.dtype,
                    &[&[rows.len()], &self.shape[1..]].concat(),
                    *order,
                )
            }
            (Values::Mapped(array, map), rows) => map(array.read(rows)?),
            (Values::Whole(load, _), None) => load(),
            (Values::Whole(load, kept), Some(rows)) => kept
                .get_or_init(load)
                .clone()
                .and_then(|all| all.narrow(0, rows.start, rows.len())),
        };
        tensor.map_err(|error| error.within(&self.label))
    }
}

pub fn array_label(path: &str, key: &str) -> String {
    format!("{path}, array \"{key}\"")
}
