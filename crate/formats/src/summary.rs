//! What can be told of a model without reading its weights.

use serde::Serialize;

pub struct Summary {
    pub kind: ModelKind,
    pub nodes: usize,
    pub precision: Precision,
    /// How many operators or tensors have less than full precision.
    pub reduced_count: usize,
    pub inputs: Vec<String>,
    /// The names of the tensors that its operators make.
    pub results: Vec<String>,
    /// What the weights take in memory.
    pub weight_bytes: u64,
    pub external_files: Vec<String>,
}

/// The coarsest numbers that a model holds, the finest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    Full,
    Half,
    Integer,
}

impl Precision {
    pub fn of(has_integers: bool, has_halves: bool) -> Precision {
        match (has_integers, has_halves) {
            (true, _) => Precision::Integer,
            (_, true) => Precision::Half,
            _ => Precision::Full,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModelKind {
    Onnx,
    Tflite,
    Circle,
    TorchProgram,
    EtRecord,
}

impl ModelKind {
    pub fn label(self) -> &'static str {
        match self {
            ModelKind::Onnx => "ONNX model",
            ModelKind::Tflite => "TFLite model",
            ModelKind::Circle => "Circle model",
            ModelKind::TorchProgram => "PyTorch model",
            ModelKind::EtRecord => "ETRecord",
        }
    }
}
