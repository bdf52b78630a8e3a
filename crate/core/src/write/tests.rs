//! A file is lifted, edited, written back and lifted again.

use crate::api::{DataOptions, Inference, Inputs, Job, ModelFile, Operation, Quantizer};
use crate::error::ErrorKind;
use crate::report::QuantizerKind;
use crate::source::File;
use crate::spec::{Codes, FakeQuant, QuantSpec};
use crate::tensor::{DType, Tensor};
use crate::testing::{Net, dot_product, floats, inputs, job, pair};
use std::path::{Path, PathBuf};

/// Of each kind in each file.
const EDITS: usize = 3;

fn lifted(files: &Inputs) -> Job {
    job(files.clone(), Operation::Diagnose { samples: None })
}

fn with_quantized(files: &Inputs, bytes: Vec<u8>) -> Inputs {
    let replaced = |old: ModelFile| ModelFile {
        file: File::from_bytes("written.onnx", bytes),
        ..old
    };
    Inputs {
        quantized: files.quantized.clone().map(replaced),
        ..files.clone()
    }
}

/// Of the quantized model on the first sample, as bits so that NaN equals itself.
fn outputs(files: &Inputs) -> Vec<Vec<u32>> {
    let alone = Inputs {
        float: files.quantized.clone(),
        quantized: None,
        ..files.clone()
    };
    let mut found = Vec::new();
    let inference = Inference::new(&alone, &DataOptions::default(), false).unwrap();
    let keep = |_: &str, tensor: &Tensor| {
        found.push(
            tensor
                .to_vec::<f32>()?
                .into_iter()
                .map(f32::to_bits)
                .collect(),
        );
        Ok(())
    };
    inference.run(0, keep).unwrap();
    found
}

fn with_doubled_scales(spec: &QuantSpec, index: usize) -> QuantSpec {
    let (mut edited, mut params) = (
        spec.clone(),
        spec.quantizers[index].params().unwrap().clone(),
    );
    params.scales.iter_mut().for_each(|scale| *scale *= 2.0);
    edited.quantizers[index] = spec.quantizers[index].requantized(Quantizer::Static(params));
    edited
}

/// The places of the quantizers whose parameters or stored weights differ. An integer bias may follow its layer's scales.
fn differences(before: &QuantSpec, after: &QuantSpec) -> Vec<usize> {
    let stored = |spec: &QuantSpec, fake_quant: &FakeQuant| match fake_quant.uses[0].codes {
        Codes::Stored(index) => spec.stored_weights[index].to_vec::<f32>().unwrap(),
        _ => Vec::new(),
    };
    let listed = |spec: &QuantSpec| {
        Vec::from_iter(
            (0..spec.quantizers.len())
                .filter(|&at| spec.quantizers[at].kind != QuantizerKind::Bias),
        )
    };
    assert_eq!(listed(before).len(), listed(after).len());
    let differs = |&(old, new): &(usize, usize)| {
        let (old, new) = (&before.quantizers[old], &after.quantizers[new]);
        (&old.tensor, &old.quantizer, stored(before, old))
            != (&new.tensor, &new.quantizer, stored(after, new))
    };
    listed(before)
        .into_iter()
        .zip(listed(after))
        .filter(differs)
        .map(|(old, _)| old)
        .collect()
}

/// Returns how many edits were written. One that the file cannot hold must be refused as unsupported.
fn check_round_trips(name: &str, files: &Inputs) -> usize {
    let original = lifted(files);
    let spec = original.lifted_spec().unwrap();
    let unedited = with_quantized(files, original.write_back(spec).unwrap().model);
    assert!(
        outputs(&unedited) == outputs(files),
        "{name}: the outputs changed"
    );
    let mut written = 0;
    for kind in [QuantizerKind::Activation, QuantizerKind::Weight] {
        let is_static = |&at: &usize| {
            spec.quantizers[at].kind == kind && spec.quantizers[at].params().is_some()
        };
        let places = Vec::from_iter((0..spec.quantizers.len()).filter(is_static));
        for &index in places.iter().step_by(places.len().div_ceil(EDITS).max(1)) {
            let edited = with_doubled_scales(spec, index);
            match original.write_back(&edited) {
                Ok(encoded) => {
                    let again = lifted(&with_quantized(files, encoded.model));
                    let (found, tensor) =
                        (again.lifted_spec().unwrap(), &spec.quantizers[index].tensor);
                    assert_eq!(differences(spec, found), [index], "{name}: {tensor}");
                    let wanted = &edited.quantizers[index].quantizer;
                    assert!(
                        found
                            .quantizers
                            .iter()
                            .any(|new| &new.tensor == tensor && &new.quantizer == wanted)
                    );
                    written += 1;
                }
                Err(error) => {
                    assert_eq!(error.kind, ErrorKind::Unsupported, "{error}");
                    println!("{name}: refused: {error}");
                }
            }
        }
    }
    println!("{name}: the same outputs, and {written} edits");
    written
}

fn sorted_entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(
        std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    paths.sort();
    paths
}

/// Each folder has `fp32.onnx`, `data.npz` and quantized ONNX files.
fn check_folders(root: &Path) -> usize {
    let open =
        |path: &Path| File::from_bytes(path.display().to_string(), std::fs::read(path).unwrap());
    let is_quantized = |path: &PathBuf| {
        path.extension().is_some_and(|ending| ending == "onnx") && !path.ends_with("fp32.onnx")
    };
    let mut written = 0;
    for folder in sorted_entries(root)
        .iter()
        .filter(|folder| folder.join("fp32.onnx").exists())
    {
        for model in sorted_entries(folder).into_iter().filter(is_quantized) {
            let files = inputs(
                open(&folder.join("fp32.onnx")),
                Some(open(&model)),
                open(&folder.join("data.npz")),
            );
            written += check_round_trips(&model.display().to_string(), &files);
        }
    }
    written
}

#[test]
fn an_edit_gives_the_output_worked_out_by_hand() {
    let [float, quantized] = dot_product([4.0, 2.75]);
    let files = pair(&float, &quantized, &floats(&[1, 2], &[1.25, 2.0]));
    let original = lifted(&files);
    let spec = original.lifted_spec().unwrap();
    // In steps of 1, x is (1, 2) and w is (4, 3). In steps of 2, x is (2, 2) and w is (4, 2).
    for (tensor, expected) in [("x", 14f32), ("w", 8.0)] {
        let index = spec
            .quantizers
            .iter()
            .position(|fake_quant| fake_quant.tensor == tensor)
            .unwrap();
        let written = original
            .write_back(&with_doubled_scales(spec, index))
            .unwrap();
        assert_eq!(
            outputs(&with_quantized(&files, written.model)),
            [[expected.to_bits()]],
            "{tensor}"
        );
    }
}

#[test]
fn a_wider_range_brings_back_the_clip_that_the_old_one_stood_in_for() {
    let negated = Net::new(&[1, 2]).node("Neg", &["x"], "negated");
    let float = negated
        .clone()
        .constant("low", &floats(&[], &[-128.0]))
        .constant("high", &floats(&[], &[127.0]))
        .node("Clip", &["negated", "low", "high"], "y");
    let files = pair(
        &float,
        &negated.qdq("negated", 1.0, "y"),
        &floats(&[1, 2], &[200.0, -10.0]),
    );
    let original = lifted(&files);
    let written = original
        .write_back(&with_doubled_scales(original.lifted_spec().unwrap(), 0))
        .unwrap();
    assert_eq!(
        outputs(&with_quantized(&files, written.model)),
        [[-128f32, 10.0].map(f32::to_bits)]
    );
}

#[test]
fn a_weight_of_a_dynamically_quantized_layer_can_be_edited() {
    let [float, _] = dot_product([4.0, 2.75]);
    let files = pair(
        &float,
        &Net::new(&[1, 2]).dynamic_matmul(
            "x",
            &Tensor::collect(DType::I8, &[2, 1], &[4, 3]).unwrap(),
            1.0,
            "y",
        ),
        &floats(&[1, 2], &[255.0, 10.0]),
    );
    let original = lifted(&files);
    let spec = original.lifted_spec().unwrap();
    let index = spec
        .quantizers
        .iter()
        .position(|fake_quant| fake_quant.tensor == "w")
        .unwrap();
    let written = original
        .write_back(&with_doubled_scales(spec, index))
        .unwrap();
    // x is exact in steps of 1. In steps of 2, w is (4, 2).
    assert_eq!(
        outputs(&with_quantized(&files, written.model)),
        [[1040f32.to_bits()]]
    );
}

#[test]
fn the_fixtures_round_trip() {
    assert!(
        check_folders(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/faults"))
            > 0
    );
}

#[test]
#[ignore = "`./dev bench zoo` builds the zoo, and runs this"]
fn the_zoo_round_trips() {
    assert!(check_folders(Path::new(&std::env::var("QUANTSCOPE_ZOO").unwrap())) > 0);
}
