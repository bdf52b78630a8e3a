//! Sums that are held in too few bits.

use super::products::{Filter, Products, Term};
use crate::error::Result;
use crate::exec::ops::pool::window_sizes;
use crate::exec::ops::reduce::to_rows;
use crate::exec::ops::window::{Axis, split_shape};
use crate::exec::{Arguments, ops};
use crate::graph::{Pool, Primitive, Reduce, Window};
use crate::tensor::{DType, Granularity, Tensor, shape};
use half::f16;

/// For each output channel of a product of two quantized tensors, what one unit of its integer sum is worth.
fn sum_scales(primitive: &Primitive, input: &Tensor, weight: &Tensor) -> Option<Vec<f32>> {
    let channel_axis = match *primitive {
        Primitive::Conv { .. } => 0,
        Primitive::MatMul { transpose_b, .. } => {
            weight.rank().checked_sub(1 + usize::from(transpose_b))?
        }
        _ => return None,
    };
    let (input, weight) = (input.params()?, weight.params()?);
    let is_separable = input.granularity == Granularity::Tensor
        && [
            Granularity::Tensor,
            Granularity::Channel { axis: channel_axis },
        ]
        .contains(&weight.granularity);
    is_separable.then(|| {
        weight
            .scales
            .iter()
            .map(|scale| scale * input.scales[0])
            .collect()
    })
}

/// Few pairs of weights are large enough to saturate, so only those are worked out.
pub fn saturated(
    primitive: &Primitive,
    arguments: &[Option<Tensor>],
    exact: &Tensor,
    channels_last: bool,
) -> Result<Option<Tensor>> {
    const LIMITS: [f32; 2] = [i16::MIN as f32, i16::MAX as f32];
    const MAX_SAFE_PAIR: i16 = i16::MAX / 255;
    let [Some(input), Some(weight), ..] = arguments else {
        return Ok(None);
    };
    let Some(((scales, of_input), of_weight)) = sum_scales(primitive, input, weight)
        .zip(input.params())
        .zip(weight.params())
    else {
        return Ok(None);
    };
    // Depthwise kernels widen their operands first.
    let is_depthwise = matches!(*primitive, Primitive::Conv { groups, .. } if groups > 1 && weight.shape()[1] == 1);
    if of_input.code.bits() != 8 || of_weight.code != DType::I8 || is_depthwise {
        return Ok(None);
    }
    let centred = Tensor::new(
        DType::F32,
        input.shape(),
        input
            .centred_codes::<i16>()?
            .into_iter()
            .map(f32::from)
            .collect(),
    )?;
    let Some(products) = Products::of(primitive, centred, weight.shape(), channels_last)? else {
        return Ok(None);
    };
    // Signed inputs are moved up to unsigned ones.
    let zero = (i64::from(of_input.zeros[0]) - of_input.code.range().0) as f32;
    // The zero points are taken out after the sums.
    let (codes, mut results, mut differs) = (
        weight.codes().into_vec::<i8>()?,
        exact.to_vec::<f64>()?,
        false,
    );
    let mut visit = |filter: &Filter, pair: &[Term; 2]| {
        let [first, second] = pair.map(|term| i16::from(codes[filter.weight + term.weight]));
        if (first + second).abs() <= MAX_SAFE_PAIR {
            return;
        }
        let unit = if exact.dtype().is_float() {
            scales[filter.channel % scales.len()]
        } else {
            1.0
        };
        let [first_inputs, second_inputs] =
            pair.map(|term| &products.input[filter.input + term.input..]);
        for (index, &position) in products.positions.iter().enumerate() {
            let sum = (first_inputs[position] + zero) * f32::from(first)
                + (second_inputs[position] + zero) * f32::from(second);
            if !(LIMITS[0]..=LIMITS[1]).contains(&sum) {
                results[filter.result + index * products.result_step] +=
                    f64::from((sum.clamp(LIMITS[0], LIMITS[1]) - sum) * unit);
                differs = true;
            }
        }
    };
    // Either way, the weight is read in the order in which it is stored.
    let (filters, pairs) = (&products.filters, products.terms.as_chunks().0);
    if matches!(
        primitive,
        Primitive::MatMul {
            transpose_b: false,
            ..
        }
    ) {
        pairs
            .iter()
            .for_each(|pair| filters.iter().for_each(|filter| visit(filter, pair)));
    } else {
        filters
            .iter()
            .for_each(|filter| pairs.iter().for_each(|pair| visit(filter, pair)));
    }
    differs
        .then(|| Tensor::collect(exact.dtype(), exact.shape(), &results))
        .transpose()
}

/// Wrapping is the same in any order of the terms, so the exact sum tells the result.
pub fn wrapped(
    primitive: &Primitive,
    mut arguments: Arguments,
    exact: &Tensor,
) -> Result<Option<Tensor>> {
    const SPAN: f64 = (1u64 << 32) as f64;
    if let (Primitive::Rescale(_), [Some(sums), ..]) = (primitive, &mut arguments[..]) {
        let values = Vec::from_iter(sums.to_vec::<i64>()?.into_iter().map(|sum| sum as i32));
        *sums = Tensor::new(DType::I32, sums.shape(), values)?;
        return Ok(ops::apply(primitive, arguments)?.pop());
    }
    let [Some(input), Some(weight), ..] = &arguments[..] else {
        return Ok(None);
    };
    let Some(scales) = sum_scales(primitive, input, weight).filter(|_| exact.dtype().is_float())
    else {
        return Ok(None);
    };
    let run = if matches!(primitive, Primitive::Conv { .. }) {
        shape::around(exact.shape(), 1).2
    } else {
        1
    };
    let mut results = exact.to_vec::<f64>()?;
    for (results, &scale) in results.chunks_mut(run.max(1)).zip(scales.iter().cycle()) {
        let span = SPAN * f64::from(scale);
        results
            .iter_mut()
            .filter(|result| result.abs() > span / 2.0)
            .for_each(|result| *result -= (*result / span).round() * span);
    }
    Tensor::collect(exact.dtype(), exact.shape(), &results).map(Some)
}

fn fp16_sum(terms: impl Iterator<Item = f32>) -> f32 {
    terms.fold(0.0, |sum, term| f16::from_f32(sum + term).to_f32())
}

fn fp16_products(products: &Products, weight: &[f32]) -> Vec<f32> {
    let mut results = vec![0.0; products.filters.len() * products.positions.len()];
    for filter in &products.filters {
        for (index, position) in products.positions.iter().enumerate() {
            let product = |term: &Term| {
                products.input[filter.input + position + term.input]
                    * weight[filter.weight + term.weight]
            };
            results[filter.result + index * products.result_step] =
                fp16_sum(products.terms.iter().map(product));
        }
    }
    results
}

fn fp16_averages(
    input: &Tensor,
    window: &Window,
    count_padding: bool,
    output: &[usize],
) -> Result<Vec<f32>> {
    let (_, channels, spatial) = split_shape(input.shape())?;
    let weight = [&[channels, 1], &window.kernel[..]].concat();
    let products = Products::of_windows(input.clone(), &weight, window, channels, false)?;
    let sizes = window_sizes(
        &Axis::slide(window, spatial, &window.kernel)?,
        split_shape(output)?.2,
        count_padding,
    );
    let sums = fp16_products(&products, &shape::filled(&weight, 1.0)?);
    Ok(sums
        .iter()
        .zip(sizes.iter().cycle())
        .map(|(sum, size)| sum / size)
        .collect())
}

pub fn summed_in_fp16(
    primitive: &Primitive,
    arguments: &[Option<Tensor>],
    exact: &Tensor,
    of_products: bool,
) -> Result<Option<Tensor>> {
    let argument = |index: usize| arguments.get(index).and_then(Option::as_ref);
    let is_float = |input: &&Tensor| {
        input.dtype().is_float()
            && input.params().is_none()
            && input.count() > 0
            && exact.count() > 0
    };
    let Some(input) = argument(0).filter(is_float) else {
        return Ok(None);
    };
    let results = match (primitive, argument(1)) {
        (
            &Primitive::Reduce {
                kind: kind @ (Reduce::Sum | Reduce::Mean),
                ..
            },
            axes,
        ) => {
            let mut axes =
                shape::axes(&axes.map_or(Ok(Vec::new()), Tensor::to_vec)?, input.rank())?;
            tiny_sort::stable::sort(&mut axes);
            let length = input.count() / exact.count();
            let divisor = if kind == Reduce::Mean {
                length as f32
            } else {
                1.0
            };
            to_rows(input, &axes)?
                .into_vec::<f32>()?
                .chunks(length)
                .map(|row| fp16_sum(row.iter().copied()) / divisor)
                .collect()
        }
        (
            &Primitive::Pool {
                ref window,
                kind: Pool::Average { count_padding },
            },
            _,
        ) => fp16_averages(input, window, count_padding, exact.shape())?,
        (_, Some(weight)) if of_products => {
            let Some(products) = Products::of(primitive, input.clone(), weight.shape(), false)?
            else {
                return Ok(None);
            };
            let mut results = fp16_products(&products, &weight.to_vec()?);
            let biases = argument(2).map_or(Ok(Vec::new()), Tensor::to_vec::<f32>)?;
            for (sums, bias) in results
                .chunks_mut(products.positions.len())
                .zip(biases.iter().cycle())
            {
                sums.iter_mut().for_each(|sum| *sum += bias);
            }
            results
        }
        _ => return Ok(None),
    };
    Tensor::collect(exact.dtype(), exact.shape(), &results).map(Some)
}
