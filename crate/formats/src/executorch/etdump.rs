//! The events of an ETDump, whose tensors lie in a debug buffer of their own.

use super::scalar_type::scalar_type;
use crate::error::Result;
use crate::flatbuffers::ReadBudget;
use crate::flatbuffers::etdump::{DebugEventRef, ProfileEventRef, RootRef, RunDataRef, TensorRef};
use crate::limits::{MAX_RANK, MAX_TABLE_BYTES};
use crate::source::File;
use crate::tensor::{DType, shape};
use planus::ReadAsRoot;

pub struct EtDump {
    /// One for each inference that logged values.
    pub runs: Vec<Run>,
}

#[derive(Default)]
pub struct Run {
    pub timings: Vec<Timing>,
    pub values: Vec<LoggedValue>,
}

pub struct Timing {
    pub name: Option<String>,
    pub instruction: i64,
    /// What a delegate calls its own operator.
    pub delegate_name: Option<String>,
    pub ticks: u64,
}

pub struct LoggedValue {
    pub instruction: i64,
    pub delegate_name: Option<String>,
    /// It is an output of the model.
    pub is_output: bool,
    pub tensors: Vec<LoggedTensor>,
}

pub struct LoggedTensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    /// In the debug buffer.
    pub offset: u64,
    pub bytes: u64,
}

pub fn is_etdump(file: &File) -> bool {
    file.has_extension("etdp") || file.part(8, 4).is_ok_and(|mark| mark.starts_with(b"ED00"))
}

fn field<T>(read: planus::Result<T>) -> Result<T> {
    read.map_err(|_| invalid!("it is damaged. Pull it from the device again."))
}

fn read_tensor(tensor: TensorRef, budget: &ReadBudget) -> Result<LoggedTensor> {
    let dtype = scalar_type(field(tensor.scalar_type())?)?;
    let shape = shape::sizes(&Vec::from_iter(
        field(tensor.sizes())?
            .into_iter()
            .flatten()
            .take(MAX_RANK + 1),
    ))?;
    let strides = Vec::from_iter(
        field(tensor.strides())?
            .into_iter()
            .flatten()
            .take(MAX_RANK),
    );
    budget.spend(
        (size_of::<LoggedTensor>() + size_of_val(&shape[..]) + size_of_val(&strides[..])) as u64,
    )?;
    let bytes = dtype.stored_bytes(shape::count(&shape)?);
    let offset = if bytes == 0 {
        0
    } else {
        field(tensor.offset())?
    };
    Ok(LoggedTensor {
        dtype,
        shape,
        strides: shape::sizes(&strides).unwrap_or_default(),
        offset,
        bytes,
    })
}

fn read_value(event: DebugEventRef, budget: &ReadBudget) -> Result<Option<LoggedValue>> {
    let Some(value) = field(event.debug_entry())? else {
        return Ok(None);
    };
    let listed = field(value.tensor_list())?
        .map(|list| field(list.tensors()))
        .transpose()?;
    let tensors = field(value.tensor())?
        .map(Ok)
        .into_iter()
        .chain(listed.flatten().into_iter().flatten());
    Ok(Some(LoggedValue {
        instruction: field(event.instruction_id())?.into(),
        delegate_name: budget.text(field(event.delegate_debug_id_str())?)?,
        is_output: field(value.output())?.map_or(Ok(false), |flag| field(flag.is_set()))?,
        tensors: tensors
            .map(|tensor| read_tensor(field(tensor)?, budget))
            .collect::<Result<_>>()?,
    }))
}

fn read_timing(event: ProfileEventRef, budget: &ReadBudget) -> Result<Timing> {
    Ok(Timing {
        name: budget.text(field(event.name())?)?,
        instruction: field(event.instruction_id())?.into(),
        delegate_name: budget.text(field(event.delegate_debug_id_str())?)?,
        ticks: field(event.end_time())?.saturating_sub(field(event.start_time())?),
    })
}

fn read_run(data: RunDataRef, budget: &ReadBudget) -> Result<Run> {
    let mut run = Run::default();
    for event in field(data.events())?.into_iter().flatten() {
        budget.spend(size_of::<Timing>() as u64)?;
        let event = field(event)?;
        if let Some(timing) = field(event.profile_event())? {
            run.timings.push(read_timing(timing, budget)?);
        }
        if let Some(value) = field(event.debug_event())? {
            run.values.extend(read_value(value, budget)?);
        }
    }
    Ok(run)
}

impl EtDump {
    pub fn read(file: &File) -> Result<EtDump> {
        ensure!(
            file.size() <= MAX_TABLE_BYTES,
            "it is past the limit of 256 MiB for an ETDump"
        );
        let (bytes, budget) = (file.read_all()?, ReadBudget::for_file_of(file.size()));
        let root = bytes
            .split_first_chunk()
            .and_then(|(length, body)| body.get(..u32::from_le_bytes(*length) as usize))
            .filter(|body| body.get(4..8) == Some(b"ED00"))
            .and_then(|body| RootRef::read_as_root(body).ok())
            .ok_or_else(|| {
                invalid!("it is cut short, or is not an ETDump. Pull it from the device again.")
            })?;
        let mut runs = Vec::new();
        for data in field(root.run_data())?.into_iter().flatten() {
            runs.extend(
                Some(read_run(field(data)?, &budget)?).filter(|run| !run.values.is_empty()),
            );
        }
        ensure!(
            !runs.is_empty(),
            "it holds no tensors. Run the model with --dump_intermediate_outputs and a debug buffer."
        );
        Ok(EtDump { runs })
    }

    /// How much of the debug buffer it uses. The runner writes more, which is whatever was in the device's memory.
    pub fn buffer_bytes(&self) -> u64 {
        let tensors = self
            .runs
            .iter()
            .flat_map(|run| &run.values)
            .flat_map(|value| &value.tensors);
        tensors
            .map(|tensor| tensor.offset.saturating_add(tensor.bytes))
            .max()
            .unwrap_or(0)
    }
}
