//! Every rule against central differences of the forward pass.

use super::control::vjp_graph;
use super::*;
use crate::exec::run_graph;
use crate::graph::*;
use std::sync::Arc;

/// Evenly spread and shuffled, so that no two are within a difference's step of each other.
fn spread(shape: &[usize], low: f32, high: f32) -> Tensor {
    let count: usize = shape.iter().product();
    let mut values =
        Vec::from_iter((0..count).map(|at| low + (high - low) * (at as f32 + 0.37) / count as f32));
    fastrand::Rng::with_seed(count as u64 + high.to_bits() as u64).shuffle(&mut values);
    Tensor::new(DType::F32, shape, values).expect("a tensor")
}

fn signed(shape: &[usize]) -> Tensor {
    spread(shape, -1.5, 1.7)
}

fn whole(shape: &[usize], values: &[i64]) -> Tensor {
    Tensor::collect(DType::I64, shape, values).expect("a tensor")
}

fn list(values: &[i64]) -> Tensor {
    Tensor::integers(values)
}

/// A graph of one node, whose outputs are the expressions that `write` returns.
fn graph_of(inputs: usize, write: impl for<'a> Fn(&'a BodyBuilder) -> Vec<Expr<'a>>) -> Graph {
    let builder = BodyBuilder::new(inputs);
    let body = builder.finish(&[], &write(&builder));
    let (inputs, outputs) = (
        Vec::from_iter(0..inputs),
        Vec::from_iter(inputs..inputs + body.results.len()),
    );
    let mut values = vec![Value::default(); inputs.len() + outputs.len()];
    outputs
        .iter()
        .for_each(|&output| values[output].producer = Some(0));
    let some = |ids: &[usize]| ids.iter().copied().map(Some).collect();
    let nodes = vec![Node::new("Test", some(&inputs), some(&outputs), Ok(body))];
    Graph {
        values,
        nodes,
        inputs,
        outputs,
        ..Graph::default()
    }
}

fn input_gradients(
    graph: &Graph,
    arguments: &[Tensor],
) -> (Vec<Option<Tensor>>, Vec<Option<Gradient>>) {
    let results = run_graph(graph, arguments.to_vec()).expect("a forward pass");
    let weights = Vec::from_iter(results.iter().map(|result| {
        result
            .dtype()
            .is_float()
            .then(|| spread(result.shape(), -1.0, 1.3))
    }));
    let seeds = weights
        .iter()
        .map(|weights| Some(Gradient(vec![weights.clone()?])))
        .collect();
    (
        weights,
        vjp_graph(graph, arguments.to_vec(), seeds).expect("a reverse pass"),
    )
}

fn check_only(primitive: Primitive, arguments: &[Tensor], results: usize, varied: &[usize]) {
    const STEP: f32 = 2e-3;
    let graph = graph_of(arguments.len(), |body| {
        body.step(
            primitive.clone(),
            &Vec::from_iter((0..arguments.len()).map(|slot| Some(body.input(slot)))),
            results,
        )
    });
    let (weights, gradients) = input_gradients(&graph, arguments);
    for &argument in varied {
        let sum = |place: usize, by: f32| -> f64 {
            let mut moved = arguments.to_vec();
            moved[argument] =
                elementwise::update(moved[argument].clone(), |values: &mut [f32]| {
                    values[place] += by
                })
                .expect("floats");
            let results = run_graph(&graph, moved).expect("a forward pass");
            let products = results
                .iter()
                .zip(&weights)
                .filter_map(|(result, weights)| times(result, weights.as_ref()?).ok());
            products
                .flat_map(|product| product.into_vec::<f64>().expect("floats"))
                .sum()
        };
        let zeros = || {
            Tensor::scalar(DType::F32, 0.0)
                .broadcast_to(arguments[argument].shape())
                .expect("zeros")
        };
        let gradient = gradients[argument]
            .as_ref()
            .map_or_else(zeros, |gradient| gradient.0[0].clone());
        assert_eq!(
            gradient.shape(),
            arguments[argument].shape(),
            "{primitive:?}, argument {argument}"
        );
        for (place, found) in gradient
            .into_vec::<f64>()
            .expect("floats")
            .into_iter()
            .enumerate()
        {
            let expected = (sum(place, STEP) - sum(place, -STEP)) / f64::from(2.0 * STEP);
            assert!(
                (found - expected).abs() < 4e-3 * (1.0 + expected.abs()),
                "{primitive:?}, argument {argument} at {place}: {found} is not {expected}"
            );
        }
    }
}

fn check(primitive: Primitive, arguments: &[Tensor]) {
    let floats =
        Vec::from_iter((0..arguments.len()).filter(|&index| arguments[index].dtype().is_float()));
    check_only(primitive, arguments, 1, &floats);
}

fn window(kernel: &[usize], strides: &[usize], dilations: &[usize], pads: &[usize]) -> Window {
    let (kernel, strides, dilations) = (kernel.into(), strides.into(), dilations.into());
    Window {
        kernel,
        strides,
        dilations,
        padding: Padding::Explicit(pads.into()),
        round_up: false,
    }
}

#[test]
fn functions_of_one_value() {
    use Unary::*;
    for kind in [
        Abs, Neg, Sign, Floor, Ceil, Round, Exp, Expm1, Sigmoid, Softplus, Tanh, Erf, Gelu, Sin,
        Cos, Atan, Sinh, Cosh, Asinh,
    ] {
        check(Primitive::Unary(kind), &[signed(&[2, 3])]);
    }
    for kind in [Sqrt, Log, Log1p, Tan, Asin, Acos, Atanh] {
        check(Primitive::Unary(kind), &[spread(&[6], 0.1, 0.9)]);
    }
    check(Primitive::Unary(Acosh), &[spread(&[6], 1.2, 3.0)]);
    check(Primitive::Cast(Some(DType::F32)), &[signed(&[3])]);
}

#[test]
fn functions_of_broadcast_values() {
    use Binary::*;
    for kind in [Add, Sub, Mul, Div, Pow, Min, Max, Modulo, Remainder] {
        check(
            Primitive::Binary(kind),
            &[spread(&[2, 1, 3], 0.3, 2.1), spread(&[4, 1], 0.45, 1.72)],
        );
    }
    check(Primitive::Binary(Leaky), &[signed(&[2, 3]), signed(&[3])]);
    check_only(
        Primitive::Binary(Pow),
        &[signed(&[5]), Tensor::scalar(DType::F32, 2.0)],
        1,
        &[0],
    );
    check(
        Primitive::Clamp,
        &[
            signed(&[9]),
            Tensor::scalar(DType::F32, -0.5),
            Tensor::scalar(DType::F32, 0.9),
        ],
    );
    let condition = Tensor::collect(DType::Bool, &[3], &[1, 0, 1]).expect("a tensor");
    check(
        Primitive::Where,
        &[condition, signed(&[2, 3]), signed(&[2, 1])],
    );
}

#[test]
fn reductions_and_normalizations() {
    for kind in [
        Reduce::Sum,
        Reduce::Mean,
        Reduce::Product,
        Reduce::Min,
        Reduce::Max,
    ] {
        check(
            Primitive::Reduce {
                kind,
                keep_axes: false,
                empty_is_none: false,
            },
            &[signed(&[2, 3, 2]), list(&[0, -1])],
        );
        check(
            Primitive::Reduce {
                kind,
                keep_axes: true,
                empty_is_none: false,
            },
            &[signed(&[2, 2])],
        );
    }
    let with_zero = Tensor::new(DType::F32, &[3], vec![2f32, 0.0, 3.0]).expect("a tensor");
    check(
        Primitive::Reduce {
            kind: Reduce::Product,
            keep_axes: true,
            empty_is_none: false,
        },
        &[with_zero],
    );
    for [product, exclusive, reverse] in (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit > 0)) {
        check(
            Primitive::Scan {
                product,
                exclusive,
                reverse,
            },
            &[signed(&[4, 2]), list(&[0])],
        );
    }
    for log in [false, true] {
        check(Primitive::Softmax { axis: 1, log }, &[signed(&[2, 4, 3])]);
    }
    check(
        Primitive::Standardize {
            first_axis: 1,
            epsilon: 0.1,
        },
        &[signed(&[2, 2, 3])],
    );
}

#[test]
fn products() {
    let cases: [(&[usize], &[usize], bool); 6] = [
        (&[2, 3, 4], &[4, 5], false),
        (&[2, 1, 3, 4], &[3, 4, 2], false),
        (&[3, 4], &[2, 5, 4], true),
        (&[4], &[2, 4, 3], false),
        (&[2, 3, 4], &[4], false),
        (&[4], &[4], false),
    ];
    for (a, b, transpose_b) in cases {
        check(
            Primitive::MatMul {
                transpose_b,
                accumulate: false,
            },
            &[signed(a), signed(b)],
        );
    }
    check(
        Primitive::Einsum("bij,bjk->bik".into()),
        &[signed(&[2, 3, 4]), signed(&[2, 4, 2])],
    );
    check(
        Primitive::Einsum("...ij,jk".into()),
        &[signed(&[2, 3, 4]), signed(&[4, 2])],
    );
    check(Primitive::Einsum("ij->j".into()), &[signed(&[3, 4])]);
}

#[test]
fn convolutions() {
    let same = Window {
        padding: Padding::Same { extra_at_end: true },
        ..window(&[], &[2, 2], &[], &[])
    };
    let windows = [
        window(&[], &[], &[], &[1, 0, 1, 1]),
        window(&[], &[], &[2, 1], &[2, 1, 0, 0]),
        window(&[], &[], &[], &[3, 2, 0, 0]),
        window(&[], &[2, 3], &[], &[1, 0, 0, 1]),
        window(&[], &[3, 2], &[1, 2], &[]),
        same,
    ];
    for (window, groups) in windows
        .iter()
        .flat_map(|window| [1, 2, 4].map(|groups| (window.clone(), groups)))
    {
        let arguments = [
            signed(&[1, 4, 6, 5]),
            signed(&[4, 4 / groups, 3, 2]),
            signed(&[4]),
        ];
        check_only(
            Primitive::Conv {
                window: window.clone(),
                groups,
                accumulate: false,
            },
            &arguments,
            1,
            &[0, 1, 2],
        );
        let output_padding = if window.strides.is_empty() {
            Vec::new()
        } else {
            vec![1, 0]
        };
        let transposed = Primitive::ConvTranspose {
            window,
            groups,
            output_padding,
            output_shape: Vec::new(),
        };
        check_only(transposed, &arguments, 1, &[0, 1, 2]);
    }
}

#[test]
fn pooling_and_resampling() {
    for kind in [
        Pool::Max,
        Pool::Sum,
        Pool::Average {
            count_padding: false,
        },
        Pool::Average {
            count_padding: true,
        },
    ] {
        let window = Window {
            round_up: true,
            ..window(&[3, 2], &[2, 2], &[], &[1, 0, 1, 0])
        };
        check(Primitive::Pool { window, kind }, &[signed(&[1, 2, 4, 5])]);
    }
    for filter in [
        Filter::Nearest,
        Filter::Linear,
        Filter::Cubic { sharpness: -0.75 },
    ] {
        let options = Resize {
            filter,
            coordinates: Coordinates::HalfPixel,
            rounding: NearestRounding::Floor,
            aspect: Aspect::Stretch,
            axes: None,
            antialias: false,
            exclude_outside: false,
            outside_value: 0.0,
        };
        let arguments = [
            signed(&[1, 2, 3, 5]),
            signed(&[0]),
            signed(&[0]),
            list(&[1, 2, 7, 3]),
        ];
        check_only(Primitive::Resize(options), &arguments, 1, &[0]);
    }
    let sample = Primitive::GridSample {
        filter: Filter::Linear,
        edge: Edge::Constant,
        align_corners: false,
    };
    check(
        sample,
        &[signed(&[1, 2, 3, 4]), spread(&[1, 2, 3, 2], -1.02, 0.93)],
    );
    let align = Primitive::RoiAlign(RoiAlign {
        height: 2,
        width: 2,
        samples: 1,
        scale: 1.0,
        half_pixel: true,
    });
    let boxes = Tensor::new(
        DType::F32,
        &[2, 4],
        vec![0.3f32, 0.6, 3.1, 2.4, 1.2, 0.4, 3.9, 2.9],
    )
    .expect("a tensor");
    check(align, &[signed(&[2, 2, 4, 5]), boxes, list(&[1, 0])]);
}

#[test]
fn moves() {
    let x = || signed(&[2, 3, 4]);
    check(Primitive::Reshape(Reshape::Flatten { axis: 1 }), &[x()]);
    check(Primitive::Transpose(Some(vec![2, 0, 1])), &[x()]);
    check(Primitive::Expand, &[signed(&[3, 1]), list(&[2, 3, 2])]);
    check(
        Primitive::Slice,
        &[x(), list(&[3]), list(&[0]), list(&[2]), list(&[-2])],
    );
    check_only(
        Primitive::Split { axis: 2, parts: 2 },
        &[x(), list(&[1, 3])],
        2,
        &[0],
    );
    check(
        Primitive::Concat { axis: -2 },
        &[x(), signed(&[2, 1, 4]), signed(&[2, 2, 4])],
    );
    check(Primitive::Tile, &[signed(&[2, 2]), list(&[2, 3])]);
    for edge in [Edge::Constant, Edge::Reflect, Edge::Wrap] {
        check(
            Primitive::Pad(edge),
            &[x(), list(&[0, 1, -1, 0, 2, 1]), signed(&[])],
        );
    }
    check(
        Primitive::Gather(Indexing::Slices { axis: 1 }),
        &[x(), list(&[2, 0, 2])],
    );
    for combine in [None, Some(Binary::Add)] {
        let scatter = Primitive::Scatter {
            indexing: Indexing::Elements { axis: 0 },
            combine,
        };
        check(
            scatter,
            &[
                signed(&[3, 2]),
                whole(&[2, 2], &[2, 0, 2, 1]),
                signed(&[2, 2]),
            ],
        );
    }
    check_only(
        Primitive::TopK {
            axis: 1,
            largest: true,
        },
        &[x(), list(&[2])],
        2,
        &[0],
    );
}

#[test]
fn branches_and_loops() {
    let then = Arc::new(graph_of(1, |body| vec![body.input(0) * body.input(0)]));
    let otherwise = Arc::new(graph_of(2, |body| {
        vec![body.input(0).unary(Unary::Sin) / body.input(1)]
    }));
    for taken in [0.0, 1.0] {
        let arguments = [
            Tensor::scalar(DType::Bool, taken),
            signed(&[3]),
            signed(&[3]),
            spread(&[3], 1.0, 2.0),
        ];
        check(
            Primitive::If {
                then: then.clone(),
                otherwise: otherwise.clone(),
            },
            &arguments,
        );
    }
    let body = graph_of(4, |body| {
        let next = (body.input(2) * body.input(3)).unary(Unary::Tanh);
        vec![body.input(1), next, next * body.input(2)]
    });
    let arguments = [
        list(&[3]),
        Tensor::scalar(DType::Bool, 1.0),
        signed(&[2]),
        spread(&[2], 0.5, 2.0),
    ];
    check_only(
        Primitive::Loop {
            body: Arc::new(body),
            carried: 1,
        },
        &arguments,
        2,
        &[2, 3],
    );
}

#[test]
fn rounding_passes_a_gradient_as_it_is() {
    let graph = graph_of(1, |body| {
        let (layout, scale) = (QuantLayout::along(0), body.scalar(DType::F32, 0.125));
        let codes = body.input(0).apply(
            Primitive::Quantize {
                layout,
                code: Some(DType::I8),
            },
            &[scale],
        );
        vec![codes.apply(Primitive::Dequantize { layout, real: None }, &[scale])]
    });
    let (weights, gradients) = input_gradients(&graph, &[signed(&[3])]);
    assert_eq!(
        gradients[0].as_ref().map(|gradient| &gradient.0[0]),
        weights[0].as_ref()
    );
}

#[test]
fn a_step_with_no_rule_is_unknown_and_not_zero() {
    let graph = graph_of(1, |body| {
        vec![body.input(0).apply(Primitive::Einsum("ii->i".into()), &[]) + body.input(0)]
    });
    assert!(
        input_gradients(&graph, &[signed(&[3, 3])]).1[0]
            .as_ref()
            .is_some_and(Gradient::is_unknown)
    );
}
