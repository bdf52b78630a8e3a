//! What can be told of a model without reading its weights.

pub struct Summary {
    pub kind: ModelKind,
    pub nodes: usize,
    /// Operators that quantize or read quantized values, and fp16 weights.
    pub reduced_precision: usize,
    /// What the weights take in memory.
    pub weight_bytes: u64,
    pub external_files: Vec<String>,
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
