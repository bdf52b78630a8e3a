//! New parameters and values for some tensors of a model. Every other byte stays, so fields that we do not know are kept.

use super::schema::{Schema, damaged};
use super::signature::Signature;
use super::{Arithmetic, build, read};
use crate::error::Result;
use crate::flatbuffers::tflite::{Buffer, QuantizationParameters};
use crate::source::File;
use crate::tensor::{DType, Granularity, QuantParams, Tensor};
use planus::WriteAsOffset;
use std::collections::HashMap;

/// The places of fields in their tables.
const MODEL_OPERATOR_CODES: usize = 1;
const MODEL_SUBGRAPHS: usize = 2;
const MODEL_BUFFERS: usize = 4;
const SUBGRAPH_TENSORS: usize = 0;
const TENSOR_BUFFER: usize = 2;
const TENSOR_QUANTIZATION: usize = 4;
const QUANTIZATION_SCALE: usize = 2;
const QUANTIZATION_ZERO_POINT: usize = 3;
const BUFFER_DATA: usize = 0;
const BUFFER_OFFSET: usize = 1;
const OPERATOR_CODE_VERSION: usize = 2;
/// The first version of FULLY_CONNECTED that takes a scale for each channel.
const PER_CHANNEL_FULLY_CONNECTED: u32 = 12;
const ALIGNMENT: usize = 16;

pub struct Patch {
    /// As in the imported graph.
    pub tensor: String,
    pub params: Option<QuantParams>,
    /// For a constant: its codes, or else its floats.
    pub values: Option<Tensor>,
}

/// planus reads values and builds whole buffers, but does not tell where a field lies.
struct Bytes(Vec<u8>);

impl Bytes {
    fn get<const N: usize>(&self, at: usize) -> Result<[u8; N]> {
        self.0
            .get(at..)
            .and_then(<[u8]>::first_chunk)
            .copied()
            .ok_or_else(damaged)
    }

    fn word(&self, at: usize) -> Result<usize> {
        Ok(u32::from_le_bytes(self.get(at)?) as usize)
    }

    fn put(&mut self, at: usize, bytes: &[u8]) -> Result<()> {
        let place = self
            .0
            .get_mut(at..)
            .and_then(|rest| rest.get_mut(..bytes.len()));
        place.ok_or_else(damaged)?.copy_from_slice(bytes);
        Ok(())
    }

    fn follow(&self, at: usize) -> Result<usize> {
        at.checked_add(self.word(at)?).ok_or_else(damaged)
    }

    /// Where a table's field is, unless it is left out.
    fn find(&self, table: usize, place: usize) -> Result<Option<usize>> {
        let back = i32::from_le_bytes(self.get(table)?) as isize;
        let vtable = table
            .checked_add_signed(back.wrapping_neg())
            .ok_or_else(damaged)?;
        let entry = |at: usize| {
            self.get(vtable.saturating_add(at))
                .map(|bytes| usize::from(u16::from_le_bytes(bytes)))
        };
        let offset = if 4 + 2 * place < entry(0)? {
            entry(4 + 2 * place)?
        } else {
            0
        };
        Ok((offset > 0).then_some(table + offset))
    }

    fn field(&self, table: usize, place: usize) -> Result<usize> {
        self.find(table, place)?.ok_or_else(damaged)
    }

    /// The start and the length of a table's vector.
    fn vector(&self, table: usize, place: usize) -> Result<(usize, usize)> {
        let start = self.follow(self.field(table, place)?)?;
        Ok((start.saturating_add(4), self.word(start)?))
    }

    fn item(&self, table: usize, place: usize, index: usize) -> Result<usize> {
        let (start, length) = self.vector(table, place)?;
        if index < length {
            self.follow(start.saturating_add(index.saturating_mul(4)))
        } else {
            Err(damaged())
        }
    }

    fn point(&mut self, from: usize, to: usize) -> Result<()> {
        let offset = i32::try_from(to - from)
            .map_err(|_| unsupported!("a model past 2 GiB cannot take larger tables"))?;
        self.put(from, &offset.to_le_bytes())
    }

    /// Returns where the table is.
    fn append<T>(&mut self, table: impl WriteAsOffset<T>) -> Result<usize> {
        let mut builder = planus::Builder::new();
        let built = builder.finish(table, None);
        // The builder aligns from the end of its buffer.
        let start = (self.0.len() + built.len()).next_multiple_of(ALIGNMENT) - built.len();
        self.0.resize(start, 0);
        self.0.extend(built);
        self.follow(start)
    }
}

struct Patcher<'a> {
    schema: &'a Schema<'a>,
    bytes: Bytes,
    model: usize,
    /// How many tensors have each buffer, and each vector of scales or of zero points.
    buffer_uses: HashMap<usize, usize>,
    vector_uses: HashMap<usize, usize>,
    /// Those of the file, and then the new ones.
    buffers: usize,
    added_buffers: Vec<Buffer>,
}

impl<'a> Patcher<'a> {
    fn new(schema: &'a Schema<'a>, bytes: Bytes) -> Result<Patcher<'a>> {
        let (model, mut buffer_uses, mut vector_uses) =
            (bytes.follow(0)?, HashMap::new(), HashMap::new());
        for subgraph in 0..bytes.vector(model, MODEL_SUBGRAPHS)?.1 {
            let subgraph = bytes.item(model, MODEL_SUBGRAPHS, subgraph)?;
            for index in 0..bytes
                .vector(subgraph, SUBGRAPH_TENSORS)
                .map_or(0, |(_, length)| length)
            {
                schema.budget.spend(size_of::<u32>() as u64)?;
                let tensor = bytes.item(subgraph, SUBGRAPH_TENSORS, index)?;
                if let Some(buffer) = bytes.find(tensor, TENSOR_BUFFER)? {
                    *buffer_uses.entry(bytes.word(buffer)?).or_default() += 1;
                }
                let table = bytes
                    .find(tensor, TENSOR_QUANTIZATION)?
                    .map(|at| bytes.follow(at))
                    .transpose()?;
                for place in [QUANTIZATION_SCALE, QUANTIZATION_ZERO_POINT] {
                    if let Some((start, _)) =
                        table.and_then(|table| bytes.vector(table, place).ok())
                    {
                        *vector_uses.entry(start).or_default() += 1;
                    }
                }
            }
        }
        let buffers = bytes.vector(model, MODEL_BUFFERS)?.1;
        Ok(Patcher {
            schema,
            bytes,
            model,
            buffer_uses,
            vector_uses,
            buffers,
            added_buffers: Vec::new(),
        })
    }

    fn set_params(
        &mut self,
        tensor: usize,
        old: Option<&QuantParams>,
        new: &QuantParams,
    ) -> Result<()> {
        let quantized_dimension = match new.granularity {
            Granularity::Tensor => 0,
            Granularity::Channel { axis } => axis as i32,
            Granularity::Block { .. } => {
                return Err(unsupported!("scales for blocks cannot be written"));
            }
        };
        let at = self.bytes.field(tensor, TENSOR_QUANTIZATION)?;
        let (table, zeros) = (
            self.bytes.follow(at)?,
            Vec::from_iter(new.zeros.iter().map(|&zero| i64::from(zero))),
        );
        let own_vector = |place: usize| {
            let (start, length) = self.bytes.vector(table, place).ok()?;
            (length == zeros.len() && self.vector_uses.get(&start) == Some(&1)).then_some(start)
        };
        let room = own_vector(QUANTIZATION_SCALE).zip(own_vector(QUANTIZATION_ZERO_POINT));
        if let Some((scales_at, zeros_at)) =
            room.filter(|_| old.is_some_and(|old| old.granularity == new.granularity))
        {
            self.bytes.put(
                scales_at,
                &Vec::from_iter(new.scales.iter().flat_map(|scale| scale.to_le_bytes())),
            )?;
            return self.bytes.put(
                zeros_at,
                &Vec::from_iter(zeros.iter().flat_map(|zero| zero.to_le_bytes())),
            );
        }
        let table = self.bytes.append(&QuantizationParameters {
            scale: Some(new.scales.clone()),
            zero_point: Some(zeros),
            quantized_dimension,
            ..QuantizationParameters::default()
        })?;
        self.bytes.point(at, table)
    }

    fn set_values(&mut self, tensor: usize, dtype: DType, values: &Tensor) -> Result<()> {
        let mut data = Vec::new();
        values.clone().cast(dtype)?.pack(&mut data)?;
        let at = self.bytes.field(tensor, TENSOR_BUFFER)?;
        let index = self.bytes.word(at)?;
        // The last of the tensors that share a buffer keeps it.
        if let Some(uses @ 2..) = self.buffer_uses.get_mut(&index) {
            *uses -= 1;
            let number = (self.buffers + self.added_buffers.len()) as u32;
            self.added_buffers.push(Buffer {
                data: Some(data),
                ..Buffer::default()
            });
            return self.bytes.put(at, &number.to_le_bytes());
        }
        let buffer = self.bytes.item(self.model, MODEL_BUFFERS, index)?;
        let outside = self
            .bytes
            .find(buffer, BUFFER_OFFSET)?
            .map(|at| self.bytes.get(at))
            .transpose()?;
        let start = match outside.map(u64::from_le_bytes) {
            Some(offset @ 2..) => usize::try_from(offset).map_err(|_| damaged())?,
            _ => self.bytes.vector(buffer, BUFFER_DATA)?.0,
        };
        self.bytes.put(start, &data)
    }

    /// An offset leads only forwards, so a longer list of buffers cannot follow the old ones. It goes before the whole file.
    fn finish(mut self) -> Result<Vec<u8>> {
        if self.added_buffers.is_empty() {
            return Ok(self.bytes.0);
        }
        let mut tables = (0..self.buffers)
            .map(|index| self.bytes.item(self.model, MODEL_BUFFERS, index))
            .collect::<Result<Vec<_>>>()?;
        for &table in &tables {
            supported!(
                self.bytes.find(table, BUFFER_OFFSET)?.is_none(),
                "tensors that share their values cannot be parted in this file"
            );
        }
        for buffer in std::mem::take(&mut self.added_buffers) {
            tables.push(self.bytes.append(&buffer)?);
        }
        with_buffers(&self.bytes, self.model, &tables)
    }

    fn require_per_channel_kernel(&mut self) -> Result<()> {
        for index in self.schema.codes_of("FULLY_CONNECTED") {
            let code = self.bytes.item(self.model, MODEL_OPERATOR_CODES, index)?;
            if let Some(at) = self.bytes.find(code, OPERATOR_CODE_VERSION)? {
                let version = (self.bytes.word(at)? as u32).max(PER_CHANNEL_FULLY_CONNECTED);
                self.bytes.put(at, &version.to_le_bytes())?;
            }
        }
        Ok(())
    }
}

/// The file, after a new root table that has these buffers and is otherwise like the old one.
fn with_buffers(old: &Bytes, model: usize, buffers: &[usize]) -> Result<Vec<u8>> {
    /// All are offsets but the first, which is the version.
    const FIELDS: usize = 10;
    const VTABLE: usize = 8;
    const ROOT: usize = VTABLE + 4 + 2 * FIELDS;
    const LIST: usize = ROOT + 4 + 4 * FIELDS;
    supported!(
        old.find(model, FIELDS)?.is_none(),
        "tensors that share their values cannot be parted in this file"
    );
    let shift = (LIST + 4 + 4 * buffers.len()).next_multiple_of(ALIGNMENT);
    let mut new = Bytes([&vec![0; shift][..], &old.0].concat());
    new.point(0, ROOT)?;
    new.put(4, &old.get::<4>(4)?)?;
    new.put(
        VTABLE,
        [ROOT - VTABLE, LIST - ROOT]
            .map(|size| (size as u16).to_le_bytes())
            .as_flattened(),
    )?;
    new.put(ROOT, &((ROOT - VTABLE) as u32).to_le_bytes())?;
    for place in 0..FIELDS {
        let (Some(from), at) = (old.find(model, place)?, ROOT + 4 + 4 * place) else {
            continue;
        };
        new.put(VTABLE + 4 + 2 * place, &((at - ROOT) as u16).to_le_bytes())?;
        match place {
            0 => new.put(at, &old.get::<4>(from)?)?,
            MODEL_BUFFERS => new.point(at, LIST)?,
            _ => new.point(at, shift + old.follow(from)?)?,
        }
    }
    new.put(LIST, &(buffers.len() as u32).to_le_bytes())?;
    for (index, table) in buffers.iter().enumerate() {
        new.point(LIST + 4 + 4 * index, shift + table)?;
    }
    Ok(new.0)
}

pub fn patched(file: &File, signature: Option<&str>, patches: &[Patch]) -> Result<Vec<u8>> {
    read(file, |schema| {
        let (signature, mut importer) = (
            Signature::choose(schema, signature)?,
            build::Importer::new(schema, Some(Arithmetic::Float)),
        );
        importer.subgraph(&signature)?;
        let (mut patcher, table) = (
            Patcher::new(schema, Bytes(file.read_all()?))?,
            schema.subgraph(signature.subgraph)?,
        );
        let subgraph = patcher
            .bytes
            .item(patcher.model, MODEL_SUBGRAPHS, signature.subgraph)?;
        for Patch {
            tensor,
            params,
            values,
        } in patches
        {
            let index = *importer.tensor_indices.get(tensor).ok_or_else(damaged)?;
            let (old, tensor) = (
                schema.tensor(table, index)?,
                patcher.bytes.item(subgraph, SUBGRAPH_TENSORS, index)?,
            );
            supported!(
                old.params.as_ref().map(|old| old.code) == params.as_ref().map(|new| new.code)
                    && values
                        .as_ref()
                        .is_none_or(|values| values.shape() == old.shape),
                "\"{}\" cannot take another type or shape",
                old.name
            );
            supported!(
                values.is_none() || old.sparsity.is_none(),
                "\"{}\" is sparse, and cannot take other values",
                old.name
            );
            if let Some(params) = params {
                patcher.set_params(tensor, old.params.as_ref(), params)?;
                if old.shape.len() == 2
                    && params.scales.len() > old.params.as_ref().map_or(0, |old| old.scales.len())
                {
                    patcher.require_per_channel_kernel()?;
                }
            }
            values
                .iter()
                .try_for_each(|values| patcher.set_values(tensor, old.dtype, values))?;
        }
        patcher.finish()
    })
}
