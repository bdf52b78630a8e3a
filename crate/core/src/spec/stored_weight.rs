//! A stored weight beside the float one, and whether it is a rounding of that.

use crate::align::Quantizer;
use crate::error::Result;
use crate::exec::constant_operand;
use crate::graph::Graph;
use crate::quant_type::QuantType;
use crate::spec::{Codes, FakeQuant, LiftedSpec, Target, channel_axis};
use crate::tensor::{DType, Element, QuantParams, Tensor};
use quantscope_kernels::moments;

/// In steps. Rounding down has a mean square of a third.
const MAX_MEAN_SQUARE: f64 = 0.5;
const MAX_STEPS: f32 = 2.0;
/// Noise over signal, above that of bfloat16.
const MAX_CAST_NOISE: f64 = 1e-5;
/// Converters move values from outside this range into it, so that fp16 holds them.
const HALF_RANGE: std::ops::Range<f32> = 1e-4..1e4;

/// Both are in the quantized model's scale.
pub struct StoredWeight {
    pub exact: Tensor,
    pub held: Tensor,
    /// Of the output channels.
    pub axis: Option<usize>,
    quantizer: Option<Quantizer>,
}

/// The lowest and the highest.
pub fn codes_in_use(held: &Tensor) -> [i32; 2] {
    let widen = |[low, high]: [i32; 2], code: i32| [low.min(code), high.max(code)];
    with_values!(held, |codes| codes
        .iter()
        .map(|code| code.convert::<i32>())
        .fold([i32::MAX, i32::MIN], widen))
    .map(|code| code.clamp(-(1 << 20), 1 << 20))
}

/// The steps that a weight's codes take up, if those are what fewer bits than its type's would give. Tools store 4 or 7 bits as int8.
pub fn narrower_steps(held: &Tensor) -> Option<f32> {
    let (quant_type, [low, high]) = (QuantType::of_params(held.params()?), codes_in_use(held));
    if quant_type.code.is_float() {
        return None;
    }
    let steps = if quant_type.symmetric {
        2 * high.max(-low)
    } else {
        high - low
    };
    (2..quant_type.code.bits().min(16))
        .any(|bits| ((1 << bits) - 2..=1 << bits).contains(&steps))
        .then_some(steps as f32)
}

/// What lies beyond the codes in use is clipped, which is no error here unless it is most of the values.
fn are_rounded<C: Element>(
    codes: &[C],
    used: [i32; 2],
    exact: &[f32],
    params: &QuantParams,
    shape: &[usize],
) -> bool {
    let (all, used) = (params.code.range(), used.map(|code| code as f32));
    let [low, high] = if 4.0 * (used[1] - used[0]) >= (all.1 - all.0) as f32 {
        used
    } else {
        [all.0 as f32, all.1 as f32]
    };
    let (mut sum, mut most, mut clipped) = (0.0, 0f32, 0);
    params.for_each_run(shape, |run, index| {
        let (scale, zero) = (params.scales[index], params.zeros[index] as f32);
        for (code, value) in codes[run.clone()].iter().zip(&exact[run]) {
            let wanted = value / scale + zero;
            let error = (code.convert::<f32>() - wanted.max(low).min(high)).abs();
            clipped += usize::from(wanted < low - MAX_STEPS || wanted > high + MAX_STEPS);
            let error = if scale == 0.0 && *value == 0.0 {
                0.0
            } else {
                error
            };
            (sum, most) = (sum + f64::from(error * error), most.max(error));
        }
    });
    sum <= MAX_MEAN_SQUARE * codes.len() as f64 && most <= MAX_STEPS && 2 * clipped <= codes.len()
}

impl StoredWeight {
    pub fn of(
        graph: &Graph,
        lifted: &LiftedSpec,
        fake_quant: &FakeQuant,
    ) -> Result<Option<StoredWeight>> {
        let (Target::Operand(id, operand), &Codes::Stored(index)) =
            (fake_quant.first_target(), &fake_quant.uses[0].codes)
        else {
            return Ok(None);
        };
        let node = &graph.nodes[id];
        let (exact, held) = match (
            lifted.foldings.get(&index),
            constant_operand(graph, node, operand),
        ) {
            (Some(folding), _) => (folding.exact()?, folding.held.clone()),
            (None, Some(exact)) => (
                exact.cast(DType::F32)?,
                lifted.spec.stored_weights[index].clone(),
            ),
            (None, None) => return Ok(None),
        };
        let (axis, quantizer) = (
            channel_axis(node, operand, exact.rank()),
            fake_quant.quantizer.clone(),
        );
        Ok((exact.count() == held.count()).then_some(StoredWeight {
            exact,
            held,
            axis,
            quantizer,
        }))
    }

    pub fn is_rounding(&self) -> Result<bool> {
        let (held, exact) = (&self.held, self.exact.values::<f32>()?);
        if let Some(params) = held.params().filter(|params| params.code.is_float()) {
            let (codes, largest, mut are_near) =
                (held.codes().into_vec::<f32>()?, params.code.largest(), true);
            params.for_each_run(held.shape(), |run, index| {
                let wanted = exact[run.clone()]
                    .iter()
                    .map(|value| (value / params.scales[index]).clamp(-largest, largest));
                are_near &= wanted.zip(&codes[run]).all(|(wanted, code)| {
                    wanted.is_nan() || (wanted - code).abs() <= params.code.step_at(wanted)
                });
            });
            return Ok(are_near);
        } else if let Some(params) = held.params() {
            return Ok(with_values!(held, |codes| are_rounded(
                codes,
                codes_in_use(held),
                exact,
                params,
                held.shape()
            )));
        }
        let pairs = exact.iter().copied().zip(held.to_vec::<f32>()?);
        Ok(match &self.quantizer {
            // It was decoded to change its shape.
            Some(Quantizer::Static(params)) => {
                let (step, (low, high)) = (
                    params.scales.iter().copied().fold(0.0, f32::max),
                    params.range(),
                );
                pairs.into_iter().all(|(exact, held)| {
                    (exact.max(low as f32).min(high as f32) - held).abs() <= step
                })
            }
            quantizer => {
                let is_as_it_was = |&(exact, held): &(f32, f32)| {
                    quantizer.is_none()
                        || [exact, held]
                            .iter()
                            .any(|value| HALF_RANGE.contains(&value.abs()))
                            && exact.abs() < HALF_RANGE.end
                };
                let (exact, held): (Vec<f32>, Vec<f32>) = pairs.filter(is_as_it_was).unzip();
                let sums = moments(&exact, &held);
                sums.error_energy <= MAX_CAST_NOISE * sums.reference_energy
            }
        })
    }
}
