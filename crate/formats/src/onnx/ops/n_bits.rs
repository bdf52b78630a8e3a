//! onnxruntime's MatMulNBits and GatherBlockQuantized: packed weights with a scale for each block.

use super::Op;
use super::quantized::{become_float, decode};
use crate::error::Result;
use crate::graph::{
    Compare, Dynamic, Edge, Expr, Indexing, Primitive, QuantLayout, Reduce, Role, Unary,
    WeightLayout,
};
use crate::tensor::{DType, Tensor};

/// The `accuracy_level` at which the input is quantized too.
const INT8_ACCURACY: i64 = 4;

/// Each block of the last axis, rounded to 127 steps up to its own peak.
fn rounded_in_blocks<'a>(op: &Op<'a>, x: Expr<'a>, depth: usize, block: usize) -> Expr<'a> {
    let pads = op
        .body
        .integers(&[0, 0, 0, (depth.next_multiple_of(block) - depth) as i64]);
    let rows = x
        .cast(DType::F32)
        .reshape_to(&[-1, depth as i64])
        .apply(Primitive::Pad(Edge::Constant), &[pads]);
    let blocks = rows.reshape_to(&[-1, block as i64]);
    let peak = blocks
        .unary(Unary::Abs)
        .reduce(Reduce::Max, op.body.integers(&[1]));
    let peak = peak
        .compare(Compare::Equal, 0.0)
        .select(peak.literal(1.0), peak);
    let rounded = (blocks * (peak.literal(127.0) / peak)).unary(Unary::Round) * (peak / 127.0);
    rounded
        .reshape(rows.shape())
        .slice(1, 0, depth as i64)
        .reshape(x.shape())
        .cast_like(x)
}

fn code_type(op: &Op) -> Result<DType> {
    match op.int("bits", 4)? {
        2 => Ok(DType::U2),
        4 => Ok(DType::U4),
        8 => Ok(DType::U8),
        bits => Err(unsupported!("bits={bits} is not supported")),
    }
}

/// The zero point of packed codes that state none.
fn middle<'a>(op: &Op<'a>, code: DType) -> Expr<'a> {
    op.body.scalar(code, f64::from(1 << (code.bits() - 1)))
}

pub fn gather<'a>(op: &mut Op<'a>, table: Expr<'a>) -> Result<Expr<'a>> {
    let (code, indices, scales) = (code_type(op)?, op.input(1)?, op.input(2)?);
    let layout = QuantLayout::in_blocks(op.int("quantize_axis", 1)?, op.size("block_size", 128)?);
    // A table that is computed is the bytes of a tied MatMulNBits, reshaped.
    let is_packed = op
        .stored_input(0)
        .is_none_or(|table| table.dtype() == DType::U8);
    let table = if is_packed {
        let unpacked = |bytes: Expr<'a>| bytes.apply(Primitive::Unpack(code), &[]);
        let zeros = op.optional(3).map_or(middle(op, code), |zeros| {
            let [start, axis] = [0, -1].map(|value| op.body.integers(&[value]));
            unpacked(zeros).apply(Primitive::Slice, &[start, scales.size(-1), axis])
        });
        decode(op, unpacked(table), scales, Some(zeros), layout)
    } else {
        decode(op, table, scales, op.optional(3), layout)
    };
    become_float(op, "Gather", vec![(0, Some(table)), (1, Some(indices))]);
    op.role.set(Role::Move);
    Ok(table.apply(
        Primitive::Gather(Indexing::Slices {
            axis: op.int("gather_axis", 0)?,
        }),
        &[indices],
    ))
}

pub fn matmul<'a>(op: &mut Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    op.only("weight_prepacked", 0)?;
    let (rows, depth, block) = (
        op.required_int("N")?,
        op.size("K", 0)?,
        op.size("block_size", 0)?.max(1),
    );
    let code = code_type(op)?;
    let by_row = |x: Expr<'a>| x.reshape_to(&[rows, -1]);
    let unpacked = |bytes: Expr<'a>, length: usize| {
        by_row(bytes)
            .apply(Primitive::Unpack(code), &[])
            .slice(1, 0, length as i64)
    };
    let (codes, scales, layout) = (
        unpacked(op.input(1)?, depth),
        by_row(op.input(2)?),
        QuantLayout::in_blocks(1, block),
    );
    let has_float_zeros = op
        .stored_input(3)
        .is_some_and(|zeros| zeros.dtype().is_float());
    let zeros = match op.optional(3) {
        None => middle(op, code),
        Some(zeros) if has_float_zeros => by_row(zeros),
        Some(zeros) => unpacked(zeros, depth.div_ceil(block)),
    };
    let per_value = |x: Expr<'a>| {
        x.gather(
            1,
            op.optional(4)
                .unwrap_or_else(|| op.body.integers(&[depth as i64]).counting() / block as f64),
        )
    };
    let weight = match op.optional(4) {
        _ if has_float_zeros => (codes.cast_like(scales) - per_value(zeros)) * per_value(scales),
        // Each input channel names its block, so each value has a scale of its own.
        Some(_) => decode(
            op,
            codes,
            per_value(scales),
            Some(per_value(zeros.expand(scales.shape()))),
            QuantLayout::in_blocks(1, 1),
        ),
        None => decode(op, codes, scales, Some(zeros), layout),
    };
    let is_reordered = op.optional(4).is_some();
    let bias = op.optional(5);
    become_float(
        op,
        "MatMul",
        vec![(0, Some(x)), (1, Some(weight)), (5, bias)],
    );
    op.role.set(Role::linear(WeightLayout::Rows));
    // Where onnxruntime's CPU provider has no int8 kernel, and at every other level, it computes in floats.
    let has_int8_kernel = !has_float_zeros
        && !is_reordered
        && if code == DType::U2 {
            32..=128
        } else {
            16..=256
        }
        .contains(&block);
    if op.int("accuracy_level", 0)? != INT8_ACCURACY || !has_int8_kernel {
        return Ok(x.matmul(weight, true).plus(bias));
    }
    op.rounds_input = Some(Dynamic {
        first_axis: -1,
        symmetric: true,
        block: Some(block),
    });
    Ok(rounded_in_blocks(op, x, depth, block)
        .matmul(weight, true)
        .plus(bias))
}

/// bitsandbytes' form: the blocks run on over the rows, and a byte has its first value in its high half.
pub fn bnb4<'a>(op: &mut Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    op.ignore(&["training_mode"]);
    let (rows, depth, block) = (
        op.size("N", 0)? as i64,
        op.size("K", 0)? as i64,
        op.size("block_size", 0)?.max(1),
    );
    let code = if op.required_int("quant_type")? == 0 {
        DType::Fp4
    } else {
        DType::Nf4
    };
    let levels = op.body.constant(Tensor::new(code, &[16], code.levels())?);
    let halves = op
        .input(1)?
        .reshape_to(&[-1, 1])
        .apply(Primitive::Unpack(DType::U4), &[])
        .reversed(1);
    let (codes, scales) = (
        levels.gather(0, halves.reshape_to(&[-1]).slice(0, 0, rows * depth)),
        op.input(2)?,
    );
    // Where a block runs over the end of a row, it is cut into runs that all rows have alike.
    let run = 1 << (depth.trailing_zeros().min(block.trailing_zeros()).min(30));
    let runs = op.body.integers(&[rows * depth / run]).counting() * run as f64 / block as f64;
    let (scales, layout) = (
        scales.gather(0, runs).reshape_to(&[rows, -1]),
        QuantLayout::in_blocks(1, run as usize),
    );
    let weight = decode(op, codes.reshape_to(&[rows, depth]), scales, None, layout);
    let has_rows = op.flag("transB", true)?;
    become_float(op, "MatMul", vec![(0, Some(x)), (1, Some(weight))]);
    op.role.set(Role::linear(if has_rows {
        WeightLayout::Rows
    } else {
        WeightLayout::Columns
    }));
    Ok(x.matmul(weight, has_rows))
}
