use crate::tensor::Tensor;
use crate::testing::{Net, compared, floats, noise, pair};

const FINE: f32 = 1.0 / 127.0;

fn weight(seed: u64) -> Tensor {
    noise(&[4, 4], seed)
}

/// Multiplies each value by the factor for its row and column.
fn scaled(weight: &Tensor, factor: impl Fn(usize, usize) -> f32) -> Tensor {
    let values = weight.values::<f32>().unwrap().iter().enumerate();
    floats(
        &[4, 4],
        &Vec::from_iter(values.map(|(at, value)| value * factor(at / 4, at % 4))),
    )
}

fn two_layers(first: &Tensor, second: &Tensor) -> Net {
    Net::new(&[1, 4])
        .constant("w1", first)
        .constant("w2", second)
        .node("MatMul", &["x", "w1"], "hidden")
        .node("Relu", &["hidden"], "active")
        .node("MatMul", &["active", "w2"], "y")
}

#[test]
fn like_branches_pair_by_their_weights_whatever_their_names_and_order() {
    let float = Net::new(&[1, 4])
        .constant("w1", &weight(1))
        .constant("w2", &weight(2))
        .node("MatMul", &["x", "w1"], "left")
        .node("MatMul", &["x", "w2"], "right")
        .node("Add", &["left", "right"], "y");
    // The names of the results of the first weight and of the second, and which is computed first.
    for (names, order) in [
        (["left", "right"], [0, 1]),
        (["a", "b"], [1, 0]),
        (["right", "left"], [1, 0]),
    ] {
        let mut quantized = Net::new(&[1, 4]);
        for branch in order {
            let stored = format!("stored{branch}");
            quantized = quantized
                .int8_weight(&stored, &weight(branch as u64 + 1), FINE)
                .node("MatMul", &["x", &stored], names[branch]);
        }
        let quantized = quantized.node("Add", &order.map(|branch| names[branch]), "y");
        let report = compared(pair(&float, &quantized, &noise(&[4, 4], 0)));
        let counterpart = |name| {
            &report
                .layers
                .iter()
                .find(|layer| layer.tensor == name)
                .unwrap()
                .quantized_tensor
        };
        assert_eq!(["left", "right"].map(counterpart), names);
    }
}

#[test]
fn a_factor_is_taken_out_only_if_a_later_layer_undoes_it() {
    let factors = [8.0, 1.0, 0.25, 2.0];
    let first = scaled(&weight(1), |_, column| factors[column]);
    for (second, is_undone) in [
        (scaled(&weight(2), |row, _| 1.0 / factors[row]), true),
        (weight(2), false),
    ] {
        let report = compared(pair(
            &two_layers(&weight(1), &weight(2)),
            &two_layers(&first, &second),
            &noise(&[4, 4], 0),
        ));
        let layer = report
            .layers
            .iter()
            .find(|layer| layer.tensor == "active")
            .unwrap();
        assert_eq!(layer.rescaled, is_undone);
        assert_eq!(
            layer.total.sqnr_db.0 > 100.0,
            is_undone,
            "{} dB",
            layer.total.sqnr_db.0
        );
    }
}

#[test]
fn a_multiplication_that_was_folded_into_the_weight_is_part_of_its_layer() {
    let factors = [3.0, 0.5, 2.0, 1.5];
    let float = Net::new(&[1, 4])
        .constant("w", &weight(1))
        .constant("gain", &floats(&[4], &factors))
        .node("MatMul", &["x", "w"], "product")
        .node("Mul", &["product", "gain"], "amplified")
        .node("Tanh", &["amplified"], "y");
    let folded = Net::new(&[1, 4])
        .constant("w", &scaled(&weight(1), |_, column| factors[column]))
        .node("MatMul", &["x", "w"], "product")
        .node("Tanh", &["product"], "y");
    let report = compared(pair(&float, &folded, &noise(&[4, 4], 0)));
    let pairs = Vec::from_iter(
        report
            .layers
            .iter()
            .map(|layer| (&*layer.tensor, &*layer.quantized_tensor)),
    );
    assert_eq!(pairs, [("x", "x"), ("amplified", "product"), ("y", "y")]);
}
