//! LSTMs and the sequence RNN. With integer activations they are simulated: only the state is rounded, at each step.

use super::hybrid::{codes_and_scale, is_hybrid};
use super::{Lowered, Op, one};
use crate::error::Result;
use crate::flatbuffers::tflite::{
    ActivationFunction, BidirectionalLstmOptions, LstmOptions, SequenceLstmOptions,
    SequenceRnnOptions,
};
use crate::formulas::standardize;
use crate::graph::{BodyBuilder, Expr, Primitive, QuantLayout, Role, Unary};
use crate::recurrent::{Moment, Recurrence, gates};
use crate::tensor::{DType, QuantParams};
use crate::tflite::op::{Operand, param_tensors};

/// Each is the place of the first of its kind among one direction's inputs. The gates are input, forget, cell and output.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const PEEPHOLES: usize = 9;
const BIASES: usize = 12;
const PROJECTION: usize = 16;
const STATE: usize = 18;
const NORM_WEIGHTS: usize = 20;
/// In a bidirectional layer.
const BACKWARD_OFFSET: usize = 17;
const BOTH_STATES: usize = 35;
const AUXILIARY_INPUT: usize = 39;

#[derive(Clone, Copy)]
struct Settings {
    activation: ActivationFunction,
    /// Of the cell and of the projection. Zero is for none.
    clips: [f32; 2],
    /// For a hybrid layer, whether its inputs are rounded asymmetrically.
    rounding: Option<bool>,
}

impl Settings {
    fn new(
        op: &Op,
        weight: usize,
        activation: ActivationFunction,
        clips: [f32; 2],
        is_asymmetric: bool,
    ) -> Settings {
        op.note("activation", format!("{activation:?}"));
        Settings {
            activation,
            clips,
            rounding: is_hybrid(op, weight, -1, is_asymmetric).then_some(is_asymmetric),
        }
    }

    fn product<'a>(self, body: &'a BodyBuilder, x: Expr<'a>, weight: Expr<'a>) -> Expr<'a> {
        let Some(is_asymmetric) = self.rounding else {
            return x.matmul(weight, true);
        };
        let (codes, scale) = codes_and_scale(body, x, &[-1], is_asymmetric);
        codes.matmul(weight, true) * scale
    }

    fn activated(self, x: Expr) -> Result<Expr> {
        Ok(match self.activation {
            ActivationFunction::None => x,
            ActivationFunction::Relu => x.clamp(0.0, f64::INFINITY),
            ActivationFunction::ReluN1To1 => x.clamp(-1.0, 1.0),
            ActivationFunction::Relu6 => x.clamp(0.0, 6.0),
            ActivationFunction::Tanh => x.unary(Unary::Tanh),
            ActivationFunction::SignBit => {
                return Err(unsupported!("its activation, SignBit, is not supported"));
            }
        })
    }
}

fn clipped(x: Expr, clip: f32) -> Expr {
    if clip > 0.0 {
        x.clamp((-clip).into(), clip.into())
    } else {
        x
    }
}

fn rounded<'a>(
    body: &'a BodyBuilder,
    x: Expr<'a>,
    params: Option<&QuantParams>,
) -> Result<Expr<'a>> {
    let Some(params) = params else { return Ok(x) };
    let (layout, params) = (
        QuantLayout {
            ties_away: true,
            ..QuantLayout::along(0)
        },
        param_tensors(params)?.map(|constant| body.constant(constant)),
    );
    Ok(x.apply(Primitive::Quantize { layout, code: None }, &params)
        .apply(Primitive::Dequantize { layout, real: None }, &params))
}

fn first_state<'a>(op: &Op<'a>, x: Expr<'a>, index: usize) -> Result<Expr<'a>> {
    let state = op.operand(index)?;
    let width = op
        .body
        .integers(&[state.info.shape.last().map_or(0, |&width| width as i64)]);
    Ok(if state.info.is_variable {
        op.body
            .scalar(DType::F32, 0.0)
            .expand(x.size(1).join(0, &[width]))
    } else {
        state.real
    })
}

/// One direction over `[time, batch, inputs]`. Its weights are so many places further on, and its state is at `state`.
fn lstm<'a>(
    op: &Op<'a>,
    x: Expr<'a>,
    settings: Settings,
    offset: usize,
    state: usize,
) -> Result<Expr<'a>> {
    op.is("LSTM", Role::Other);
    // With no input gate, the forget gate's weights stand in, and their result is not used.
    let couples_gates = op.optional(offset + INPUT_WEIGHTS).is_none();
    let of_gates = |first: usize| {
        let others = (1..4)
            .map(|gate| op.input(first + gate))
            .collect::<Result<Vec<_>>>()?;
        Ok::<_, crate::error::Error>(op.optional(first).unwrap_or(others[0]).join(0, &others))
    };
    let norms = of_gates(NORM_WEIGHTS).ok().filter(|_| state == STATE);
    let mut weights = vec![
        Some(of_gates(offset + RECURRENT_WEIGHTS)?),
        Some(of_gates(offset + BIASES)?),
        norms,
    ];
    weights.extend(
        [
            PEEPHOLES,
            PEEPHOLES + 1,
            PEEPHOLES + 2,
            PROJECTION,
            PROJECTION + 1,
        ]
        .map(|place| op.optional(offset + place)),
    );
    let recurrence = Recurrence {
        drive: settings.product(op.body, x, of_gates(offset + INPUT_WEIGHTS)?),
        state: vec![first_state(op, x, state)?, first_state(op, x, state + 1)?],
        weights,
        lengths: None,
        is_reversed: offset > 0,
    };
    let [hidden_params, cell_params] = [op.operand(state)?, op.operand(state + 1)?].map(|state| {
        state
            .info
            .params
            .as_ref()
            .filter(|_| op.arithmetic.is_some())
    });
    let (outputs, _) = recurrence.run(
        op.body,
        |Moment {
             body,
             drive,
             state,
             weights,
         }| {
            let &[
                Some(matrix),
                Some(biases),
                norms,
                to_input,
                to_forget,
                to_output,
                projection,
                projection_bias,
            ] = &weights[..]
            else {
                return Err(invalid!("a weight is missing"));
            };
            let (sums, biases) = (
                gates::<4>(body, drive + settings.product(body, state[0], matrix)),
                gates::<4>(body, biases),
            );
            let norms = norms.map(|norms| gates::<4>(body, norms));
            let gate = |place: usize, peephole: Option<_>, cell| {
                let sum = sums[place].plus(peephole.map(|peephole: Expr| peephole * cell));
                norms.map_or(sum, |norms| standardize(sum, -1, 1e-8) * norms[place]) + biases[place]
            };
            let forget = gate(1, to_forget, state[1]).unary(Unary::Sigmoid);
            let input = if couples_gates {
                forget.literal(1.0) - forget
            } else {
                gate(0, to_input, state[1]).unary(Unary::Sigmoid)
            };
            let cell = clipped(
                forget * state[1] + input * settings.activated(gate(2, None, state[1]))?,
                settings.clips[0],
            );
            let cell = rounded(body, cell, cell_params)?;
            let hidden =
                gate(3, to_output, cell).unary(Unary::Sigmoid) * settings.activated(cell)?;
            let projected = projection.map(|weight| {
                clipped(
                    settings.product(body, hidden, weight).plus(projection_bias),
                    settings.clips[1],
                )
            });
            Ok(vec![
                rounded(body, projected.unwrap_or(hidden), hidden_params)?,
                cell,
            ])
        },
    )?;
    Ok(outputs)
}

fn rnn<'a>(op: &Op<'a>, x: Expr<'a>, settings: Settings) -> Result<Expr<'a>> {
    op.is("RNN", Role::Other);
    let recurrence = Recurrence {
        drive: settings.product(op.body, x, op.input(1)?) + op.input(3)?,
        state: vec![first_state(op, x, 4)?],
        weights: vec![Some(op.input(2)?)],
        lengths: None,
        is_reversed: false,
    };
    let (outputs, _) = recurrence.run(
        op.body,
        |Moment {
             body,
             drive,
             state,
             weights,
         }| {
            Ok(vec![settings.activated(drive.plus(weights[0].map(
                |matrix| settings.product(body, state[0], matrix),
            )))?])
        },
    )?;
    Ok(outputs)
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let turned = |x: Expr<'a>, is_time_major: bool| {
        if op.note("time_major", is_time_major) {
            x
        } else {
            x.transpose(&[1, 0, 2])
        }
    };
    const FORGET_WEIGHTS: usize = INPUT_WEIGHTS + 1;
    one(match op.name {
        "LSTM" => {
            let options: LstmOptions = op.options()?;
            supported!(
                options.kernel_type == 0,
                "its basic kernel is not supported"
            );
            let settings = Settings::new(
                op,
                FORGET_WEIGHTS,
                options.fused_activation_function,
                [options.cell_clip, options.projection_clip],
                options.asymmetric_quantize_inputs,
            );
            lstm(op, op.input(0)?.unsqueeze(0), settings, 0, STATE)?.squeeze(0)
        }
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => {
            let options: SequenceLstmOptions = op.options()?;
            supported!(
                !options.diagonal_recurrent_tensors,
                "diagonal recurrent weights are not supported"
            );
            let settings = Settings::new(
                op,
                FORGET_WEIGHTS,
                options.fused_activation_function,
                [options.cell_clip, options.projection_clip],
                options.asymmetric_quantize_inputs,
            );
            turned(
                lstm(
                    op,
                    turned(op.input(0)?, options.time_major),
                    settings,
                    0,
                    STATE,
                )?,
                options.time_major,
            )
        }
        "BIDIRECTIONAL_SEQUENCE_LSTM" => {
            let options: BidirectionalLstmOptions = op.options()?;
            let is_used = |input: &&Operand| !input.info.shape.contains(&0);
            supported!(
                op.operand(AUXILIARY_INPUT).ok().filter(is_used).is_none(),
                "an auxiliary input is not supported"
            );
            let settings = Settings::new(
                op,
                FORGET_WEIGHTS,
                options.fused_activation_function,
                [options.cell_clip, options.projection_clip],
                options.asymmetric_quantize_inputs,
            );
            let x = turned(op.input(0)?, options.time_major);
            let both = [
                lstm(op, x, settings, 0, BOTH_STATES)?,
                lstm(op, x, settings, BACKWARD_OFFSET, BOTH_STATES + 2)?,
            ];
            let both = both.map(|outputs| turned(outputs, options.time_major));
            return Ok(Some(if options.merge_outputs {
                vec![both[0].join(2, &both[1..])]
            } else {
                both.into()
            }));
        }
        "UNIDIRECTIONAL_SEQUENCE_RNN" => {
            let options: SequenceRnnOptions = op.options()?;
            let settings = Settings::new(
                op,
                1,
                options.fused_activation_function,
                [0.0; 2],
                options.asymmetric_quantize_inputs,
            );
            turned(
                rnn(op, turned(op.input(0)?, options.time_major), settings)?,
                options.time_major,
            )
        }
        _ => return Ok(None),
    })
}
