//! RNN, GRU and LSTM, and onnxruntime's DynamicQuantizeLSTM.

use super::quantized::{become_float, decode, rounded_dynamically};
use super::{Lowered, Op};
use crate::error::Result;
use crate::graph::{Dynamic, Expr, QuantLayout, Unary};
use crate::recurrent::{Moment, Recurrence, gates};
use crate::tensor::DType;

#[derive(Clone, Copy)]
enum Activation {
    Plain(Unary),
    Relu,
    Softsign,
    Affine(f64, f64),
    LeakyRelu(f64),
    ThresholdedRelu(f64),
    ScaledTanh(f64, f64),
    HardSigmoid(f64, f64),
    Elu(f64),
}

impl Activation {
    fn of(self, x: Expr) -> Expr {
        match self {
            Activation::Plain(kind) => x.unary(kind),
            Activation::Relu => x.clamp(0.0, f64::INFINITY),
            Activation::Softsign => x / (x.unary(Unary::Abs) + 1.0),
            Activation::Affine(alpha, beta) => x * alpha + beta,
            Activation::LeakyRelu(alpha) => crate::formulas::leaky(x, alpha),
            Activation::ThresholdedRelu(alpha) => x.above(alpha).select(x, 0.0),
            Activation::ScaledTanh(alpha, beta) => (x * beta).unary(Unary::Tanh) * alpha,
            Activation::HardSigmoid(alpha, beta) => (x * alpha + beta).clamp(0.0, 1.0),
            Activation::Elu(alpha) => x.above(0.0).select(x, x.unary(Unary::Expm1) * alpha),
        }
    }
}

/// For all directions. Only those that need an alpha or a beta take one from its list.
fn activations(op: &Op, usual: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let usual = Vec::from_iter(usual.repeat(directions).into_iter().map(String::from));
    let names = op.texts("activations")?.unwrap_or(usual.clone());
    ensure!(
        names.len() >= usual.len(),
        "it needs {} activations",
        usual.len()
    );
    let [mut alphas, mut betas] = [
        op.floats("activation_alpha")?,
        op.floats("activation_beta")?,
    ]
    .map(|list| list.into_iter().flatten().map(f64::from));
    let mut alpha = |default: f64| alphas.next().unwrap_or(default);
    let mut beta = |default: f64| betas.next().unwrap_or(default);
    let read = |name: &String| {
        Ok(match &*name.to_lowercase() {
            "sigmoid" => Activation::Plain(Unary::Sigmoid),
            "tanh" => Activation::Plain(Unary::Tanh),
            "softplus" => Activation::Plain(Unary::Softplus),
            "relu" => Activation::Relu,
            "softsign" => Activation::Softsign,
            "affine" => Activation::Affine(alpha(1.0), beta(0.0)),
            "leakyrelu" => Activation::LeakyRelu(alpha(0.01)),
            "thresholdedrelu" => Activation::ThresholdedRelu(alpha(1.0)),
            "scaledtanh" => Activation::ScaledTanh(alpha(1.0), beta(1.0)),
            "hardsigmoid" => Activation::HardSigmoid(alpha(0.2), beta(0.5)),
            "elu" => Activation::Elu(alpha(1.0)),
            _ => return Err(unsupported!("the activation \"{name}\" is not supported")),
        })
    };
    names.iter().map(read).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Gru { resets_last: bool },
    Lstm { couples_gates: bool },
}

struct Cell<'c> {
    kind: Kind,
    activations: &'c [Activation],
    clip: f64,
    is_quantized: bool,
}

impl Cell<'_> {
    /// The weights are the recurrent matrix, its bias, and the peepholes.
    fn next<'a>(
        &self,
        Moment {
            body,
            drive,
            state,
            weights,
        }: Moment<'a, '_>,
    ) -> Result<Vec<Expr<'a>>> {
        let (hidden, matrix) = (
            state[0],
            weights[0].ok_or_else(|| invalid!("its recurrent weight is missing"))?,
        );
        let activated =
            |place: usize, x: Expr<'a>| self.activations[place].of(x.clamp(-self.clip, self.clip));
        let rounded = if self.is_quantized {
            rounded_dynamically(hidden)
        } else {
            hidden
        };
        let product = |hidden: Expr<'a>| hidden.matmul(matrix, true).plus(weights[1]);
        Ok(match self.kind {
            Kind::Plain => vec![activated(0, drive + product(hidden))],
            Kind::Gru { resets_last } => {
                let ([update, reset, new], own) =
                    (gates(body, drive), gates::<3>(body, product(hidden)));
                let (update, reset) = (activated(0, update + own[0]), activated(0, reset + own[1]));
                let recalled = if resets_last {
                    reset * own[2]
                } else {
                    gates::<3>(body, product(reset * hidden))[2]
                };
                vec![
                    (update.literal(1.0) - update) * activated(1, new + recalled) + update * hidden,
                ]
            }
            Kind::Lstm { couples_gates } => {
                let [input, output, forget, new] = gates(body, drive + product(rounded));
                let peepholes = weights[2].map(|peepholes| gates::<3>(body, peepholes));
                let gate = |sum: Expr<'a>, place: usize, cell: Expr<'a>| {
                    activated(0, sum.plus(peepholes.map(|all| all[place] * cell)))
                };
                let input = gate(input, 0, state[1]);
                let forget = if couples_gates {
                    input.literal(1.0) - input
                } else {
                    gate(forget, 2, state[1])
                };
                let cell = forget * state[1] + input * activated(1, new);
                vec![gate(output, 1, cell) * self.activations[2].of(cell), cell]
            }
        })
    }
}

fn layer<'a>(op: &Op<'a>, is_quantized: bool) -> Result<Vec<Expr<'a>>> {
    op.ignore(&["hidden_size", "output_sequence"]);
    let (kind, usual): (_, &[&str]) = match op.kind {
        "LSTM" => (
            Kind::Lstm {
                couples_gates: op.flag("input_forget", false)?,
            },
            &["Sigmoid", "Tanh", "Tanh"],
        ),
        "GRU" => (
            Kind::Gru {
                resets_last: op.flag("linear_before_reset", false)?,
            },
            &["Sigmoid", "Tanh"],
        ),
        _ => (Kind::Plain, &["Tanh"]),
    };
    let reversals: &[bool] = op.choice(
        "direction",
        &[
            ("forward", &[false][..]),
            ("reverse", &[true]),
            ("bidirectional", &[false, true]),
        ],
    )?;
    let (all_activations, clip) = (
        activations(op, usual, reversals.len())?,
        op.float("clip", f64::INFINITY)?,
    );
    let has_batch_first = op.flag("layout", false)?;
    let turned = |x: Expr<'a>| {
        if has_batch_first {
            x.transpose(&[1, 0, 2])
        } else {
            x
        }
    };
    let (x, weights, matrices) = (turned(op.input(0)?), op.input(1)?, op.input(2)?);
    let rounded = if is_quantized {
        rounded_dynamically(x)
    } else {
        x
    };
    let zeros = x
        .literal(0.0)
        .expand(x.size(1).join(0, &[matrices.size(2)]));
    let states = if op.kind == "LSTM" { 5..7 } else { 5..6 };
    let mut results = Vec::new();
    for (direction, (&is_reversed, activations)) in reversals
        .iter()
        .zip(all_activations.chunks(usual.len()))
        .enumerate()
    {
        let own = |all: Expr<'a>| all.gather(0, op.body.scalar(DType::I64, direction as f64));
        let biases = op
            .optional(3)
            .map(|biases| gates::<2>(op.body, own(biases)));
        let recurrence = Recurrence {
            drive: rounded
                .matmul(own(weights), true)
                .plus(biases.map(|biases| biases[0])),
            state: Vec::from_iter(
                states
                    .clone()
                    .map(|index| op.optional(index).map_or(zeros, |first| own(turned(first)))),
            ),
            weights: vec![
                Some(own(matrices)),
                biases.map(|biases| biases[1]),
                op.optional(7).map(own),
            ],
            lengths: op.optional(4),
            is_reversed,
        };
        let cell = Cell {
            kind,
            activations,
            clip,
            is_quantized,
        };
        let (outputs, last) = recurrence.run(op.body, |moment| cell.next(moment))?;
        results.push(Vec::from_iter(
            [outputs.unsqueeze(1)]
                .into_iter()
                .chain(last.into_iter().map(|state| state.unsqueeze(0))),
        ));
    }
    let joined = |place: usize| {
        let others = Vec::from_iter(results[1..].iter().map(|own| own[place]));
        match place {
            0 if has_batch_first => results[0][0].join(1, &others).transpose(&[2, 0, 1, 3]),
            0 => results[0][0].join(1, &others),
            _ => turned(results[0][place].join(0, &others)),
        }
    };
    Ok((0..results[0].len()).map(joined).collect())
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    matches!(op.kind, "RNN" | "GRU" | "LSTM")
        .then(|| layer(op, false))
        .transpose()
}

/// It rounds all of its input at once, and its hidden state at each step. Its weights have their last two axes swapped.
pub fn dynamic_lstm<'a>(op: &mut Op<'a>) -> Result<Vec<Expr<'a>>> {
    let mut inputs = Vec::from_iter((0..8).map(|index| (index, op.optional(index))));
    for (index, first) in [(1, 8), (2, 10)] {
        let (codes, scale, zero) = (
            op.input(index)?.transpose(&[0, 2, 1]),
            op.input(first)?,
            op.input(first + 1)?,
        );
        let stored = op.stored_input(index).zip(op.stored_input(first));
        let (stored, scales) =
            stored.ok_or_else(|| unsupported!("its weights and their scales must be constant"))?;
        inputs[index].1 = Some(match (stored.shape(), scales.rank()) {
            (&[_, depth, _], 2) => decode(
                op,
                codes,
                scale.unsqueeze(2),
                Some(zero.unsqueeze(2)),
                QuantLayout::in_blocks(2, depth),
            ),
            _ => decode(op, codes, scale, Some(zero), QuantLayout::along(0)),
        });
    }
    become_float(op, "LSTM", inputs);
    op.rounds_input = Some(Dynamic::default());
    layer(op, true)
}
