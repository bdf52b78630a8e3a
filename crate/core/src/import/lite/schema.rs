//! The tables of a TFLite or Circle file. The two share their fields, but for those that ask `is_circle`.

use super::names::operator_name;
use crate::error::{Error, Result};
use crate::flat::{Flat, Table};
use crate::graph::{Declared, Dim, GridLayout};
use crate::limits::MAX_RANK;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Granularity, Grid, Tensor, shape};
use std::cell::Cell;

pub fn damaged() -> Error {
    invalid!("it is cut short or damaged. Convert or download the model again.")
}

/// Without the buffers that lie after it, as they do in a large model.
pub fn flatbuffer_of(file: &File) -> Result<Vec<u8>> {
    const FIRST_READ: u64 = 16 << 20;
    let head = file.part(0, file.size().min(FIRST_READ))?.read_all()?;
    let flat = Flat::new(&head);
    let buffers = flat.root().into_iter().flat_map(|model| model.tables(4));
    let end =
        buffers.filter_map(|buffer| Some(outside(buffer)?.0)).min().unwrap_or(u64::MAX).min(file.size());
    if end <= FIRST_READ { Ok(head) } else { file.part(0, end.min((1 << 31) - 1))?.read_all() }
}

/// Its offset in the file, and its size.
fn outside(buffer: Table) -> Option<(u64, u64)> {
    let [offset, size] = [1, 2].map(|field| buffer.scalar(field).map_or(0, u64::from_le_bytes));
    (offset > 1).then_some((offset, size))
}

pub struct Schema<'a> {
    file: &'a File,
    model: Table<'a>,
    pub is_circle: bool,
    operator_names: Vec<String>,
    /// Tensors may share a buffer, so a small file could fill any memory.
    bytes_left: Cell<u64>,
}

pub struct TensorInfo {
    pub name: String,
    pub dtype: DType,
    /// As it was at conversion.
    pub shape: Vec<usize>,
    pub declared: Declared,
    pub grid: Option<Grid>,
    /// For a constant.
    pub bytes: Option<File>,
}

pub struct Operator<'a> {
    pub name: &'a str,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    pub options_tag: u8,
    pub options: Option<Table<'a>>,
}

impl TensorInfo {
    /// As stored: codes, if it has a grid.
    pub fn read(&self) -> Result<Option<Tensor>> {
        let read =
            self.bytes.as_ref().map(|bytes| Tensor::read(bytes, self.dtype, &self.shape, ByteOrder::Little));
        read.transpose().map_err(|error| error.within(format_args!("tensor \"{}\"", self.name)))
    }

    pub fn layout(&self) -> GridLayout {
        let axis = match self.grid.as_ref().map(|grid| grid.granularity) {
            Some(Granularity::Channel { axis }) => axis,
            _ => 0,
        };
        GridLayout { ties_away: true, ..GridLayout::along(axis as i64) }
    }
}

impl<'a> Schema<'a> {
    pub fn new(file: &'a File, flat: &'a Flat<'a>) -> Result<Schema<'a>> {
        let mark = |mark: &[u8]| file.part(4, 4).is_ok_and(|own| own.starts_with(mark));
        let is_circle = mark(b"CIR0");
        ensure!(
            is_circle || mark(b"TFL3"),
            "it is not a TFLite or Circle model. Convert or download it again."
        );
        let name = |code: Table| {
            let (short, long) = (i32::from(code.byte(0)), code.int(3).unwrap_or(0));
            match if is_circle && short != 127 {
                short
            } else if is_circle {
                long
            } else {
                short.max(long)
            } {
                32 => format!("custom operator {}", code.text(1).unwrap_or_default()),
                code => operator_name(code),
            }
        };
        let (model, bytes_left) =
            (flat.root().ok_or_else(damaged)?, file.size().saturating_mul(16) + (64 << 20));
        Ok(Schema {
            file,
            model,
            is_circle,
            operator_names: model.tables(1).map(name).collect(),
            bytes_left: bytes_left.into(),
        })
    }

    pub fn subgraph(&self, index: usize) -> Result<Table<'a>> {
        self.model.table_at(2, index).ok_or_else(damaged)
    }

    pub fn signatures(&self) -> Vec<Table<'a>> {
        self.model.tables(7).collect()
    }

    fn data_type(&self, code: i8) -> Result<DType> {
        use DType::*;
        Ok(match (code, self.is_circle) {
            (0, _) => F32,
            (1, _) => F16,
            (2, _) => I32,
            (3, _) => U8,
            (4, _) => I64,
            (6, _) => Bool,
            (7, _) => I16,
            (9, _) => I8,
            (10, _) => F64,
            (12, _) => U64,
            (15, _) => U32,
            (16, _) => U16,
            (17, _) => I4,
            (18, _) => Bf16,
            (19, false) => I2,
            (20, false) | (-1, true) => U4,
            (5, _) => return Err(unsupported!("strings are not supported")),
            (13 | 14, _) => return Err(unsupported!("variables and lists of tensors are not supported")),
            _ => return Err(unsupported!("its type, number {code}, is not supported")),
        })
    }

    fn bytes(&self, tensor: Table) -> Result<Option<File>> {
        supported!(
            tensor.table(6).is_none(),
            "sparse weights are not supported. Convert it without sparsity."
        );
        match self.is_circle {
            true => supported!(tensor.byte(10) == 0, "compressed weights are not supported"),
            false => {
                supported!(tensor.int(10).unwrap_or(0) == 0, "weights in another file are not supported")
            }
        }
        let index = tensor.int(2).unwrap_or(0) as u32 as usize;
        let Some(buffer) = self.model.table_at(4, index) else {
            return if index == 0 { Ok(None) } else { Err(damaged()) };
        };
        let inside = || buffer.vector(0, 1).map(|(start, bytes)| (start as u64, bytes.len() as u64));
        let Some((offset, size)) = outside(buffer).or_else(inside).filter(|&(_, size)| size > 0) else {
            return Ok(None);
        };
        let part = self.file.part(offset, size).map_err(|_| damaged())?;
        self.bytes_left.set(self.bytes_left.get().checked_sub(size).ok_or_else(damaged)?);
        Ok(Some(part))
    }

    /// Its scales, and any zero points, are tensors of their own.
    fn block_grid(&self, subgraph: Table, details: Table, shape: &[usize], dtype: DType) -> Result<Grid> {
        let part = |field: usize| {
            let Some(tensor) = subgraph.table_at(0, details.int(field).unwrap_or(0) as usize) else {
                return Ok(None);
            };
            let (dtype, count) = (self.data_type(tensor.byte(1))?, shape::count(&sizes(tensor)?)?);
            self.bytes(tensor)?
                .map(|bytes| Tensor::read(&bytes, dtype, &[count], ByteOrder::Little))
                .transpose()
        };
        let size = shape::size(details.int(2).unwrap_or(0).into())?;
        supported!(
            size > 0 && !shape.is_empty() && details.ints(3).next().is_none(),
            "blocks must lie along its last axis"
        );
        let wanted = Granularity::Block { axis: shape.len() - 1, size }.scale_shape(shape);
        Grid::new(shape, dtype, &part(0)?.ok_or_else(damaged)?.reshape(&wanted)?, part(1)?.as_ref(), -1, size)
    }

    fn grid(
        &self,
        subgraph: Table,
        parameters: Table,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Option<Grid>> {
        let grid = match (parameters.byte(4), self.is_circle) {
            (0, _) => {
                let scales = Vec::from_iter(parameters.items(2).map(f32::from_le_bytes));
                if scales.is_empty() || scales == [0.0] {
                    return Ok(None);
                }
                let zeros = Some(Vec::from_iter(parameters.longs(3))).filter(|zeros| !zeros.is_empty());
                let (low, high) = dtype.range();
                ensure!(
                    zeros.iter().flatten().all(|zero| (low..=high).contains(zero)),
                    "its zero point is not a {dtype}"
                );
                // Converters have left a weight's axis on its bias.
                let axis = if shape.len() == 1 { 0 } else { parameters.int(6).unwrap_or(0).into() };
                let (scales, zeros) = (
                    Tensor::new(DType::F32, &[scales.len()], scales)?,
                    zeros.map(|zeros| Tensor::integers(&zeros)),
                );
                Grid::new(
                    shape,
                    if dtype == DType::I64 { DType::I32 } else { dtype },
                    &scales,
                    zeros.as_ref(),
                    axis,
                    0,
                )?
            }
            (2, false) | (3, true) => {
                self.block_grid(subgraph, parameters.table(5).ok_or_else(damaged)?, shape, dtype)?
            }
            _ => return Err(unsupported!("its kind of quantization is not supported")),
        };
        ensure!(
            grid.scales.iter().all(|scale| scale.is_finite() && *scale >= 0.0),
            "its scale is negative or not finite"
        );
        Ok(Some(Grid { code: dtype, ties_away: true, ..grid }))
    }

    pub fn tensor(&self, subgraph: Table, index: usize) -> Result<TensorInfo> {
        let tensor = subgraph.table_at(0, index).ok_or_else(damaged)?;
        let name = Some(String::from_utf8_lossy(tensor.bytes(3))).filter(|name| !name.is_empty());
        let name = name.map_or_else(|| format!("tensor_{index}"), String::from);
        let read = || {
            let (dtype, shape) = (self.data_type(tensor.byte(1))?, sizes(tensor)?);
            let bytes =
                self.bytes(tensor)?.or_else(|| shape.contains(&0).then(|| File::from_bytes("", Vec::new())));
            let open = Vec::from_iter(tensor.ints(7).take(MAX_RANK).map(|size| size < 0));
            let dim = |(axis, &size)| {
                if open.get(axis) == Some(&true) { Dim::Dynamic(String::new()) } else { Dim::Fixed(size) }
            };
            let may_be_coded =
                !dtype.is_float() && dtype != DType::Bool && (dtype.bits() <= 16 || bytes.is_some());
            let grid = tensor
                .table(4)
                .filter(|_| may_be_coded)
                .map_or(Ok(None), |own| self.grid(subgraph, own, &shape, dtype))?;
            let declared = Declared { dtype, shape: Some(shape.iter().enumerate().map(dim).collect()) };
            Ok(TensorInfo { name: name.clone(), dtype, shape, declared, grid, bytes })
        };
        read().map_err(|error: Error| error.within(format_args!("tensor \"{name}\"")))
    }

    pub fn operators(&'a self, subgraph: Table<'a>) -> impl Iterator<Item = Result<Operator<'a>>> {
        subgraph.tables(3).map(|operator| {
            Ok(Operator {
                name: self.operator_names.get(operator.int(0).unwrap_or(0) as usize).ok_or_else(damaged)?,
                inputs: operator.ints(1).map(|index| (index != -1).then_some(index as usize)).collect(),
                outputs: operator.ints(2).map(|index| index as usize).collect(),
                options_tag: operator.byte(3) as u8,
                options: operator.table(4),
            })
        })
    }
}

fn sizes(tensor: Table) -> Result<Vec<usize>> {
    let sizes = shape::sizes(&Vec::from_iter(tensor.ints(0).take(MAX_RANK + 1).map(i64::from)))?;
    shape::count(&sizes).map(|_| sizes)
}
