//! ExecuTorch's ETDump: events that point into `debug_output.bin`, and that an ETRecord ties to the graph.

use super::{Dump, Entry, Inference, Key};
use crate::error::Result;
use crate::formats::executorch::etdump::{EtDump, LoggedTensor, LoggedValue, Run, Timing};
use crate::formats::torch::Provenance;
use crate::graph::Graph;
use crate::source::File;
use std::collections::{BTreeSet, HashMap, HashSet};

struct Reader<'a> {
    buffer: &'a File,
    graph: &'a Graph,
    provenance: &'a Provenance,
    /// Delegates that logged no tensor of their own.
    silent: BTreeSet<&'a str>,
    times: HashMap<String, f64>,
}

impl<'a> Reader<'a> {
    fn entries(&self, value: &LoggedValue) -> Result<Vec<Entry>> {
        let label = value.delegate_name.as_deref().unwrap_or("a tensor");
        let entry = |tensor: &LoggedTensor| {
            let part = self.buffer.part(tensor.offset, tensor.bytes)?;
            Ok(Entry::strided(
                label,
                part,
                tensor.dtype,
                tensor.shape.clone(),
                &tensor.strides,
            ))
        };
        value.tensors.iter().map(entry).collect()
    }

    fn nodes_of(
        &self,
        handles: &'a [i64],
    ) -> impl Iterator<Item = &'a (String, Vec<String>)> + use<'a> {
        let nodes = &self.provenance.nodes;
        handles
            .iter()
            .filter_map(|handle| nodes.get(handle))
            .flatten()
    }

    /// The tensor that a delegate's name stands for: `<node>@<output>`, or with `_` in older releases.
    fn delegated(&self, instruction: i64, name: &str) -> Option<&'a String> {
        let map = &self.provenance.delegates.get(&instruction)?.delegate_map;
        let handles = map
            .get(name)
            .or_else(|| map.get(name.strip_prefix("output_")?))?;
        let output = name
            .rsplit_once(['@', '_'])
            .and_then(|(_, index)| index.parse().ok())
            .unwrap_or(0);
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
        let (_, outputs) =
            waiting.find(|(kind, _)| op.map_or(kind != "view_copy", |op| kind == op))?;
        done.insert(&outputs[0]);
        Some(outputs)
    }

    fn inference(&mut self, run: &Run) -> Result<Inference> {
        let operators: HashMap<i64, &str> = run
            .timings
            .iter()
            .filter_map(|timing| {
                Some((
                    timing.instruction,
                    timing
                        .name
                        .as_deref()?
                        .strip_prefix("native_call_")?
                        .split('.')
                        .next()?,
                ))
            })
            .collect();
        let (mut inference, mut done, mut made_by, mut arguments) = (
            Inference::default(),
            HashSet::new(),
            HashMap::new(),
            Vec::new(),
        );
        let (mut logged, mut outputs) = (HashSet::new(), 0..);
        for value in &run.values {
            let (id, entries) = (value.instruction, self.entries(value)?);
            if value.is_output {
                inference.tensors.extend(
                    entries
                        .into_iter()
                        .zip(&mut outputs)
                        .map(|(entry, index)| (Key::Output(index), entry)),
                );
                continue;
            }
            ensure!(
                self.provenance.handles.contains_key(&id),
                "it is from another model: the ETRecord has no instruction {id}. Give the two from the same export."
            );
            match (
                self.provenance.delegates.contains_key(&id),
                value.delegate_name.as_deref(),
            ) {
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
                    let names = self
                        .on_cpu(id, operators.get(&id).copied(), &mut done)
                        .unwrap_or_default();
                    made_by.extend(names.first().map(|first| (id, first)));
                    inference.tensors.extend(
                        names
                            .iter()
                            .map(|name| Key::Exact(name.clone()))
                            .zip(entries),
                    );
                }
            }
        }
        for Timing {
            name,
            instruction,
            delegate_name,
            ticks,
        } in &run.timings
        {
            let on_cpu = made_by
                .get(instruction)
                .copied()
                .filter(|_| name.as_deref() == Some("OPERATOR_CALL"));
            if let Some(name) =
                on_cpu.or_else(|| self.delegated(*instruction, delegate_name.as_deref()?))
            {
                *self.times.entry(name.clone()).or_default() += *ticks as f64;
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
        let leading = arguments
            .get(..self.graph.inputs.len())
            .filter(|leading| leading.len() < arguments.len())?;
        let only_fit = |&input: &usize| {
            let declared = self.graph.values[input].declared.as_ref()?;
            let mut fitting = leading.iter().filter(|entry| entry.fits(declared));
            fitting.next().filter(|_| fitting.next().is_none()).cloned()
        };
        self.graph.inputs.iter().map(only_fit).collect()
    }
}

/// `parts` are ETDumps in the order of their inferences, each with its buffer. There is at least one.
pub fn read(parts: &[(&File, &File)], graph: &Graph, provenance: &Provenance) -> Result<Dump> {
    let (first, buffer) = parts[0];
    let mut reader = Reader {
        buffer,
        graph,
        provenance,
        silent: BTreeSet::new(),
        times: HashMap::new(),
    };
    let mut inferences = Vec::new();
    for &(file, buffer) in parts {
        reader.buffer = buffer;
        let dump = EtDump::read(file).map_err(|error| error.within(&file.path))?;
        buffer.part(0, dump.buffer_bytes()).map_err(|error| {
            error
                .within(&buffer.path)
                .advise("Pull it from the device again.")
        })?;
        for run in &dump.runs {
            inferences.push(
                reader
                    .inference(run)
                    .map_err(|error| error.within(&file.path))?,
            );
        }
    }
    reader
        .times
        .values_mut()
        .for_each(|time| *time /= inferences.len() as f64);
    let mut backends = HashMap::new();
    for (id, handles) in &provenance.handles {
        let backend = provenance
            .delegates
            .get(id)
            .map_or("CPU", |delegate| &delegate.name);
        backends.extend(
            reader
                .nodes_of(handles)
                .flat_map(|(_, outputs)| outputs)
                .map(|name| (name.clone(), backend.to_string())),
        );
    }
    let notes = reader.silent.iter().map(|backend| match *backend {
        "QnnBackend" => "QnnBackend logged no intermediate outputs. Compile the model with dump_intermediate_outputs to see its layers.".into(),
        _ => format!("{backend} logs no intermediate outputs, so its layers cannot be compared. Export without that delegate to see them."),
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
