//! Seeded random problems: fast paths against plain loops, and quantizers against their definition.

#![allow(clippy::unwrap_used, reason = "these are tests")]
use fastrand::Rng;
use quantscope_exec::exec::run_node;
use quantscope_exec::graph::{Binary, BodyBuilder, Node, Padding, Primitive, Window};
use quantscope_exec::tensor::shape::{broadcast_strides, for_each_index, strides};
use quantscope_exec::tensor::{DType, Granularity, QuantParams, Tensor};

fn for_each_seed(count: u64, check: impl Fn(&mut Rng, u64)) {
    (0..count).for_each(|seed| check(&mut Rng::with_seed(seed), seed));
}

fn apply(primitive: Primitive, inputs: &[&Tensor]) -> Vec<f64> {
    let body = BodyBuilder::new(inputs.len());
    let result = body.step(
        primitive,
        &Vec::from_iter((0..inputs.len()).map(|slot| Some(body.input(slot)))),
        1,
    );
    let node = Node::new(
        "Test",
        Vec::new(),
        Vec::new(),
        Ok(body.finish(&[], &result)),
    );
    run_node(
        &node,
        inputs.iter().map(|&input| Some(input.clone())).collect(),
    )
    .unwrap()[0]
        .to_vec()
        .unwrap()
}

/// Small whole numbers, so that sums are exact in any order. As codes they take the integer kernels.
fn numbers(random: &mut Rng, shape: &[usize], is_quantized: bool) -> Tensor {
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| random.i64(-20..=20)));
    let params = QuantParams {
        code: DType::I8,
        granularity: Granularity::Tensor,
        scales: vec![0.5],
        zeros: vec![random.i32(-9..9)],
        ties_away: false,
    };
    let plain = Tensor::collect(
        if is_quantized { DType::I8 } else { DType::F32 },
        shape,
        &values,
    )
    .unwrap();
    if is_quantized {
        plain.with_params(params, DType::F32)
    } else {
        plain
    }
}

fn padded_window(strides: Vec<usize>, dilations: Vec<usize>, pads: Vec<usize>) -> Window {
    Window {
        kernel: Vec::new(),
        strides,
        dilations,
        padding: Padding::Explicit(pads),
        round_up: false,
    }
}

fn offset(index: &[usize], shape: &[usize]) -> usize {
    index
        .iter()
        .zip(strides(shape))
        .map(|(index, stride)| index * stride)
        .sum()
}

#[test]
fn convolution_equals_a_plain_loop() {
    for_each_seed(300, |random, seed| {
        let (rank, groups, is_quantized) = (
            random.usize(1..=2),
            [1, 1, 2, 5][random.usize(..4)],
            random.bool(),
        );
        // The usual 3×3 window has paths of its own, and most of all with many channels.
        let is_wide = seed % 50 == 0;
        let (is_usual, rank, groups) = if is_wide {
            (true, 2, 1)
        } else {
            (random.bool(), rank, groups)
        };
        let mut list = |count: usize, usual: usize, range: std::ops::Range<usize>| {
            Vec::from_iter((0..count).map(|_| {
                if is_usual {
                    usual
                } else {
                    random.usize(range.clone())
                }
            }))
        };
        let (kernel, steps, dilations, pads) = (
            list(rank, 3, 1..4),
            list(rank, 1, 1..4),
            list(rank, 1, 1..3),
            list(2 * rank, 1, 0..3),
        );
        let (batch, inputs, outputs) = (
            random.usize(1..3),
            [1, 3, 17][random.usize(..3)],
            [1, 2, 17][random.usize(..3)],
        );
        let (inputs, outputs) = if is_wide {
            (48 + inputs % 2, 49)
        } else {
            (inputs, outputs)
        };
        let (inputs, outputs) = if groups > 2 {
            (inputs.min(3), outputs.min(2))
        } else {
            (inputs, outputs)
        };
        let sizes =
            Vec::from_iter((0..rank).map(|_| random.usize(if is_wide { 12..15 } else { 5..15 })));
        let (x_shape, w_shape) = (
            [&[batch, groups * inputs], &sizes[..]].concat(),
            [&[groups * outputs, inputs], &kernel[..]].concat(),
        );
        let (x, mut w, bias) = (
            numbers(random, &x_shape, is_quantized),
            numbers(random, &w_shape, is_quantized),
            numbers(random, &[groups * outputs], false),
        );
        let (xs, ws, biases) = (
            x.to_vec::<f64>().unwrap(),
            w.to_vec::<f64>().unwrap(),
            bias.to_vec::<f64>().unwrap(),
        );

        let length = |i: usize| {
            (sizes[i] + pads[i] + pads[rank + i] - (kernel[i] - 1) * dilations[i] - 1) / steps[i]
                + 1
        };
        let (mut expected, x_strides) = (Vec::new(), strides(&x_shape));
        for_each_index(
            &Vec::from_iter(
                [batch, groups * outputs]
                    .into_iter()
                    .chain((0..rank).map(length)),
            ),
            |at| {
                let (mut sum, mut weights) =
                    (biases[at[1]], ws[offset(&[at[1]], &w_shape)..].iter());
                for_each_index(&w_shape[1..], |tap| {
                    let first =
                        at[0] * x_strides[0] + (at[1] / outputs * inputs + tap[0]) * x_strides[1];
                    let place = (0..rank).try_fold(first, |place, i| {
                        let index = (at[2 + i] * steps[i] + tap[1 + i] * dilations[i])
                            .checked_sub(pads[i])?;
                        (index < sizes[i]).then(|| place + index * x_strides[2 + i])
                    });
                    sum += weights.next().unwrap() * place.map_or(0.0, |place| xs[place]);
                });
                expected.push(sum);
            },
        );
        let window = padded_window(steps, dilations, pads);
        let convolution = Primitive::Conv {
            window,
            groups,
            accumulate: false,
        };
        w.allow_packing();
        for _ in 0..if is_wide { 3 } else { 1 } {
            assert_eq!(
                apply(convolution.clone(), &[&x, &w, &bias]),
                expected,
                "seed {seed}"
            );
        }
    });
}

#[test]
fn transposed_convolution_equals_a_plain_loop() {
    for_each_seed(300, |random, seed| {
        let (rank, groups, is_quantized) = (random.usize(1..=3), random.usize(1..4), random.bool());
        let mut list = |count: usize, range: std::ops::Range<usize>| {
            Vec::from_iter((0..count).map(|_| random.usize(range.clone())))
        };
        let (kernel, steps, dilations) = (list(rank, 1..4), list(rank, 1..4), list(rank, 1..3));
        let (pads, extra, sizes) = (list(2 * rank, 0..3), list(rank, 0..2), list(rank, 5..8));
        let [batch, inputs, outputs] = [0; 3].map(|_| random.usize(1..3));
        let length = |i: usize| {
            (sizes[i] - 1) * steps[i] + (kernel[i] - 1) * dilations[i] + 1 + extra[i]
                - pads[i]
                - pads[rank + i]
        };
        let x = numbers(
            random,
            &[&[batch, groups * inputs], &sizes[..]].concat(),
            is_quantized,
        );
        let w = numbers(
            random,
            &[&[groups * inputs, outputs], &kernel[..]].concat(),
            is_quantized,
        );
        let y_shape = Vec::from_iter(
            [batch, groups * outputs]
                .into_iter()
                .chain((0..rank).map(length)),
        );
        let (xs, ws) = (x.to_vec::<f64>().unwrap(), w.to_vec::<f64>().unwrap());
        let (mut expected, y_strides, mut values) = (
            vec![0.0; y_shape.iter().product()],
            strides(&y_shape),
            xs.iter(),
        );
        for_each_index(x.shape(), |at| {
            let (value, mut weights) = (
                values.next().unwrap(),
                ws[offset(&[at[1]], w.shape())..].iter(),
            );
            for_each_index(&w.shape()[1..], |tap| {
                let first =
                    at[0] * y_strides[0] + (at[1] / inputs * outputs + tap[0]) * y_strides[1];
                let place = (0..rank).try_fold(first, |place, i| {
                    let index =
                        (at[2 + i] * steps[i] + tap[1 + i] * dilations[i]).checked_sub(pads[i])?;
                    (index < y_shape[2 + i]).then(|| place + index * y_strides[2 + i])
                });
                let product = value * weights.next().unwrap();
                place
                    .into_iter()
                    .for_each(|place| expected[place] += product);
            });
        });
        let window = padded_window(steps, dilations, pads);
        let transposed = Primitive::ConvTranspose {
            window,
            groups,
            output_padding: extra,
            output_shape: Vec::new(),
        };
        assert_eq!(apply(transposed, &[&x, &w]), expected, "seed {seed}");
    });
}

#[test]
fn an_infinity_in_a_large_convolution_stays_one_and_stays_in_its_window() {
    let mut values = vec![1.0; 48 * 14 * 14];
    values[5 * 14 + 5] = f32::INFINITY;
    let x = Tensor::new(DType::F32, &[1, 48, 14, 14], values).unwrap();
    let w = Tensor::new(DType::F32, &[48, 48, 3, 3], vec![1f32; 48 * 48 * 9]).unwrap();
    let window = padded_window(Vec::new(), Vec::new(), Vec::new());
    let found = apply(
        Primitive::Conv {
            window,
            groups: 1,
            accumulate: false,
        },
        &[&x, &w],
    );
    let expected = (0..48 * 144).map(|at| {
        if [at % 12, at / 12 % 12]
            .iter()
            .all(|coordinate| (3..6).contains(coordinate))
        {
            f64::INFINITY
        } else {
            432.0
        }
    });
    assert_eq!(found, Vec::from_iter(expected));
}

#[test]
fn matrix_products_equal_a_plain_loop() {
    for_each_seed(150, |random, seed| {
        let mut size = || {
            if random.u8(..5) == 0 {
                random.usize(100..600)
            } else {
                random.usize(1..20)
            }
        };
        let (depth, columns) = (size(), size());
        let (batch, rows, is_quantized, transpose_b) = (
            random.usize(1..3),
            random.usize(1..15),
            random.bool(),
            random.bool(),
        );
        let b_shape = if transpose_b {
            [batch, columns, depth]
        } else {
            [batch, depth, columns]
        };
        let (a, mut b) = (
            numbers(random, &[batch, rows, depth], is_quantized),
            numbers(random, &b_shape, is_quantized),
        );
        b.allow_packing();
        let (left, right, mut expected) = (
            a.to_vec::<f64>().unwrap(),
            b.to_vec::<f64>().unwrap(),
            Vec::new(),
        );
        for_each_index(&[batch, rows, columns], |at| {
            let within = |k: usize| {
                if transpose_b {
                    at[2] * depth + k
                } else {
                    k * columns + at[2]
                }
            };
            expected.push(
                (0..depth)
                    .map(|k| {
                        left[(at[0] * rows + at[1]) * depth + k]
                            * right[at[0] * depth * columns + within(k)]
                    })
                    .sum::<f64>(),
            );
        });
        // The second use packs the matrix, and the third finds it packed.
        for _ in 0..3 {
            assert_eq!(
                apply(
                    Primitive::MatMul {
                        transpose_b,
                        accumulate: false
                    },
                    &[&a, &b]
                ),
                expected,
                "seed {seed}"
            );
        }
    });
}

#[test]
fn a_packed_matrix_serves_only_its_own_shape_and_params() {
    let random = &mut Rng::with_seed(0);
    let (a, plain) = (
        numbers(random, &[2, 4], true),
        numbers(random, &[4, 4], true),
    );
    let product = |a: &Tensor, b: &Tensor, transpose_b| {
        apply(
            Primitive::MatMul {
                transpose_b,
                accumulate: false,
            },
            &[a, b],
        )
    };
    let mut packed = plain.clone();
    packed.allow_packing();
    for transpose_b in [false, false, true, true, false] {
        assert_eq!(
            product(&a, &packed, transpose_b),
            product(&a, &plain, transpose_b)
        );
    }
    let wide = a.clone().reshape(&[1, 8]).unwrap();
    let tall = |b: &Tensor| product(&wide, &b.clone().reshape(&[8, 2]).unwrap(), false);
    assert_eq!(tall(&packed), tall(&plain));
    let moved = QuantParams {
        zeros: vec![50],
        ..plain.params().unwrap().clone()
    };
    let shifted =
        |b: &Tensor| product(&a, &b.clone().with_params(moved.clone(), DType::F32), false);
    assert_eq!(shifted(&packed), shifted(&plain));
}

#[test]
fn broadcasting_and_transposing_equal_plain_loops() {
    for_each_seed(300, |random, seed| {
        let whole = Vec::from_iter((0..random.usize(1..5)).map(|_| random.usize(1..10)));
        let mut part = Vec::from_iter(
            whole[random.usize(..=whole.len())..]
                .iter()
                .map(|&size| if random.bool() { size } else { 1 }),
        );
        part = if random.u8(..4) == 0 {
            whole.clone()
        } else {
            part
        };
        let (a, b, is_swapped) = (
            numbers(random, &whole, false),
            numbers(random, &part, false),
            random.bool(),
        );
        let (left, right, steps) = (
            a.to_vec::<f64>().unwrap(),
            b.to_vec::<f64>().unwrap(),
            broadcast_strides(&part, whole.len()),
        );
        let mut expected = Vec::new();
        for_each_index(&whole, |at| {
            let other = right[at
                .iter()
                .zip(&steps)
                .map(|(&index, &step)| index * step as usize)
                .sum::<usize>()];
            expected.push((left[offset(at, &whole)] - other) * if is_swapped { -1.0 } else { 1.0 });
        });
        assert_eq!(
            apply(
                Primitive::Binary(Binary::Sub),
                &if is_swapped { [&b, &a] } else { [&a, &b] }
            ),
            expected,
            "seed {seed}"
        );

        let (mut order, mut expected) = (Vec::from_iter(0..whole.len()), Vec::new());
        random.shuffle(&mut order);
        for_each_index(
            &Vec::from_iter(order.iter().map(|&axis| whole[axis])),
            |at| {
                expected.push(
                    left[at
                        .iter()
                        .zip(&order)
                        .map(|(index, &axis)| index * strides(&whole)[axis])
                        .sum::<usize>()],
                );
            },
        );
        assert_eq!(
            a.transpose(&order).unwrap().to_vec::<f64>().unwrap(),
            expected,
            "seed {seed}"
        );
    });
}

#[test]
fn quantizing_takes_the_nearest_code_and_a_round_trip_keeps_it() {
    for_each_seed(300, |random, seed| {
        let code = [
            DType::I4,
            DType::U4,
            DType::I8,
            DType::U8,
            DType::I16,
            DType::U16,
        ][random.usize(..6)];
        let (shape, axis, size) = (
            [0; 3].map(|_| random.usize(1..12)),
            random.usize(..3),
            random.usize(1..6),
        );
        let granularity = [
            Granularity::Tensor,
            Granularity::Channel { axis },
            Granularity::Block { axis, size },
        ][random.usize(..3)];
        let ((low, high), scale_shape) = (code.range(), granularity.scale_shape(&shape));
        let count = scale_shape.iter().product();
        let scales = Vec::from_iter(
            (0..count).map(|_| (0.5 + random.f32()) * 10f32.powi(random.i32(-5..1))),
        );
        let zeros = Vec::from_iter((0..count).map(|_| random.i64(low..=high) as i32));
        let params = QuantParams {
            code,
            granularity,
            scales,
            zeros,
            ties_away: false,
        };
        let (mut values, mut expected) = (Vec::new(), Vec::new());
        for_each_index(&shape, |at| {
            let mut block = at.to_vec();
            block[axis] /= size;
            let index = match granularity {
                Granularity::Tensor => 0,
                Granularity::Channel { .. } => at[axis],
                Granularity::Block { .. } => offset(&block, &scale_shape),
            };
            // Near a code, which may be past an end.
            let near = random.i64(low - 3..=high + 3);
            values.push(
                ((near - i64::from(params.zeros[index])) as f32 + 0.9 * (random.f32() - 0.5))
                    * params.scales[index],
            );
            expected.push(near.clamp(low, high));
        });
        let codes = params
            .quantize(&Tensor::new(DType::F32, &shape, values).unwrap())
            .unwrap();
        assert_eq!(codes.to_vec::<i64>().unwrap(), expected, "seed {seed}");
        let real = codes
            .clone()
            .with_params(params.clone(), DType::F32)
            .real()
            .unwrap();
        assert_eq!(params.quantize(&real).unwrap(), codes, "seed {seed}");
    });
}
