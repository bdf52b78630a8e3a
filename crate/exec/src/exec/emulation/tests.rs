use super::*;
use crate::graph::{BodyBuilder, Pool, QuantLayout, Reduce, Role, WeightLayout};

const MATMUL: Primitive = Primitive::MatMul {
    transpose_b: false,
    accumulate: false,
};

fn window(kernel: &[usize], pads: &[usize]) -> Window {
    Window {
        kernel: kernel.into(),
        strides: Vec::new(),
        dilations: Vec::new(),
        padding: Padding::Explicit(pads.into()),
        round_up: false,
    }
}

fn conv(pads: &[usize]) -> Primitive {
    Primitive::Conv {
        window: window(&[], pads),
        groups: 1,
        accumulate: false,
    }
}

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::collect(DType::F32, shape, values).unwrap()
}

fn codes(code: DType, scale: f32, shape: &[usize], values: &[i32]) -> Tensor {
    let params = QuantParams {
        code,
        granularity: Granularity::Tensor,
        scales: vec![scale],
        zeros: vec![0],
        ties_away: false,
    };
    Tensor::collect(code, shape, values)
        .unwrap()
        .with_params(params, DType::F32)
}

fn emulated(emulation: Emulation, primitive: Primitive, inputs: &[Tensor]) -> Vec<f32> {
    let body = BodyBuilder::new(inputs.len());
    let operands = Vec::from_iter((0..inputs.len()).map(|slot| Some(body.input(slot))));
    let body = body.finish(&operands, &body.step(primitive, &operands, 1));
    let node = Node {
        role: Role::linear(WeightLayout::Columns),
        ..Node::new("Any", Vec::new(), Vec::new(), Ok(body))
    };
    let (results, _) = emulation
        .run_node(&node, inputs.iter().cloned().map(Some).collect())
        .unwrap();
    results[0].to_vec().unwrap()
}

#[test]
fn a_pair_of_products_saturates_at_sixteen_bits() {
    let input = codes(DType::U8, 1.0, &[1, 3], &[255, 255, 255]);
    let weight = codes(
        DType::I8,
        1.0,
        &[3, 3],
        &[127, -127, 127, 127, -127, -127, 1, 1, 1],
    );
    let found = emulated(
        Emulation::PairSaturation {
            channels_last: true,
        },
        MATMUL,
        &[input, weight],
    );
    assert_eq!(found, [32767.0 + 255.0, -32768.0 + 255.0, 255.0]);
}

#[test]
fn a_weight_saturates_by_its_codes_whatever_its_zero_point() {
    let weight = codes(DType::I8, 1.0, &[2, 1], &[100, 100]);
    let params = QuantParams {
        zeros: vec![90],
        ..weight.params().unwrap().clone()
    };
    let inputs = [
        codes(DType::U8, 1.0, &[1, 2], &[200, 200]),
        weight.codes().with_params(params, DType::F32),
    ];
    let emulation = Emulation::PairSaturation {
        channels_last: true,
    };
    let zero_points_share = 90.0 * (200.0 + 200.0);
    assert_eq!(
        emulated(emulation, MATMUL, &inputs),
        [32767.0 - zero_points_share]
    );
}

#[test]
fn a_convolution_pairs_its_channels_or_its_taps() {
    // Two channels of two taps. Only the first channel has weights.
    let inputs = [
        codes(DType::U8, 1.0, &[1, 2, 2], &[200; 4]),
        codes(DType::I8, 1.0, &[1, 2, 2], &[100, 100, 0, 0]),
    ];
    let found = [true, false].map(|channels_last| {
        emulated(
            Emulation::PairSaturation { channels_last },
            conv(&[]),
            &inputs,
        )[0]
    });
    assert_eq!(found, [40000.0, 32767.0]);
}

#[test]
fn a_long_sum_wraps_at_32_bits() {
    let inputs = [
        codes(DType::I16, 1.0, &[1, 1536], &[1 << 14; 1536]),
        codes(DType::I8, 0.5, &[1536, 1], &[-128; 1536]),
    ];
    // The sum is -1.5 × 2^31, which wraps to 2^30.
    assert_eq!(
        emulated(Emulation::Int32Overflow, MATMUL, &inputs),
        [(1 << 29) as f32]
    );
}

#[test]
fn a_sum_of_ones_stalls_at_2048_in_fp16() {
    let (emulation, ones) = (
        Emulation::Fp16Accumulator { of_products: true },
        |shape: &[usize]| floats(shape, &[1.0; 4096]),
    );
    let mean = Primitive::Reduce {
        kind: Reduce::Mean,
        keep_axes: false,
        empty_is_none: false,
    };
    let pool = Primitive::Pool {
        window: window(&[4096], &[]),
        kind: Pool::Average {
            count_padding: false,
        },
    };
    assert_eq!(emulated(emulation, mean, &[ones(&[4096])]), [0.5]);
    assert_eq!(emulated(emulation, pool, &[ones(&[1, 1, 4096])]), [0.5]);
    assert_eq!(
        emulated(emulation, MATMUL, &[ones(&[1, 4096]), ones(&[4096, 1])]),
        [2048.0]
    );
}

#[test]
fn a_bias_is_read_with_the_product_of_the_scales() {
    let inputs = [
        codes(DType::U8, 0.5, &[1, 1, 1], &[4]),
        codes(DType::I8, 0.25, &[1, 1, 1], &[4]),
        codes(DType::I32, 1.0, &[1], &[8]),
    ];
    assert_eq!(
        emulated(Emulation::BiasScale, conv(&[]), &inputs),
        [2.0 + 8.0 * 0.125]
    );
}

#[test]
fn truncation_goes_down_or_toward_zero() {
    let quantize = Primitive::Quantize {
        layout: QuantLayout::along(0),
        code: Some(DType::I8),
    };
    let inputs = [floats(&[3], &[0.9, -0.6, 1.0]), floats(&[], &[0.5])];
    let found = [false, true].map(|toward_zero| {
        emulated(
            Emulation::Truncation { toward_zero },
            quantize.clone(),
            &inputs,
        )
    });
    assert_eq!(found, [[1.0, -2.0, 2.0], [1.0, -1.0, 2.0]]);
}

#[test]
fn padding_moves_to_the_other_side() {
    let inputs = [
        floats(&[1, 1, 2], &[1.0, 2.0]),
        floats(&[1, 1, 2], &[1.0, 10.0]),
    ];
    assert_eq!(
        emulated(
            Emulation::Padding(PaddingSide::Swapped),
            conv(&[0, 1]),
            &inputs
        ),
        [10.0, 21.0]
    );
}
