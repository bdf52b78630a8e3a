//! ExecuTorch's ETDump: events that point into `debug_output.bin`, and that an ETRecord ties to the graph.

use super::{Dump, Entry, Inference, Key};
use crate::error::Result;
use crate::flat::{Flat, Table};
use crate::graph::Graph;
use crate::import::torch::Provenance;
use crate::limits::{MAX_RANK, MAX_TABLE_BYTES};
use crate::source::File;
use crate::tensor::{DType, shape};
use std::collections::{BTreeSet, HashMap, HashSet};

pub fn is_etdump(file: &File) -> bool {
    file.has_extension("etdp") || file.part(8, 4).is_ok_and(|mark| mark.starts_with(b"ED00"))
}

/// ExecuTorch's numbers for types.
pub fn scalar_type(code: u8) -> Result<DType> {
    use DType::*;
    let known = [
        (0, U8),
        (1, I8),
        (2, I16),
        (3, I32),
        (4, I64),
        (5, F16),
        (6, F32),
        (7, F64),
        (11, Bool),
        (15, Bf16),
        (22, U16),
        (27, U16),
    ];
    let found = known.into_iter().find(|&(own, _)| own == code);
    found
        .map(|(_, dtype)| dtype)
        .ok_or_else(|| unsupported!("it has a tensor of type number {code}, which is not supported"))
}

fn instruction(event: Table, id: usize) -> i64 {
    event.scalar(id).map_or(-1, i32::from_le_bytes).into()
}

fn tensors_in(value: Table) -> impl Iterator<Item = Table> {
    value.table(1).into_iter().chain(value.table(2).into_iter().flat_map(|list| list.tables(0)))
}

/// A tensor's type and shape, and its offset and size in the buffer.
fn place_of(tensor: Table) -> Result<(DType, Vec<usize>, u64, u64)> {
    let dtype = scalar_type(tensor.scalar(0).map_or(0, u8::from_le_bytes))?;
    let sizes = shape::sizes(&tensor.longs(1).take(MAX_RANK + 1).collect::<Vec<_>>())?;
    let size = dtype.stored_bytes(shape::count(&sizes)?);
    Ok((dtype, sizes, if size == 0 { 0 } else { tensor.scalar(3).map_or(0, u64::from_le_bytes) }, size))
}

struct Reader<'a> {
    buffer: &'a File,
    graph: &'a Graph,
    provenance: &'a Provenance,
    /// Delegates that logged no tensor of their own.
    silent: BTreeSet<&'a str>,
    times: HashMap<String, f64>,
}

impl<'a> Reader<'a> {
    fn entry(&self, tensor: Table, label: &str) -> Result<Entry> {
        let (dtype, sizes, offset, size) = place_of(tensor)?;
        let part = self.buffer.part(offset, size)?;
        let strides = shape::sizes(&tensor.longs(2).take(MAX_RANK).collect::<Vec<_>>()).unwrap_or_default();
        Ok(Entry::strided(label, part, dtype, sizes, &strides))
    }

    fn entries(&self, value: Table, label: &str) -> Result<Vec<Entry>> {
        tensors_in(value).map(|tensor| self.entry(tensor, label)).collect()
    }

    fn nodes_of(&self, handles: &'a [i64]) -> impl Iterator<Item = &'a (String, Vec<String>)> + use<'a> {
        let nodes = &self.provenance.nodes;
        handles.iter().filter_map(|handle| nodes.get(handle)).flatten()
    }

    /// The tensor that a delegate's name stands for: `<node>@<output>`, or with `_` in older releases.
    fn delegated(&self, instruction: i64, name: &str) -> Option<&'a String> {
        let map = &self.provenance.delegates.get(&instruction)?.delegate_map;
        let handles = map.get(name).or_else(|| map.get(name.strip_prefix("output_")?))?;
        let output = name.rsplit_once(['@', '_']).and_then(|(_, index)| index.parse().ok()).unwrap_or(0);
        self.nodes_of(handles).next()?.1.get(output)
    }

    /// Nodes that share a handle ran in their order. Views usually have no instruction.
    fn on_cpu(
        &self,
        instruction: i64,
        op: Option<&str>,
        done: &mut HashSet<&'a String>,
    ) -> Option<&'a [String]> {
        let mut waiting = self
            .nodes_of(self.provenance.handles.get(&instruction)?)
            .filter(|(_, outputs)| outputs.first().is_some_and(|first| !done.contains(first)));
        let (_, outputs) = waiting.find(|(own, _)| op.map_or(own != "view_copy", |op| own == op))?;
        done.insert(&outputs[0]);
        Some(outputs)
    }

    fn inference(&mut self, block: Table) -> Result<Inference> {
        let profiles = || block.tables(3).filter_map(|event| event.table(0));
        let operators: HashMap<i64, &str> = profiles()
            .filter_map(|event| {
                Some((instruction(event, 2), event.text(0)?.strip_prefix("native_call_")?.split('.').next()?))
            })
            .collect();
        let (mut inference, mut done, mut made_by, mut arguments) =
            (Inference::default(), HashSet::new(), HashMap::new(), Vec::new());
        let (mut logged, mut outputs) = (HashSet::new(), 0..);
        for event in block.tables(3).filter_map(|event| event.table(2)) {
            let (Some(value), id) = (event.table(2), instruction(event, 1)) else { continue };
            let entries = self.entries(value, event.text(4).unwrap_or("a tensor"))?;
            if value.table(7).and_then(|flag| flag.scalar(0)) == Some([1]) {
                inference.tensors.extend(
                    entries.into_iter().zip(&mut outputs).map(|(entry, index)| (Key::Output(index), entry)),
                );
                continue;
            }
            ensure!(
                self.provenance.handles.contains_key(&id),
                "it is from another model: the ETRecord has no instruction {id}. Give the two from the same export."
            );
            match (self.provenance.delegates.contains_key(&id), event.text(4)) {
                (true, Some(name)) => {
                    logged.insert(id);
                    inference.tensors.extend(
                        self.delegated(id, name)
                            .map(|name| Key::Layer(name.clone()))
                            .into_iter()
                            .zip(entries),
                    );
                }
                (true, None) => arguments.extend(entries.into_iter().filter(|_| id == 0)),
                (false, _) => {
                    let names = self.on_cpu(id, operators.get(&id).copied(), &mut done).unwrap_or_default();
                    made_by.extend(names.first().map(|first| (id, first)));
                    inference.tensors.extend(names.iter().map(|name| Key::Exact(name.clone())).zip(entries));
                }
            }
        }
        for event in profiles() {
            let (id, [start, end]) = (
                instruction(event, 2),
                [6, 7].map(|field| event.scalar(field).map_or(0, u64::from_le_bytes)),
            );
            let on_cpu = made_by.get(&id).copied().filter(|_| event.text(0) == Some("OPERATOR_CALL"));
            if let Some(name) = on_cpu.or_else(|| self.delegated(id, event.text(4)?)) {
                *self.times.entry(name.clone()).or_default() += end.saturating_sub(start) as f64;
            }
        }
        self.silent.extend(
            self.provenance
                .delegates
                .iter()
                .filter(|(id, _)| !logged.contains(id))
                .map(|(_, delegate)| &*delegate.name),
        );
        inference.inputs = self.inputs_among(&arguments);
        Ok(inference)
    }

    /// A first instruction that is a delegate logs its inputs, and then its outputs. They serve if type and shape tell them apart.
    fn inputs_among(&self, arguments: &[Entry]) -> Option<Vec<Entry>> {
        let leading =
            arguments.get(..self.graph.inputs.len()).filter(|leading| leading.len() < arguments.len())?;
        let only_fit = |&input: &usize| {
            let declared = self.graph.values[input].declared.as_ref()?;
            let mut fitting = leading.iter().filter(|entry| entry.fits(declared));
            fitting.next().filter(|_| fitting.next().is_none()).cloned()
        };
        self.graph.inputs.iter().map(only_fit).collect()
    }
}

/// Hands `visit` the block of each inference.
fn each_block(file: &File, mut visit: impl FnMut(Table) -> Result<()>) -> Result<()> {
    ensure!(file.size() <= MAX_TABLE_BYTES, "it is past the limit of 256 MiB for an ETDump");
    let bytes = file.read_all()?;
    let body =
        bytes.split_first_chunk().and_then(|(length, body)| body.get(..u32::from_le_bytes(*length) as usize));
    let flat = Flat::new(body.filter(|body| body.get(4..8) == Some(b"ED00")).unwrap_or_default());
    let root = flat
        .root()
        .ok_or_else(|| invalid!("it is cut short, or is not an ETDump. Pull it from the device again."))?;
    let mut blocks =
        root.tables(1).filter(|block| block.tables(3).any(|event| event.table(2).is_some())).peekable();
    ensure!(
        blocks.peek().is_some(),
        "it holds no tensors. Run the model with --dump_intermediate_outputs and a debug buffer."
    );
    blocks.try_for_each(&mut visit)?;
    ensure!(!flat.is_damaged(), "it is damaged");
    Ok(())
}

/// How much an ETDump holds.
#[derive(Default)]
pub struct Extent {
    pub inferences: usize,
    /// Of its buffer. The runner writes more, which is whatever was in the device's memory.
    pub bytes: u64,
}

impl Extent {
    pub fn of(file: &File) -> Result<Extent> {
        let mut extent = Extent::default();
        each_block(file, |block| {
            extent.inferences += 1;
            for tensor in block.tables(3).filter_map(|event| event.table(2)?.table(2)).flat_map(tensors_in) {
                let (.., offset, size) = place_of(tensor)?;
                extent.bytes = extent.bytes.max(offset.saturating_add(size));
            }
            Ok(())
        })?;
        Ok(extent)
    }
}

/// `parts` are ETDumps in the order of their inferences, each with its buffer. There is at least one.
pub fn read(parts: &[(&File, &File)], graph: &Graph, provenance: &Provenance) -> Result<Dump> {
    let (first, buffer) = parts[0];
    let mut reader = Reader { buffer, graph, provenance, silent: BTreeSet::new(), times: HashMap::new() };
    let mut inferences = Vec::new();
    for &(file, buffer) in parts {
        reader.buffer = buffer;
        let needed = Extent::of(file).map_err(|error| error.within(&file.path))?.bytes;
        buffer
            .part(0, needed)
            .map_err(|error| error.within(&buffer.path).advise("Pull it from the device again."))?;
        each_block(file, |block| reader.inference(block).map(|inference| inferences.push(inference)))
            .map_err(|error| error.within(&file.path))?;
    }
    reader.times.values_mut().for_each(|time| *time /= inferences.len() as f64);
    let mut backends = HashMap::new();
    for (id, handles) in &provenance.handles {
        let backend = provenance.delegates.get(id).map_or("CPU", |delegate| &delegate.name);
        backends.extend(
            reader
                .nodes_of(handles)
                .flat_map(|(_, outputs)| outputs)
                .map(|name| (name.clone(), backend.to_string())),
        );
    }
    let notes = reader.silent.iter().map(|backend| match *backend {
        "QnnBackend" => "QnnBackend logged no inner tensors. Compile the model with dump_intermediate_outputs to see its layers.".into(),
        _ => format!("{backend} logs no inner tensors, so its layers cannot be compared. Export without that delegate to see them."),
    });
    Ok(Dump {
        path: first.path.clone(),
        inferences,
        notes: notes.collect(),
        backends,
        times: reader.times,
        ..Dump::default()
    })
}
