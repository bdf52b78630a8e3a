use super::Effect;
use crate::align::Quantizer;
use crate::spec::PerChannel;
use crate::tensor::{DType, Granularity, QuantParams};
use crate::testing::{diagnosed, dot_product, floats, pair};

fn int8(granularity: Granularity, scales: &[f32]) -> Quantizer {
    let zeros = vec![0; scales.len()];
    Quantizer::Static(QuantParams {
        code: DType::I8,
        granularity,
        scales: scales.into(),
        zeros,
        ties_away: false,
    })
}

#[test]
fn each_effect_gives_the_values_worked_out_by_hand() {
    let per_column = |values: [f32; 2]| PerChannel {
        shape: vec![2],
        values: values.into(),
    };
    let whole_numbers = || int8(Granularity::Tensor, &[1.0]);
    let cases = [
        (
            Effect::Round(whole_numbers(), None),
            [0.0, 2.0, -1.0, 127.0],
        ),
        (
            Effect::Round(int8(Granularity::Channel { axis: 0 }, &[0.5, 32.0]), None),
            [0.0, 2.5, 0.0, 2048.0],
        ),
        (
            Effect::Round(whole_numbers(), Some(per_column([4.0, 0.5]))),
            [0.25, 2.0, -1.25, 254.0],
        ),
        (
            Effect::Round(Quantizer::Cast(DType::F16), None),
            [0.25, 2.5, -1.25, 2048.0],
        ),
        (
            Effect::Shift(per_column([1.0, -1.0])),
            [1.25, 1.5, -0.25, 2048.0],
        ),
        (Effect::Replace(0), [9.0; 4]),
    ];
    for (effect, expected) in cases {
        let result = effect.apply(
            floats(&[2, 2], &[0.25, 2.5, -1.25, 2049.0]),
            &[floats(&[2, 2], &[9.0; 4])],
        );
        assert_eq!(
            result.unwrap().to_vec::<f32>().unwrap(),
            expected,
            "{effect:?}"
        );
    }
}

#[test]
fn scales_that_do_not_fit_the_tensor_are_an_error() {
    for axis in [0, 2] {
        let effect = Effect::Round(int8(Granularity::Channel { axis }, &[1.0; 3]), None);
        assert!(effect.apply(floats(&[2, 2], &[0.0; 4]), &[]).is_err());
    }
}

#[test]
fn harm_is_the_error_at_the_output_with_one_quantizer_alone() {
    // x = (1.25, 2) rounds to (1, 2), and w = (4, 2.5) to (4, 3). So y = 10 becomes 9 by the one, and 11 by the other.
    // With x = (1.125, 2.2) in place of that, y = 10 becomes 9 and 11.1.
    let [float, quantized] = dot_product([4.0, 2.5]);
    for (sample, errors) in [([1.25, 2.0], [1.0, 1.0]), ([1.125, 2.2], [1.0, 1.1])] {
        let harm = diagnosed(pair(&float, &quantized, &floats(&[1, 2], &sample)))
            .harm
            .unwrap();
        for (tensor, error) in ["x", "w"].into_iter().zip(errors) {
            let found = harm
                .iter()
                .find(|harm| harm.tensor == tensor)
                .unwrap()
                .sqnr_db
                .0;
            assert!(
                (found - 20.0 * f64::log10(10.0 / error)).abs() < 1e-3,
                "{tensor}: {found} dB"
            );
        }
    }
}

#[test]
fn a_tape_with_checkpoints_has_each_value_when_it_is_needed_and_few_at_once() {
    use crate::exec::{CheckpointedTape, Schedule, Tape};
    use crate::testing::{Net, noise};
    let mut net = Net::new(&[1, 8]).node("Sin", &["x"], "0");
    for layer in 1..100 {
        let (before, skipped) = (
            (layer - 1).to_string(),
            (layer / 10 * 10 - 1).max(0).to_string(),
        );
        net = match layer % 10 {
            9 => net.node("Add", &[&before, &skipped], &layer.to_string()),
            _ => net.node("Sin", &[&before], &layer.to_string()),
        };
    }
    let (graph, inputs) = (
        net.node("Neg", &["99"], "y").model().graph,
        vec![noise(&[1, 8], 0)],
    );
    let schedule = Schedule::new(&graph, &graph.outputs);
    let whole = Tape::record(&graph, &schedule, inputs.clone()).unwrap();
    let mut recorded = CheckpointedTape::record(&graph, &schedule, inputs, 16).unwrap();
    for (position, &id) in schedule.nodes.iter().enumerate().rev() {
        recorded.rewind(position).unwrap();
        for value in graph.nodes[id].reads().chain(graph.nodes[id].writes()) {
            let [own, expected] = [&recorded.tape, &whole]
                .map(|tape| tape.get(value).unwrap().to_vec::<f32>().unwrap());
            assert_eq!(own, expected);
        }
        assert!(
            (0..graph.values.len())
                .filter_map(|value| recorded.tape.get(value))
                .count()
                < 30
        );
    }
}
