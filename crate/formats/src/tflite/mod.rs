//! TFLite and Circle models: one reader with two dialects.

mod build;
mod excerpt;
mod integer;
mod names;
mod op;
mod ops;
mod options;
mod patch;
mod schema;
mod signature;
mod sparse;
mod tables;

pub use excerpt::excerpt;
pub use patch::{Patch, patched};

use super::Summary;
use crate::error::Result;
use crate::graph::Graph;
use crate::source::File;
use schema::{Schema, field, flatbuffer_of};
use signature::Signature;
use std::collections::BTreeSet;

choices! {
    /// How quantized operators compute.
    pub enum Arithmetic {
        /// Integer for TFLite, and float for Circle.
        #[default]
        Auto = "auto",
        /// As LiteRT's reference kernels do.
        Integer = "integer",
        /// In floats, with each result quantized and dequantized, as visq does.
        Float = "float",
    }
}

pub struct Imported {
    pub graph: Graph,
    /// How it computes, in words, if it is quantized.
    pub note: Option<String>,
    /// The one that was taken, if there are several.
    pub signature: Option<String>,
}

pub fn looks_like_model(file: &File) -> bool {
    file.part(4, 4)
        .is_ok_and(|mark| mark.starts_with(b"TFL3") || mark.starts_with(b"CIR0"))
}

fn read<T>(file: &File, work: impl for<'a> FnOnce(&'a Schema<'a>) -> Result<T>) -> Result<T> {
    let bytes = flatbuffer_of(file)?;
    work(&Schema::new(file, &bytes)?)
}

pub fn summarize(file: &File) -> Result<Summary> {
    read(file, |schema| {
        let subgraph = schema
            .subgraph(Signature::choose(schema, None).map_or(0, |signature| signature.subgraph))?;
        let (mut quantized, mut halves, mut weight_bytes) = (0, 0, 0u64);
        let (mut inputs, mut results) = (Vec::new(), Vec::new());
        let fed = Vec::from_iter(field(subgraph.inputs())?.into_iter().flatten());
        for (index, tensor) in (0..field(subgraph.tensors())?.map_or(0, |tensors| tensors.len()))
            .filter_map(|index| Some((index, schema.tensor(subgraph, index).ok()?)))
        {
            quantized += usize::from(tensor.params.is_some());
            halves += usize::from(tensor.dtype.is_narrow_float());
            let each = with_element!(tensor.dtype, |T| size_of::<T>() as u64);
            // A convolution's weight is also held channels-first.
            let copies = tensor
                .bytes
                .as_ref()
                .map_or(0, |_| if tensor.shape.len() == 4 { 2 } else { 1 });
            weight_bytes += copies * each * tensor.shape.iter().product::<usize>() as u64;
            if tensor.bytes.is_none() {
                let is_input = fed.iter().any(|&input| usize::try_from(input) == Ok(index));
                (if is_input { &mut inputs } else { &mut results }).push(tensor.name);
            }
        }
        let kind = if schema.is_circle {
            crate::ModelKind::Circle
        } else {
            crate::ModelKind::Tflite
        };
        Ok(Summary {
            kind,
            nodes: field(subgraph.operators())?.map_or(0, |operators| operators.len()),
            precision: crate::Precision::of(quantized > 0, halves > 0),
            reduced_count: quantized + halves,
            inputs,
            results,
            weight_bytes,
            external_files: Vec::new(),
        })
    })
}

/// With no arithmetic, activations are not rounded at all.
pub fn import(
    file: &File,
    arithmetic: Option<Arithmetic>,
    signature: Option<&str>,
) -> Result<Imported> {
    read(file, |schema| {
        let usual = if schema.is_circle {
            Arithmetic::Float
        } else {
            Arithmetic::Integer
        };
        let arithmetic = arithmetic.map(|chosen| {
            if chosen == Arithmetic::Auto {
                usual
            } else {
                chosen
            }
        });
        let mut importer = build::Importer::new(schema, arithmetic);
        let signature = Signature::choose(schema, signature)?;
        let graph = importer.subgraph(&signature)?;
        let note =
            describe(arithmetic, &importer.simulated).filter(|_| importer.rounds_activations);
        Ok(Imported {
            graph,
            note,
            signature: signature.key.map(String::from),
        })
    })
}

fn describe(arithmetic: Option<Arithmetic>, simulated: &BTreeSet<&str>) -> Option<String> {
    let others = Vec::from_iter(simulated.iter().copied()).join(", ");
    Some(match arithmetic? {
        Arithmetic::Integer if others.is_empty() => {
            "integer, as in LiteRT's reference kernels".into()
        }
        Arithmetic::Integer => {
            format!(
                "integer, as in LiteRT's reference kernels, but simulated in floats for {others}"
            )
        }
        _ => "simulated in floats, as visq does. Integer kernels round differently".into(),
    })
}
