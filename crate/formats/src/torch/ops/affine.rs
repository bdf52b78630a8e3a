//! torchao's quantizers, whose scales lie in blocks on any axes, and PT2E's for tokens and groups, which are forms of them.

use super::{Lowered, Op, one};
use crate::QuantizedSlot;
use crate::error::Result;
use crate::graph::{Binary, Dynamic, Expr, Primitive, QuantLayout, Reduce, Role, Unary};
use crate::tensor::DType;
use crate::torch::schema::{content, data_type};

struct Blocks {
    /// For each axis: the size of a block, or `None` if one block takes all of it.
    sizes: Vec<Option<usize>>,
}

impl Blocks {
    fn of(op: &Op) -> Result<Blocks> {
        let shape = op.shape_of(op.first_name())?;
        let mut stated = op.ints("block_size")?.unwrap_or(vec![1; shape.len()]);
        ensure!(
            stated.len() == shape.len(),
            "its blocks have {} axes, and its input {}",
            stated.len(),
            shape.len()
        );
        if let (false, Some(last), Some(&whole)) = (
            op.name().ends_with("affine"),
            stated.last_mut(),
            shape.last(),
        ) {
            *last = op.int("group_size", whole.unwrap_or(0))?;
        }
        ensure!(
            stated.iter().all(|&size| size >= 0),
            "a block has a negative size"
        );
        let own = |(size, whole): (i64, Option<i64>)| {
            (size > 0 && Some(size) != whole).then_some(size as usize)
        };
        Ok(Blocks {
            sizes: stated.into_iter().zip(shape).map(own).collect(),
        })
    }

    /// How many there are along each axis.
    fn counts<'a>(&self, op: &Op<'a>, x: Expr<'a>) -> Expr<'a> {
        let count = |(axis, size): (usize, &Option<usize>)| {
            size.map_or(op.body.integers(&[1]), |size| {
                x.size(axis as i64) / size as f64
            })
        };
        op.body
            .integers(&[])
            .join(0, &Vec::from_iter(self.sizes.iter().enumerate().map(count)))
    }

    /// With a scale for the tensor or for each channel, scales are given as they are.
    fn plain_layout(&self) -> Option<QuantLayout> {
        match Vec::from_iter((0..self.sizes.len()).filter(|&axis| self.sizes[axis].is_some()))[..] {
            [] => Some(QuantLayout::along(0)),
            [axis] if self.sizes[axis] == Some(1) => Some(QuantLayout::along(axis as i64)),
            _ => None,
        }
    }

    /// Ours have blocks on one axis, so the parameters are repeated along the others.
    fn laid_out<'a>(
        &self,
        op: &Op<'a>,
        x: Expr<'a>,
        parameter: Expr<'a>,
    ) -> Result<(QuantLayout, Expr<'a>)> {
        if let Some(layout) = self.plain_layout() {
            return Ok((layout, parameter.reshape_to(&[-1])));
        }
        let shape = op.shape_of(op.first_name())?;
        let block_of = |axis: usize| {
            self.sizes[axis]
                .or(shape[axis].map(|whole| whole as usize))
                .unwrap_or(1)
                .max(1)
        };
        let main = (0..self.sizes.len())
            .max_by_key(|&axis| block_of(axis))
            .unwrap_or(0);
        let mut spread = parameter.reshape(self.counts(op, x));
        for axis in
            (0..self.sizes.len()).filter(|&axis| axis != main && self.sizes[axis] != Some(1))
        {
            spread = spread.gather(
                axis as i64,
                x.size(axis as i64).counting() / block_of(axis) as f64,
            );
        }
        Ok((QuantLayout::in_blocks(main as i64, block_of(main)), spread))
    }

    fn as_dynamic(&self, symmetric: bool) -> Dynamic {
        let last = self.sizes.iter().rposition(Option::is_some);
        let block = last
            .and_then(|axis| self.sizes[axis])
            .filter(|&size| size > 1);
        Dynamic {
            first_axis: last.map_or(0, |axis| axis as i64 + i64::from(block.is_none())),
            symmetric,
            block,
        }
    }
}

fn code_range(op: &Op, dtype: DType) -> Result<[f64; 2]> {
    Ok([
        op.int("quant_min", dtype.range().0)?,
        op.int("quant_max", dtype.range().1)?,
    ]
    .map(|code| code as f64))
}

fn choose_params<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    op.ignore(&["dtype", "scale_dtype", "zero_point_dtype", "keepdim"]);
    let stated = op
        .argument("target_dtype")
        .and_then(|dtype| content(dtype).as_i64());
    let [lowest, highest] = code_range(op, stated.map_or(Ok(DType::I8), data_type)?)?;
    let (x, blocks) = (op.first()?, Blocks::of(op)?);
    let counts = blocks.counts(op, x);
    let apart = x.reshape(
        counts
            .unsqueeze(1)
            .join(1, &[(x.shape() / counts).unsqueeze(1)])
            .reshape_to(&[-1]),
    );
    let within = op.body.integers(&Vec::from_iter(
        (0..blocks.sizes.len() as i64).map(|axis| 2 * axis + 1),
    ));
    let extreme = |kind: Reduce| apart.reduce(kind, within).reshape(counts);
    let (low, high) = (
        extreme(Reduce::Min).clamp(f64::NEG_INFINITY, 0.0),
        extreme(Reduce::Max).clamp(0.0, f64::INFINITY),
    );
    let mapping = op.text("mapping_type").unwrap_or("ASYMMETRIC");
    let scale = match mapping {
        "ASYMMETRIC" => (high - low) / (highest - lowest),
        "SYMMETRIC" => high.binary(Binary::Max, low * -1.0) / ((highest - lowest) / 2.0),
        "SYMMETRIC_NO_CLIPPING_ERR" => (high / highest).binary(Binary::Max, low / lowest),
        _ => return Err(unsupported!("the mapping {mapping} is not supported")),
    };
    let scale = scale.clamp(
        op.float("eps").unwrap_or(f32::MIN_POSITIVE.into()),
        f64::INFINITY,
    );
    let zero = match mapping {
        "ASYMMETRIC" => ((low / scale).unary(Unary::Round) * -1.0 + lowest).clamp(lowest, highest),
        _ => scale * 0.0 + ((highest + lowest + 1.0) / 2.0).trunc(),
    };
    Ok(vec![scale, zero.cast(DType::I32)])
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let (scale, zero) = match op.name() {
        "choose_qparams_affine" | "choose_qparams_per_token_asymmetric" => {
            return choose_params(op).map(Some);
        }
        "quantize_affine" | "dequantize_affine" => ("scale", "zero_point"),
        "quantize_per_token"
        | "dequantize_per_token"
        | "quantize_per_channel_group"
        | "dequantize_per_channel_group" => ("scales", "zero_points"),
        _ => return Ok(None),
    };
    op.ignore(&["dtype", "input_dtype", "output_dtype"]);
    op.has_operands(&[op.first_name()]);
    let (x, blocks, given_scale, given_zero) = (
        op.first()?,
        Blocks::of(op)?,
        op.tensor(scale)?,
        op.optional(zero),
    );
    let (layout, scale) = blocks.laid_out(op, x, given_scale)?;
    let zero = given_zero
        .map(|zero| blocks.laid_out(op, x, zero).map(|(_, zero)| zero))
        .transpose()?;
    let note = |codes: Expr| {
        let slot = |layout| QuantizedSlot {
            codes: codes.slot,
            scale: given_scale.slot,
            zero: given_zero.map(|zero| zero.slot),
            layout,
        };
        op.encoded.replace(blocks.plain_layout().map(slot));
    };
    let result = op.result_type()?;
    if op.name().starts_with("de") {
        op.is(Role::Dequantize, "DequantizeLinear");
        op.ignore(&["quant_min", "quant_max"]);
        note(x);
        return one(x.apply_optional(
            Primitive::Dequantize {
                layout,
                real: Some(result),
            },
            &[Some(scale), zero.map(|zero| zero.cast_like(x))],
        ));
    }
    op.is(Role::Quantize, "QuantizeLinear");
    op.rounds_input.set(Some(blocks.as_dynamic(zero.is_none())));
    let [low, high] = code_range(op, result)?;
    let codes = x
        .apply_optional(
            Primitive::Quantize {
                layout,
                code: Some(result),
            },
            &[Some(scale), zero],
        )
        .clamp(low, high);
    note(codes);
    one(codes)
}
