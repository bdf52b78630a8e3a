//! A model file, loaded and ready to run.

use crate::error::{Error, ErrorKind, Result};
use crate::exec::{allow_packing, fold_constants};
use crate::formats::onnx::{Encoded, Neighbours, OnnxModel};
use crate::formats::tflite::{self, Arithmetic, Imported};
use crate::formats::torch::{self, Provenance};
use crate::formats::{Format, Precision, format_of};
use crate::graph::{Graph, Node, Primitive};
use crate::source::{File, last_part};
use std::collections::BTreeMap;

#[derive(Clone)]
pub struct Model {
    /// As the user gave it, for messages.
    pub path: String,
    pub graph: Graph,
    pub format: Format,
    /// If it is an ETRecord.
    pub provenance: Option<Provenance>,
    /// It is a quantized model that stands in for its float one.
    pub is_unrounded: bool,
    /// If it is a TFLite or Circle model with quantized activations: its file, and how it computes, in words.
    pub lite: Option<(File, String)>,
    /// The one that is run, if it is a TFLite model with several.
    pub signature: Option<String>,
}

/// These matter to TFLite and Circle alone.
#[derive(Clone, Copy, Default)]
pub struct LoadOptions<'a> {
    pub arithmetic: Arithmetic,
    pub signature: Option<&'a str>,
}

impl Model {
    pub fn new(path: &str, mut graph: Graph) -> Model {
        fold_constants(&mut graph);
        allow_packing(&mut graph);
        Model {
            path: path.into(),
            graph,
            format: Format::Onnx,
            provenance: None,
            is_unrounded: false,
            lite: None,
            signature: None,
        }
    }

    pub fn load(file: &File, neighbours: Neighbours) -> Result<Model> {
        Model::load_as(file, neighbours, LoadOptions::default())
    }

    pub fn load_as(file: &File, neighbours: Neighbours, options: LoadOptions) -> Result<Model> {
        let within = |error: Error| error.within(&file.path);
        match format_of(file).unwrap_or(Format::Onnx) {
            Format::Onnx => Model::from_onnx(
                &file.path,
                &OnnxModel::read(file, neighbours).map_err(within)?,
            ),
            Format::Lite => {
                let Imported {
                    graph,
                    note,
                    signature,
                } = tflite::import(file, Some(options.arithmetic), options.signature)
                    .map_err(within)?;
                Ok(Model {
                    lite: note.map(|note| (file.clone(), note)),
                    signature,
                    format: Format::Lite,
                    ..Model::new(&file.path, graph)
                })
            }
            Format::Torch => {
                let (graph, provenance) = torch::import(file).map_err(within)?;
                Ok(Model {
                    provenance,
                    format: Format::Torch,
                    ..Model::new(&file.path, graph)
                })
            }
        }
    }

    /// Imports the bytes again, so that figures describe the file itself.
    pub fn from_encoded(path: &str, encoded: Encoded, options: LoadOptions) -> Result<Model> {
        let (file, external) = (
            File::from_bytes(path, encoded.model),
            File::from_bytes(path, encoded.external.unwrap_or_default()),
        );
        if encoded.hoisted.is_empty() {
            return Model::load_as(&file, &|_| Ok(external.clone()), options);
        }
        let mut onnx = OnnxModel::read(&file, &|_| Ok(external.clone()))?;
        encoded
            .hoisted
            .iter()
            .try_for_each(|branch| onnx.hoist(branch))?;
        Model::from_onnx(path, &onnx)
    }

    pub fn from_onnx(path: &str, onnx: &OnnxModel) -> Result<Model> {
        Ok(Model::new(
            path,
            onnx.to_graph().map_err(|error| error.within(path))?,
        ))
    }

    /// The file's name without its folder, which is all that a report should reveal.
    pub fn name(&self) -> &str {
        last_part(&self.path)
    }

    pub fn has_narrow_floats(&self) -> bool {
        let Graph { values, nodes, .. } = &self.graph;
        let mut stored = values.iter().filter_map(|value| value.constant.as_ref());
        let casts_to_one =
            |step: &Primitive| matches!(step, Primitive::Cast(Some(to)) if to.is_narrow_float());
        stored.any(|tensor| tensor.dtype().is_narrow_float())
            || nodes.iter().flat_map(Node::primitives).any(casts_to_one)
    }

    pub fn precision(&self) -> Precision {
        let Graph { values, nodes, .. } = &self.graph;
        let stored = || values.iter().filter_map(|value| value.constant.as_ref());
        if values.iter().any(|value| value.encoding.is_some())
            || stored().any(|tensor| tensor.params().is_some())
            || nodes.iter().any(|node| node.is_quantized())
        {
            Precision::Integer
        } else if self.has_narrow_floats() {
            Precision::Half
        } else {
            Precision::Full
        }
    }

    /// With the two the wrong way round, every score would be of the better model against the worse.
    pub fn check_is_reference_for(&self, quantized: &Model) -> Result<()> {
        let own = self.precision();
        ensure!(
            self.is_unrounded || own <= quantized.precision(),
            "{} is {}, and {} is not, so they seem to be in the wrong order. Give the float model first.",
            self.path,
            if own == Precision::Integer {
                "quantized"
            } else {
                "in 16-bit floats"
            },
            quantized.path
        );
        Ok(())
    }

    /// Lists at once every operator that cannot be run.
    pub fn refusal(&self) -> Option<Error> {
        let mut refused = BTreeMap::<(&str, &str), (usize, &str)>::new();
        for node in &self.graph.nodes {
            if let Err(error) = &node.body {
                let first = node.output().map_or("", |output| self.graph.name(output));
                refused
                    .entry((&node.op, &error.message))
                    .or_insert((0, first))
                    .0 += 1;
            }
        }
        let lines = refused.iter().map(|((op, reason), (count, first))| {
            let others = if *count > 1 {
                format!(" and {} more", count - 1)
            } else {
                String::new()
            };
            format!("\n  {op}, at \"{first}\"{others}: {reason}")
        });
        let message = format!(
            "{}: some operators cannot be run:{}\nExport the model with more usual operators in their place, or cut it before them.",
            self.path,
            String::from_iter(lines)
        );
        (!refused.is_empty()).then_some(Error {
            kind: ErrorKind::Unsupported,
            message,
        })
    }
}
