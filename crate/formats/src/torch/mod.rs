//! PyTorch programs: `.pt2` files from `torch.export.save`, and ExecuTorch's ETRecords.

mod build;
mod op;
mod ops;
pub mod pickle;
mod record;
mod schema;

pub use record::Provenance;

use crate::Summary;
use crate::archive::Archive;
use crate::error::Result;
use crate::graph::Graph;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Tensor, shape};
use schema::{Payloads, Program, TensorMeta, content, data_type, read_json};
use std::collections::HashMap;

const RECORD_MARK: &str = "ETRECORD_V0";
const PROGRAM: &str = "models/model.json";
const FLAT_PROGRAM: &str = "serialized_exported_program.json";

/// Weights by their names in the module. They are read only if the graph uses them. Of a tensor subclass, the attributes
/// that are given lead to an inner tensor.
type Weights = HashMap<String, Box<dyn Fn(&[String]) -> Result<Tensor>>>;

/// A view of a storage.
fn strided(
    storage: &File,
    dtype: DType,
    offset: usize,
    sizes: &[usize],
    strides: &[usize],
) -> Result<Tensor> {
    ensure!(
        sizes.len() == strides.len(),
        "it has {} sizes and {} strides",
        sizes.len(),
        strides.len()
    );
    if shape::count(sizes)? == 0 {
        return Tensor::collect::<f32>(dtype, sizes, &[]);
    }
    let reach = sizes
        .iter()
        .zip(strides)
        .fold(1usize, |reach, (size, stride)| {
            reach.saturating_add((size - 1).saturating_mul(*stride))
        });
    let part = storage.part(
        dtype.stored_bytes(offset),
        dtype.stored_bytes(shape::count(&[reach])?),
    )?;
    let values = Tensor::read(&part, dtype, &[reach], ByteOrder::Little)?;
    if strides == shape::strides(sizes) {
        return values.reshape(sizes);
    }
    values.view(
        0,
        sizes,
        &strides
            .iter()
            .map(|&stride| stride as isize)
            .collect::<Vec<_>>(),
    )
}

fn add_pickled(weights: &mut Weights, archive: &Archive, name: &str) -> Result<()> {
    let Some(file) = archive
        .has(name)
        .then(|| archive.member(name))
        .transpose()?
        .filter(|file| file.size() > 0)
    else {
        return Ok(());
    };
    for (key, stored) in pickle::read(&file)
        .map_err(|error| error.within(name))?
        .named_tensors()
    {
        weights.insert(key, Box::new(move |_| stored.read()));
    }
    Ok(())
}

fn add_payloads(weights: &mut Weights, archive: &Archive, folder: &str, kind: &str) -> Result<()> {
    let (folder, config) = (
        format!("{folder}data/{kind}/"),
        format!("model_{kind}_config.json"),
    );
    if !archive.has(&format!("{folder}{config}")) {
        return add_pickled(weights, archive, &format!("{folder}model.pt"));
    }
    for (key, payload) in
        read_json::<Payloads>(&archive.member(&format!("{folder}{config}"))?)?.config
    {
        let file = archive.member(&format!("{folder}{}", payload.path_name))?;
        let read = move |path: &[String]| match payload
            .tensor_meta
            .as_ref()
            .filter(|_| !payload.use_pickle)
        {
            Some(TensorMeta {
                dtype,
                sizes,
                strides,
                storage_offset,
            }) => {
                let size =
                    |value: &serde_json::Value| shape::size(content(value).as_i64().unwrap_or(-1));
                let all = |values: &[serde_json::Value]| {
                    values.iter().map(size).collect::<Result<Vec<_>>>()
                };
                strided(
                    &file,
                    data_type(*dtype)?,
                    size(storage_offset)?,
                    &all(sizes)?,
                    &all(strides)?,
                )
            }
            None => pickle::read(&file)?.inner_tensor(path),
        };
        weights.insert(key, Box::new(read));
    }
    Ok(())
}

/// The archive, and the entry of its graph.
fn open(file: &File) -> Result<(Archive, String)> {
    let archive = Archive::open(file)?;
    let entry = match archive.has(RECORD_MARK) {
        true => record::graph_entries(&archive).next(),
        false => archive
            .names()
            .find(|name| name.ends_with(PROGRAM) || *name == FLAT_PROGRAM),
    };
    let entry = entry.map(String::from).ok_or_else(|| {
        invalid!("it holds no exported program. Save one with torch.export.save.")
    })?;
    Ok((archive, entry))
}

pub fn looks_like_model(file: &File) -> bool {
    Archive::is_one(file) && !file.has_extension("npz") && open(file).is_ok()
}

pub fn summarize(file: &File) -> Result<Summary> {
    let (archive, entry) = open(file)?;
    let graph = read_json::<Program>(&archive.member(&entry)?)?
        .graph_module
        .graph;
    let (nodes, tensors) = (graph.nodes, graph.tensor_values.into_keys());
    let outputs = nodes.iter().flat_map(|node| &node.outputs);
    let made = std::collections::HashSet::<&str>::from_iter(
        outputs.filter_map(|output| output["as_tensor"]["name"].as_str()),
    );
    let (results, inputs) = tensors.partition(|name| made.contains(&**name));
    let quantizers = nodes.iter().filter(|node| node.is_quantizer()).count();
    let is_record = archive.has(RECORD_MARK);
    Ok(Summary {
        kind: if is_record {
            crate::ModelKind::EtRecord
        } else {
            crate::ModelKind::TorchProgram
        },
        nodes: nodes.len(),
        precision: crate::Precision::of(quantizers > 0, false),
        reduced_count: quantizers,
        inputs,
        results,
        // A record holds its weights three times, and in float too.
        weight_bytes: file.size() / if is_record { 3 } else { 1 },
        external_files: Vec::new(),
    })
}

/// The provenance is that of an ETRecord.
pub fn import(file: &File) -> Result<(Graph, Option<Provenance>)> {
    let (archive, entry) = open(file)?;
    if archive.has(RECORD_MARK) {
        return record::import(&archive, &entry)
            .map(|(graph, provenance)| (graph, Some(provenance)));
    }
    let mut weights = Weights::new();
    match entry.strip_suffix(PROGRAM) {
        Some(folder) => ["weights", "constants"]
            .into_iter()
            .try_for_each(|kind| add_payloads(&mut weights, &archive, folder, kind))?,
        None => ["serialized_state_dict.pt", "serialized_constants.pt"]
            .into_iter()
            .try_for_each(|name| add_pickled(&mut weights, &archive, name))?,
    }
    Ok((
        build::build(
            &read_json::<Program>(&archive.member(&entry)?)?.graph_module,
            &weights,
        )?,
        None,
    ))
}
