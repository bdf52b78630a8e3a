//! Small ONNX models, and jobs on them, for unit tests.

use crate::api::{Inputs, Job, ModelFile, Operation, Request, RequestSettings};
use crate::data::{DataFile, Decoders, Purpose, ReadArray, TextCodec, npy_bytes};
use crate::formats::onnx::proto::*;
use crate::model::Model;
use crate::report::Report;
use crate::source::File;
use crate::tensor::{DType, Tensor};
use prost::Message;
use std::rc::Rc;
use std::sync::Arc;

/// It has one float input, `x`. The last node's result is its output.
#[derive(Clone)]
pub struct Net(GraphProto);

pub fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(DType::F32, shape, values.to_vec()).unwrap()
}

/// Evenly spread from -1 to 1, and the same for the same seed.
pub fn noise(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    floats(
        shape,
        &Vec::from_iter((0..shape.iter().product()).map(|_: usize| 2.0 * random.f32() - 1.0)),
    )
}

impl Net {
    pub fn new(input_shape: &[usize]) -> Net {
        Net(GraphFields {
            inputs: vec![ValueProto::declared("x", DType::F32, Some(input_shape))],
            ..GraphFields::default()
        }
        .into())
    }

    pub fn constant(mut self, name: &str, tensor: &Tensor) -> Net {
        let mut proto = TensorProto::from(TensorFields {
            name: name.into(),
            ..TensorFields::default()
        });
        proto.fill(tensor).unwrap();
        self.0.initializers.push(proto);
        self
    }

    pub fn node(mut self, op: &str, inputs: &[&str], output: &str) -> Net {
        self.0.nodes.push(NodeProto::new(op, inputs, output));
        self
    }

    /// Rounds `input` to int8 and back, with a zero point of 0.
    pub fn qdq(self, input: &str, scale: f32, output: &str) -> Net {
        let [scale_name, zero, codes] =
            ["scale", "zero", "codes"].map(|part| format!("{output}_{part}"));
        self.constant(&scale_name, &floats(&[], &[scale]))
            .constant(&zero, &Tensor::collect(DType::I8, &[], &[0]).unwrap())
            .node("QuantizeLinear", &[input, &scale_name, &zero], &codes)
            .node("DequantizeLinear", &[&codes, &scale_name, &zero], output)
    }

    /// A weight that is stored as int8, with one scale.
    pub fn int8_weight(self, name: &str, weight: &Tensor, scale: f32) -> Net {
        let [scale_name, codes_name] = ["scale", "codes"].map(|part| format!("{name}_{part}"));
        let code = |value: &f32| (value / scale).round().clamp(-127.0, 127.0) as i32;
        let codes = Vec::from_iter(weight.values::<f32>().unwrap().iter().map(code));
        self.constant(
            &codes_name,
            &Tensor::collect(DType::I8, weight.shape(), &codes).unwrap(),
        )
        .constant(&scale_name, &floats(&[], &[scale]))
        .node("DequantizeLinear", &[&codes_name, &scale_name], name)
    }

    pub fn file(&self) -> File {
        let mut graph = self.0.clone();
        graph.outputs = vec![ValueProto::declared(
            &graph.nodes.last().unwrap().outputs[0],
            DType::F32,
            None,
        )];
        let opsets = vec![
            OpsetFields {
                domain: String::new(),
                version: 21,
            }
            .into(),
        ];
        let mut bytes = ModelProto::from(ModelFields {
            functions: Vec::new(),
            ir_version: 10,
            opsets,
        })
        .encode_to_vec();
        prost::encoding::message::encode(MODEL_GRAPH, &graph, &mut bytes);
        File::from_bytes("net.onnx", bytes)
    }

    pub fn model(&self) -> Model {
        Model::load(&self.file(), &no_file).unwrap()
    }
}

fn no_file(name: &str) -> crate::error::Result<File> {
    Err(missing!("{name} is missing"))
}

struct ArraysOnly;

impl Decoders for ArraysOnly {
    fn image_size(&self, _: &[u8]) -> Result<Vec<u32>, String> {
        Err("not an array".into())
    }

    fn image_pixels(&self, _: &[u8], _: u32, _: u32, _: &str) -> Result<Vec<u8>, String> {
        Err("not an array".into())
    }

    fn hdf5(&self, _: &File) -> Result<(String, ReadArray), String> {
        Err("not an array".into())
    }

    fn mask_classes(&self, _: &[u8]) -> Result<Vec<u16>, String> {
        Err("not an array".into())
    }

    fn waveform(&self, _: Vec<u8>, _: u32) -> Result<Vec<f32>, String> {
        Err("not an array".into())
    }

    fn log_mel(&self, _: &[f32], _: u32, _: usize, _: usize, _: usize) -> Result<Vec<f32>, String> {
        Err("not an array".into())
    }

    fn tokenizer(&self, _: &str) -> Result<Box<dyn TextCodec>, String> {
        Err("not an array".into())
    }
}

pub fn npy(path: &str, tensor: &Tensor) -> File {
    File::from_bytes(path, npy_bytes(tensor).unwrap())
}

pub fn inputs(float: File, quantized: Option<File>, data: File) -> Inputs {
    let model = |file| ModelFile {
        file,
        neighbours: Rc::new(no_file),
    };
    Inputs {
        float: Some(model(float)),
        quantized: quantized.map(model),
        data: vec![DataFile {
            purpose: Purpose::of_input(&data),
            file: data,
            input: None,
            stated: true,
        }],
        ..Inputs::new(Rc::new(no_file), Arc::new(ArraysOnly))
    }
}

pub fn pair(float: &Net, quantized: &Net, samples: &Tensor) -> Inputs {
    inputs(
        float.file(),
        Some(quantized.file()),
        npy("data.npy", samples),
    )
}

/// One MatMul by a column of two weights, in float and with its input and weight rounded to whole numbers.
pub fn dot_product(weights: [f32; 2]) -> [Net; 2] {
    let weight = floats(&[2, 1], &weights);
    let float = Net::new(&[1, 2])
        .constant("w", &weight)
        .node("MatMul", &["x", "w"], "y");
    let quantized = Net::new(&[1, 2])
        .int8_weight("w", &weight, 1.0)
        .qdq("x", 1.0, "rounded")
        .node("MatMul", &["rounded", "w"], "y");
    [float, quantized]
}

pub fn job(inputs: Inputs, operation: Operation) -> Job {
    Job::new(
        Request {
            inputs,
            operation,
            settings: RequestSettings::default(),
        },
        &|| {},
    )
    .unwrap()
}

pub fn compared(inputs: Inputs) -> Report {
    job(inputs, Operation::Compare {})
        .finish()
        .unwrap()
        .report
        .unwrap()
}

pub fn diagnosed(inputs: Inputs) -> Report {
    job(inputs, Operation::Diagnose { samples: None })
        .finish()
        .unwrap()
        .report
        .unwrap()
}
