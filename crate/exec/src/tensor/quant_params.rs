//! The quantization parameters of a tensor: `real = (code - zero) * scale`.

use super::shape::{self, allocate};
use super::{DType, Element, Tensor};
use crate::error::Result;
use quantscope_kernels::{extend_mapped, extend_zipped, nearest_code, nearest_code_away, wide};
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Granularity {
    Tensor,
    Channel { axis: usize },
    Block { axis: usize, size: usize },
}

impl Granularity {
    /// The shape of the scales, for a tensor of this shape.
    pub fn scale_shape(self, shape: &[usize]) -> Vec<usize> {
        match self {
            Granularity::Tensor => Vec::new(),
            Granularity::Channel { axis } => vec![shape[axis]],
            Granularity::Block { axis, size } => [
                &shape[..axis],
                &[shape[axis].div_ceil(size)],
                &shape[axis + 1..],
            ]
            .concat(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuantParams {
    pub code: DType,
    pub granularity: Granularity,
    pub scales: Vec<f32>,
    /// As many as `scales`.
    pub zeros: Vec<i32>,
    /// A value halfway between two codes goes away from zero, and not to the even one.
    pub ties_away: bool,
}

impl QuantParams {
    /// The parameters for a tensor of `shape`. `block` is 0 unless scales repeat in blocks along `axis`.
    pub fn new(
        shape: &[usize],
        code: DType,
        scale: &Tensor,
        zero: Option<&Tensor>,
        axis: i64,
        block: usize,
    ) -> Result<QuantParams> {
        supported!(
            code.is_minifloat() || !code.is_float() && code.bits() <= 32 && code != DType::U32,
            "quantizing to {code} is not supported"
        );
        let mut scales: Vec<f32> = scale.to_vec()?;
        let mut zeros: Vec<i32> = zero.map_or(Ok(vec![0]), Tensor::to_vec)?;
        if zeros.len() == 1 {
            zeros = vec![zeros[0]; scales.len()];
        } else if scales.len() == 1 {
            scales = vec![scales[0]; zeros.len()];
        }
        ensure!(
            scales.len() == zeros.len(),
            "there are {} scales but {} zero points",
            scales.len(),
            zeros.len()
        );
        let granularity = if scales.len() == 1 {
            Granularity::Tensor
        } else if block == 0 {
            let axis = shape::axis(axis, shape.len())?;
            ensure!(
                scales.len() == shape[axis],
                "there are {} scales for axis {axis} of shape {shape:?}",
                scales.len()
            );
            Granularity::Channel { axis }
        } else {
            let axis = shape::axis(axis, shape.len())?;
            let expected = Granularity::Block { axis, size: block }.scale_shape(shape);
            ensure!(
                scale.shape() == expected,
                "blocks of {block} in shape {shape:?} need scales of shape {expected:?}, not {:?}",
                scale.shape()
            );
            Granularity::Block { axis, size: block }
        };
        Ok(QuantParams {
            code,
            granularity,
            scales,
            zeros,
            ties_away: false,
        })
    }

    /// Calls `visit` with each run of consecutive values that share a scale, and that scale's index.
    pub fn for_each_run(&self, shape: &[usize], mut visit: impl FnMut(Range<usize>, usize)) {
        let (axis, block) = match self.granularity {
            Granularity::Tensor => return visit(0..shape.iter().product(), 0),
            Granularity::Channel { axis } => (axis, None),
            Granularity::Block { axis, size } => (axis, Some(size)),
        };
        let (outer, length, inner) = shape::around(shape, axis);
        for row in 0..outer {
            for along in (0..length).step_by(block.filter(|_| inner == 1).unwrap_or(1)) {
                let start = (row * length + along) * inner;
                let Some(block) = block else {
                    visit(start..start + inner, along);
                    continue;
                };
                let first = (row * length.div_ceil(block) + along / block) * inner;
                if inner == 1 {
                    visit(start..start + block.min(length - along), first);
                } else {
                    (0..inner).for_each(|i| visit(start + i..start + i + 1, first + i));
                }
            }
        }
    }

    /// Maps each code, less its zero point, together with its scale.
    pub(super) fn decode<C: Element, T>(
        &self,
        codes: &[C],
        shape: &[usize],
        map: impl Fn(i32, f32) -> T,
    ) -> Result<Vec<T>> {
        let mut out = allocate(codes.len())?;
        let one =
            |code: C, zero: i32, scale: f32| map(code.convert::<i32>().wrapping_sub(zero), scale);
        let (axis, block) = match self.granularity {
            _ if codes.is_empty() => return Ok(out),
            Granularity::Tensor => (None, None),
            Granularity::Channel { axis } => (Some(axis), None),
            Granularity::Block { axis, size } => (Some(axis), Some(size)),
        };
        let (_, length, inner) =
            axis.map_or((1, 1, codes.len()), |axis| shape::around(shape, axis));
        let mut steps = Vec::new();
        if block.is_some() == (inner > 1) {
            steps = allocate(self.scales.len())?;
            wide!(extend_zipped(
                &mut steps,
                &self.zeros,
                &self.scales,
                |zero, scale| (zero, scale)
            ));
        }
        let own_step = |code: C, (zero, scale): (i32, f32)| one(code, zero, scale);
        wide!(match (block, inner) {
            // Runs of one value would be slow, and this is how MatMul weights are stored.
            (None, ..=1) =>
                for row in codes.chunks(length) {
                    extend_zipped(&mut out, row, &steps, own_step);
                },
            (Some(size), 2..) =>
                for (index, row) in codes.chunks(inner).enumerate() {
                    let first =
                        (index / length * length.div_ceil(size) + index % length / size) * inner;
                    extend_zipped(&mut out, row, &steps[first..], own_step);
                },
            _ => {
                let mut index = 0;
                for row in codes.chunks(length * inner) {
                    index = if block.is_some() { index } else { 0 };
                    for run in row.chunks(block.unwrap_or(inner)) {
                        let (zero, scale) = (self.zeros[index], self.scales[index]);
                        extend_mapped(&mut out, run, |code| one(code, zero, scale));
                        index += 1;
                    }
                }
            }
        });
        Ok(out)
    }

    /// The nearest codes, as a tensor of the code type.
    pub fn quantize(&self, real: &Tensor) -> Result<Tensor> {
        let (low, high) = self.code.range();
        let floats = real.clone().cast(DType::F32)?;
        let values = floats.values::<f32>()?;
        if self.code.is_minifloat() {
            let (mut codes, largest) = (values.to_vec(), self.code.largest());
            self.for_each_run(real.shape(), |run, index| {
                let scale = self.scales[index];
                codes[run]
                    .iter_mut()
                    .for_each(|code| *code = (*code / scale).clamp(-largest, largest));
            });
            return Tensor::new(self.code, real.shape(), codes)?.rounded();
        }
        // The kernel counts in f32, which does not hold every 32-bit code.
        if self.code.bits() > 16 {
            let mut codes: Vec<i32> = allocate(values.len())?;
            self.for_each_run(real.shape(), |run, index| {
                let (scale, zero) = (f64::from(self.scales[index]), f64::from(self.zeros[index]));
                codes.extend(
                    values[run]
                        .iter()
                        .map(|&value| ((f64::from(value) / scale).round_ties_even() + zero) as i32),
                );
            });
            return Tensor::new(self.code, real.shape(), codes);
        }
        with_element!(self.code, |Code| {
            let mut codes: Vec<Code> = allocate(values.len())?;
            self.for_each_run(real.shape(), |run, index| {
                let (values, scale, zero) = (&values[run], self.scales[index], self.zeros[index]);
                let bounds = [low, high].map(|end| (end - i64::from(zero)) as f32);
                let code = move |steps: i32| Code::from_i32(steps.wrapping_add(zero));
                wide!(match self.ties_away {
                    true => extend_mapped(&mut codes, values, move |value| code(
                        nearest_code_away(value, scale, bounds)
                    )),
                    false => extend_mapped(&mut codes, values, move |value| code(nearest_code(
                        value, scale, bounds
                    ))),
                })
            });
            Tensor::new(self.code, real.shape(), codes)
        })
    }

    /// The lowest and highest real value of any channel.
    pub fn range(&self) -> (f64, f64) {
        let (low, high) = self.code.range();
        self.scales.iter().zip(&self.zeros).fold(
            (f64::INFINITY, f64::NEG_INFINITY),
            |range, (&scale, &zero)| {
                let real = |code: i64| (code as f64 - f64::from(zero)) * f64::from(scale);
                (range.0.min(real(low)), range.1.max(real(high)))
            },
        )
    }
}
