//! The tables of a TFLite or Circle file. The two share their fields, but for those that ask `is_circle`.

use super::names::operator_name;
use super::sparse::Sparsity;
use crate::error::{Error, Result};
use crate::flatbuffers::ReadBudget;
use crate::flatbuffers::tflite::{
    BlockwiseQuantizationRef, BufferRef, BuiltinOptionsRef, ModelRef, MoreOptionsRef,
    OperatorCodeRef, OperatorRef, QuantizationDetailsRef, QuantizationParametersRef, SubGraphRef,
    TensorRef,
};
use crate::graph::{Declared, Dim, QuantLayout};
use crate::limits::MAX_RANK;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Granularity, QuantParams, Tensor, shape};
use planus::{ReadAsRoot, Vector};

pub const CUSTOM_PREFIX: &str = "custom operator ";

pub fn damaged() -> Error {
    invalid!("it is cut short or damaged. Convert or download the model again.")
}

/// A field whose offset leads outside of the file is an error.
pub fn field<T>(read: planus::Result<T>) -> Result<T> {
    read.map_err(|_| damaged())
}

fn table_at<'a, T>(
    tables: planus::Result<Option<Vector<'a, planus::Result<T>>>>,
    index: usize,
) -> Result<Option<T>>
where
    planus::Result<T>: planus::VectorRead<'a>,
{
    field(tables)?
        .and_then(|tables| tables.get(index))
        .map(field)
        .transpose()
}

/// Without the buffers that lie after it, as they do in a large model.
pub fn flatbuffer_of(file: &File) -> Result<Vec<u8>> {
    const FIRST_READ: u64 = 16 << 20;
    let head = file.part(0, file.size().min(FIRST_READ))?.read_all()?;
    // Some tables may lie past the head. That is no error yet.
    let buffers = ModelRef::read_as_root(&head)
        .and_then(|model| model.buffers())
        .ok()
        .flatten();
    let offsets = buffers
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|buffer| Some(outside(buffer).ok()??.start));
    let end = offsets.min().unwrap_or(u64::MAX).min(file.size());
    if end <= FIRST_READ {
        Ok(head)
    } else {
        file.part(0, end.min((1 << 31) - 1))?.read_all()
    }
}

/// Where a buffer's bytes are in the file, if they come after the FlatBuffer.
fn outside(buffer: BufferRef) -> Result<Option<std::ops::Range<u64>>> {
    let (offset, size) = (field(buffer.offset())?, field(buffer.size())?);
    Ok((offset > 1).then_some(offset..offset.saturating_add(size)))
}

pub struct Schema<'a> {
    file: &'a File,
    flatbuffer: &'a [u8],
    pub model: ModelRef<'a>,
    pub is_circle: bool,
    operator_names: Vec<String>,
    pub budget: ReadBudget,
    /// Apart from the other, since tensors may well share a buffer.
    weight_budget: ReadBudget,
}

pub struct TensorInfo {
    pub name: String,
    pub dtype: DType,
    /// As it was at conversion.
    pub shape: Vec<usize>,
    pub declared: Declared,
    pub params: Option<QuantParams>,
    /// A recurrent layer's state.
    pub is_variable: bool,
    /// For a constant.
    pub bytes: Option<File>,
    pub sparsity: Option<Sparsity>,
}

pub struct Operator<'a> {
    pub name: &'a str,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// An error if they are of a kind that is not read, which matters only to an operator that asks for them.
    pub options: planus::Result<Option<BuiltinOptionsRef<'a>>>,
    pub custom_options: &'a [u8],
    /// Of a StableHLO composite: its name, and the subgraph that computes it.
    pub composite: Option<(String, i32)>,
}

impl TensorInfo {
    /// As stored: codes, if it is quantized.
    pub fn read(&self) -> Result<Option<Tensor>> {
        let read = self.bytes.as_ref().map(|bytes| match &self.sparsity {
            Some(sparsity) => sparsity.densify(bytes, self.dtype, &self.shape),
            None => Tensor::read(bytes, self.dtype, &self.shape, ByteOrder::Little),
        });
        read.transpose()
            .map_err(|error| error.within(format_args!("tensor \"{}\"", self.name)))
    }

    pub fn layout(&self) -> QuantLayout {
        let axis = match self.params.as_ref().map(|params| params.granularity) {
            Some(Granularity::Channel { axis }) => axis,
            _ => 0,
        };
        QuantLayout {
            ties_away: true,
            ..QuantLayout::along(axis as i64)
        }
    }
}

impl<'a> Schema<'a> {
    pub fn new(file: &'a File, flatbuffer: &'a [u8]) -> Result<Schema<'a>> {
        let mark = |mark: &[u8]| {
            file.part(4, 4)
                .is_ok_and(|identifier| identifier.starts_with(mark))
        };
        let is_circle = mark(b"CIR0");
        ensure!(
            is_circle || mark(b"TFL3"),
            "it is not a TFLite or Circle model. Convert or download it again."
        );
        let mut schema = Schema {
            file,
            flatbuffer,
            model: field(ModelRef::read_as_root(flatbuffer))?,
            is_circle,
            operator_names: Vec::new(),
            budget: ReadBudget::for_file_of(flatbuffer.len() as u64),
            weight_budget: ReadBudget::for_file_of(file.size()),
        };
        let codes = field(schema.model.operator_codes())?.into_iter().flatten();
        schema.operator_names = codes
            .map(|code| schema.name_of(field(code)?))
            .collect::<Result<_>>()?;
        Ok(schema)
    }

    fn name_of(&self, code: OperatorCodeRef) -> Result<String> {
        const CUSTOM: i32 = 32;
        /// In the one-byte field, it says that the code is in the wider one.
        const PLACEHOLDER: i32 = 127;
        let (short, long) = (
            i32::from(field(code.deprecated_builtin_code())?),
            field(code.builtin_code())?,
        );
        let number = match short {
            _ if !self.is_circle => short.max(long),
            PLACEHOLDER => long,
            _ => short,
        };
        Ok(match number {
            CUSTOM => format!(
                "{CUSTOM_PREFIX}{}",
                self.budget
                    .text(field(code.custom_code())?)?
                    .unwrap_or_default()
            ),
            number => operator_name(number),
        })
    }

    /// The places of an operator among the model's operator codes.
    pub fn codes_of(&self, name: &str) -> Vec<usize> {
        Vec::from_iter(
            (0..self.operator_names.len()).filter(|&index| self.operator_names[index] == name),
        )
    }

    pub fn subgraph(&self, index: usize) -> Result<SubGraphRef<'a>> {
        table_at(self.model.subgraphs(), index)?.ok_or_else(damaged)
    }

    pub fn indices(&self, vector: planus::Result<Option<Vector<'a, i32>>>) -> Result<Vec<i32>> {
        self.budget.items(field(vector)?)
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
            (13 | 14, _) => {
                return Err(unsupported!(
                    "variables and lists of tensors are not supported"
                ));
            }
            _ => return Err(unsupported!("its type, number {code}, is not supported")),
        })
    }

    fn bytes(&self, tensor: TensorRef) -> Result<Option<File>> {
        let storage = field(tensor.external_buffer())?;
        match self.is_circle {
            true => supported!(storage as u8 == 0, "compressed weights are not supported"),
            false => supported!(storage == 0, "weights in another file are not supported"),
        }
        let index = field(tensor.buffer())? as usize;
        let Some(buffer) = table_at(self.model.buffers(), index)? else {
            return if index == 0 { Ok(None) } else { Err(damaged()) };
        };
        let inside = field(buffer.data())?.map(|data| {
            let start = (data.as_ptr().addr() - self.flatbuffer.as_ptr().addr()) as u64;
            start..start + data.len() as u64
        });
        let Some(range) = outside(buffer)?
            .or(inside)
            .filter(|range| !range.is_empty())
        else {
            return Ok(None);
        };
        let part = self
            .file
            .part(range.start, range.end - range.start)
            .map_err(|_| damaged())?;
        self.weight_budget.spend(part.size())?;
        Ok(Some(part))
    }

    /// Its scales, and any zero points, are tensors of their own.
    fn block_params(
        &self,
        subgraph: SubGraphRef,
        details: BlockwiseQuantizationRef,
        shape: &[usize],
        dtype: DType,
    ) -> Result<QuantParams> {
        let part = |index: planus::Result<i32>| {
            let Some(tensor) = table_at(subgraph.tensors(), field(index)? as usize)? else {
                return Ok(None);
            };
            let (dtype, count) = (
                self.data_type(field(tensor.data_type())?)?,
                shape::count(&sizes(tensor)?)?,
            );
            self.bytes(tensor)?
                .map(|bytes| Tensor::read(&bytes, dtype, &[count], ByteOrder::Little))
                .transpose()
        };
        let size = shape::size(field(details.block_size())?.into())?;
        supported!(
            size > 0
                && !shape.is_empty()
                && field(details.block_shape())?.is_none_or(|sizes| sizes.is_empty()),
            "blocks must lie along its last axis"
        );
        let wanted = Granularity::Block {
            axis: shape.len() - 1,
            size,
        }
        .scale_shape(shape);
        let scales = part(details.scales())?
            .ok_or_else(damaged)?
            .reshape(&wanted)?;
        QuantParams::new(
            shape,
            dtype,
            &scales,
            part(details.zero_points())?.as_ref(),
            -1,
            size,
        )
    }

    fn params(
        &self,
        subgraph: SubGraphRef,
        parameters: QuantizationParametersRef,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Option<QuantParams>> {
        let params = match (parameters.details(), self.is_circle) {
            (Ok(None), _) => {
                let scales = self.budget.items(field(parameters.scale())?)?;
                if scales.is_empty() || scales == [0.0] {
                    return Ok(None);
                }
                let zeros = Some(self.budget.items(field(parameters.zero_point())?)?)
                    .filter(|zeros| !zeros.is_empty());
                let (low, high) = dtype.range();
                ensure!(
                    zeros
                        .iter()
                        .flatten()
                        .all(|zero| (low..=high).contains(zero)),
                    "its zero point is not a {dtype}"
                );
                // Converters have left a weight's axis on its bias.
                let axis = if shape.len() == 1 {
                    0
                } else {
                    field(parameters.quantized_dimension())?.into()
                };
                let (scales, zeros) = (
                    Tensor::new(DType::F32, &[scales.len()], scales)?,
                    zeros.map(|zeros| Tensor::integers(&zeros)),
                );
                QuantParams::new(
                    shape,
                    if dtype == DType::I64 {
                        DType::I32
                    } else {
                        dtype
                    },
                    &scales,
                    zeros.as_ref(),
                    axis,
                    0,
                )?
            }
            (Ok(Some(QuantizationDetailsRef::Blockwise(details))), false)
            | (Ok(Some(QuantizationDetailsRef::CircleBlockwise(details))), true) => {
                self.block_params(subgraph, details, shape, dtype)?
            }
            _ => return Err(unsupported!("its kind of quantization is not supported")),
        };
        ensure!(
            params
                .scales
                .iter()
                .all(|scale| scale.is_finite() && *scale >= 0.0),
            "its scale is negative or not finite"
        );
        Ok(Some(QuantParams {
            code: dtype,
            ties_away: true,
            ..params
        }))
    }

    pub fn tensor(&self, subgraph: SubGraphRef, index: usize) -> Result<TensorInfo> {
        let tensor = table_at(subgraph.tensors(), index)?.ok_or_else(damaged)?;
        let name = field(tensor.name())?.unwrap_or_default();
        self.budget.spend(name.len() as u64)?;
        let name = if name.is_empty() {
            format!("tensor_{index}")
        } else {
            String::from_utf8_lossy(name).into()
        };
        let read = || {
            let (dtype, shape) = (self.data_type(field(tensor.data_type())?)?, sizes(tensor)?);
            let bytes = self
                .bytes(tensor)?
                .or_else(|| shape.contains(&0).then(|| File::from_bytes("", Vec::new())));
            let open = Vec::from_iter(
                field(tensor.shape_signature())?
                    .into_iter()
                    .flatten()
                    .take(MAX_RANK)
                    .map(|size| size < 0),
            );
            let dim = |(axis, &size)| {
                if open.get(axis) == Some(&true) {
                    Dim::Dynamic(String::new())
                } else {
                    Dim::Fixed(size)
                }
            };
            let may_be_quantized = !dtype.is_float()
                && dtype != DType::Bool
                && (dtype.bits() <= 16 || bytes.is_some());
            let params = field(tensor.quantization())?
                .filter(|_| may_be_quantized)
                .map_or(Ok(None), |parameters| {
                    self.params(subgraph, parameters, &shape, dtype)
                })?;
            let declared = Declared {
                dtype,
                shape: Some(shape.iter().enumerate().map(dim).collect()),
            };
            let sparsity =
                field(tensor.sparsity())?.map(|table| Sparsity::read(table, &shape, &self.budget));
            Ok(TensorInfo {
                sparsity: sparsity.transpose()?,
                name: name.clone(),
                dtype,
                shape,
                declared,
                params,
                is_variable: field(tensor.is_variable())?,
                bytes,
            })
        };
        read().map_err(|error: Error| error.within(format_args!("tensor \"{name}\"")))
    }

    pub fn operator(&'a self, operator: OperatorRef<'a>) -> Result<Operator<'a>> {
        const ABSENT: i32 = -1;
        let options = operator.builtin_options();
        let listed_axes = match options {
            Ok(Some(BuiltinOptionsRef::ReshapeOptions(options))) => field(options.new_shape())?,
            Ok(Some(BuiltinOptionsRef::SqueezeOptions(options))) => field(options.squeeze_dims())?,
            _ => None,
        };
        self.budget.items(listed_axes)?;
        let composite = match operator.more_options() {
            Ok(Some(MoreOptionsRef::CompositeOptions(options))) => Some((
                self.budget
                    .text(field(options.name())?)?
                    .unwrap_or_default(),
                field(options.decomposition_subgraph_index())?,
            )),
            _ => None,
        };
        Ok(Operator {
            composite,
            custom_options: field(operator.custom_options())?.unwrap_or_default(),
            name: self
                .operator_names
                .get(field(operator.opcode_index())? as usize)
                .ok_or_else(damaged)?,
            inputs: self
                .indices(operator.inputs())?
                .into_iter()
                .map(|index| (index != ABSENT).then_some(index as usize))
                .collect(),
            outputs: self
                .indices(operator.outputs())?
                .into_iter()
                .map(|index| index as usize)
                .collect(),
            options,
        })
    }
}

fn sizes(tensor: TensorRef) -> Result<Vec<usize>> {
    let sizes = shape::sizes(&Vec::from_iter(
        field(tensor.shape())?
            .into_iter()
            .flatten()
            .take(MAX_RANK + 1)
            .map(i64::from),
    ))?;
    shape::count(&sizes).map(|_| sizes)
}
