use super::Dump;
use crate::api::Inputs;
use crate::error::ErrorKind;
use crate::source::File;
use crate::testing::{Net, compared, floats, npy, pair};

fn net() -> Net {
    Net::new(&[1, 4])
        .node("Abs", &["x"], "/block/abs:0")
        .node("Neg", &["/block/abs:0"], "y")
}

fn raw(path: &str, values: [f32; 4]) -> File {
    File::from_bytes(path, values.map(f32::to_le_bytes).concat())
}

#[test]
fn only_the_layer_that_computes_wrongly_is_blamed_however_the_dump_names_it() {
    let (right, wrong) = ([1.0, 2.0, 3.0, 4.0], [1.0, 2.0, 3.0, 0.0]);
    let negated = |values: [f32; 4]| values.map(|value| -value);
    let cases = [
        (right, negated(right), None),
        (wrong, negated(wrong), Some("/block/abs:0")),
        (right, negated(wrong), Some("y")),
    ];
    for (hidden, output, blamed) in cases {
        let forms = [
            raw("out/Result_0/_block_abs_0.raw", hidden),
            raw("out/Result_0/block_abs_0_native.raw", hidden),
            npy("out/Result_0/block.abs.0.npy", &floats(&[1, 4], &hidden)),
        ];
        for form in forms {
            let dump = vec![form.clone(), raw("out/Result_0/y.raw", output)];
            let report = compared(Inputs {
                dump,
                ..pair(&net(), &net(), &floats(&[1, 4], &[1.0, -2.0, 3.0, -4.0]))
            });
            assert_eq!(
                report
                    .layers
                    .iter()
                    .filter(|layer| layer.device_own.is_some())
                    .count(),
                2,
                "{}",
                form.path
            );
            let faulty = report
                .layers
                .iter()
                .filter(|layer| layer.backend_fault)
                .map(|layer| &*layer.tensor);
            assert_eq!(
                Vec::from_iter(faulty),
                Vec::from_iter(blamed),
                "{}",
                form.path
            );
        }
    }
}

#[test]
fn a_buffer_without_its_etdump_is_a_missing_file() {
    let error = Dump::open(&[raw("debug_output.bin", [0.0; 4])], &net().model())
        .err()
        .unwrap();
    assert_eq!(error.kind, ErrorKind::MissingFile);
}
