//! ONNX's own node tests. Those in `passing.txt` must pass; every other one must be refused.
//!
//! `./dev test` unpacks the cases from the `onnx` 1.18 wheel and sets `ONNX_NODE_CASES`.
//! With `UPDATE_CONFORMANCE=1`, the list is rewritten.

use quantscope_core::api::Model;
use quantscope_exec::error::{Error, Result};
use quantscope_exec::exec::run_graph;
use quantscope_exec::graph::{Graph, ValueId};
use quantscope_exec::source::File;
use quantscope_exec::tensor::{ByteOrder, DType, Tensor};
use quantscope_formats::onnx::StoredTensor;
use quantscope_formats::onnx::proto::TensorProto;
use std::collections::BTreeSet;
use std::path::Path;

const LIST: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../tests/conformance/passing.txt"
);

fn open(path: &Path) -> File {
    File::from_bytes(
        path.display().to_string(),
        std::fs::read(path).expect("the case is readable"),
    )
}

/// A SequenceProto, or an OptionalProto that holds one.
#[derive(Clone, PartialEq, prost::Message)]
struct Sequence {
    #[prost(message, repeated, tag = 3)]
    items: Vec<TensorProto>,
    #[prost(message, optional, boxed, tag = 5)]
    inner: Option<Box<Sequence>>,
}

fn items(path: &Path) -> Result<Vec<Tensor>> {
    let outer: Sequence =
        prost::Message::decode(&open(path).read_all()?[..]).expect("it is a sequence");
    outer
        .inner
        .as_deref()
        .unwrap_or(&outer)
        .items
        .iter()
        .map(|item| item.values())
        .collect()
}

fn tensors(folder: &Path, prefix: &str, graph: &Graph, values: &[ValueId]) -> Result<Vec<Tensor>> {
    let read = |(index, &value): (usize, &ValueId)| {
        let tensor =
            StoredTensor::open(&open(&folder.join(format!("{prefix}_{index}.pb"))))?.read()?;
        // The cases store bfloat16 as its bits, labelled uint16.
        if graph.values[value]
            .declared
            .as_ref()
            .is_some_and(|declared| declared.dtype == DType::Bf16)
        {
            return Tensor::read(
                &File::from_bytes("", tensor.to_bytes()?.1),
                DType::Bf16,
                tensor.shape(),
                ByteOrder::Little,
            );
        }
        Ok(tensor)
    };
    values.iter().enumerate().map(read).collect()
}

/// Four int8 QLinearMatMul cases expect results outside int8 to wrap around, though the operator is defined to saturate.
/// Later releases of ONNX corrected how Attention splits three axes into heads, shares keys among heads, and numbers the
/// stages of its scores. `tests/cli` checks each of these against onnxruntime or the current reference.
/// Bernoulli's cases hold NumPy's random numbers. One of MaxUnpool's counts its indices in another shape than onnxruntime does.
fn expects_a_wrong_value(name: &str) -> bool {
    let corrected = ["_3d", "_gqa", "qk_matmul_bias", "qk_matmul_softcap"];
    name.starts_with("test_bernoulli")
        || name == "test_maxunpool_export_with_output_shape"
        || name.starts_with("test_qlinearmatmul_") && name.contains("_int8_")
        || name.starts_with("test_attention_")
            && !name.ends_with("_expanded")
            && corrected.iter().any(|part| name.contains(part))
}

/// The tolerances of ONNX's own runner, widened to one step for 16-bit floats.
fn difference(actual: &Tensor, expected: &Tensor) -> Result<Option<String>> {
    if (actual.dtype(), actual.shape()) != (expected.dtype(), expected.shape()) {
        let describe = |tensor: &Tensor| format!("{} {:?}", tensor.dtype(), tensor.shape());
        return Ok(Some(format!(
            "{} in place of {}",
            describe(actual),
            describe(expected)
        )));
    }
    let (relative, absolute) = match expected.dtype() {
        DType::F16 => (2e-3, 1e-7),
        DType::Bf16 => (1e-2, 1e-7),
        dtype if dtype.is_float() => (1e-3, 1e-6),
        _ => (0.0, 0.0),
    };
    let close = |a: f64, b: f64| {
        a == b
            || a.is_nan() && b.is_nan()
            || (a - b).abs() <= absolute + relative * b.abs() && b.is_finite()
    };
    let mut pairs = actual
        .to_vec::<f64>()?
        .into_iter()
        .zip(expected.to_vec::<f64>()?)
        .enumerate();
    Ok(pairs
        .find(|&(_, (a, b))| !close(a, b))
        .map(|(at, (a, b))| format!("value {at} is {a}, not {b}")))
}

/// `Err` is a refusal, and `Some` a wrong answer.
fn check(case: &Path) -> Result<Option<String>, Error> {
    let model = Model::load(&open(&case.join("model.onnx")), &|_| {
        unreachable!("no case has external data")
    })?;
    if let Some(refusal) = model.refusal() {
        return Err(refusal);
    }
    let data = case.join("test_data_set_0");
    let graph = &model.graph;
    let actual = run_graph(graph, tensors(&data, "input", graph, &graph.inputs)?)?;
    let (actual, expected) = match actual[0].item_shapes() {
        Ok(shapes) => (
            actual[0].items(0..shapes.len())?,
            items(&data.join("output_0.pb"))?,
        ),
        Err(_) => (actual, tensors(&data, "output", graph, &graph.outputs)?),
    };
    assert_eq!(actual.len(), expected.len());
    actual
        .iter()
        .zip(&expected)
        .find_map(|(actual, expected)| difference(actual, expected).transpose())
        .transpose()
}

#[test]
fn cases_pass_or_are_refused() {
    let root =
        std::env::var_os("ONNX_NODE_CASES").expect("ONNX_NODE_CASES is set, as ./dev test does");
    let listed = std::fs::read_to_string(LIST).unwrap();
    let (mut passed, mut faults, mut total) = (BTreeSet::new(), Vec::new(), 0);
    for case in std::fs::read_dir(root)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let name = case.file_name().unwrap().to_string_lossy().into_owned();
        total += 1;
        match check(&case) {
            Ok(_) if expects_a_wrong_value(&name) => {}
            Ok(None) => _ = passed.insert(name),
            Ok(Some(difference)) => faults.push(format!("{name} is wrong: {difference}")),
            Err(error) if listed.lines().any(|line| line == name) => {
                faults.push(format!("{name} is refused: {error}"))
            }
            Err(error) => println!("{name} is refused: {error}"),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(
        !passed.is_empty(),
        "ONNX_NODE_CASES holds no case that passes"
    );
    if std::env::var_os("UPDATE_CONFORMANCE").is_some() {
        std::fs::write(
            LIST,
            passed
                .iter()
                .map(|name| format!("{name}\n"))
                .collect::<String>(),
        )
        .unwrap();
    } else {
        assert!(
            passed.iter().eq(listed.lines()),
            "listed cases are missing, or more pass than are listed. For the latter, set UPDATE_CONFORMANCE=1"
        );
    }
    assert_eq!(total, 1450);
    assert!(passed.len() >= 1250, "only {} cases pass", passed.len());
}
