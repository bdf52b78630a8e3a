//! The reverse pass: how much each value moves a weighted sum of the outputs. Several sums go back
//! together, so that what a rule derives from the forward values is derived once.

mod control;
mod linear;
mod moves;
mod pointwise;
mod rows;
#[cfg(test)]
mod tests;

use super::ops::{self, elementwise, reduce};
use crate::error::Result;
use crate::graph::{Binary, Node, Primitive, Reduce};
use crate::tensor::{DType, Tensor, shape};
use std::iter::repeat_n;

/// One `f32` tensor for each sum. It is empty, or *unknown*, if a step on the way had no rule.
#[derive(Clone, Debug, Default)]
pub struct Gradient(pub Vec<Tensor>);

impl Gradient {
    pub fn is_unknown(&self) -> bool {
        self.0.is_empty()
    }

    /// Of what was broadcast from `shape`.
    pub fn summed_to(gradient: Tensor, shape: &[usize]) -> Result<Tensor> {
        sum_to(gradient, shape)
    }

    pub fn add_to(self, sum: &mut Option<Gradient>) -> Result<()> {
        let add = |(total, other): (Tensor, Tensor)| {
            let other = other.values::<f32>()?;
            elementwise::update(total, |sums: &mut [f32]| {
                sums.iter_mut().zip(other).for_each(|(a, b)| *a += b)
            })
        };
        *sum = Some(match sum.take() {
            Some(earlier) => Gradient(
                earlier
                    .0
                    .into_iter()
                    .zip(self.0)
                    .map(add)
                    .collect::<Result<_>>()?,
            ),
            None => self,
        });
        Ok(())
    }
}

/// How the gradient of one result reaches one argument.
enum Rule<'a> {
    Zero,
    Unknown,
    Linear(Map<'a>),
}

type Map<'a> = Box<dyn Fn(&Tensor) -> Result<Tensor> + 'a>;

fn linear<'a>(map: impl Fn(&Tensor) -> Result<Tensor> + 'a) -> Result<Rule<'a>> {
    Ok(Rule::Linear(Box::new(map)))
}

/// A step as it ran, with the argument and the result that a rule is wanted for.
struct Call<'a> {
    primitive: &'a Primitive,
    arguments: &'a [Option<Tensor>],
    results: &'a [Tensor],
    argument: usize,
    result: usize,
}

impl<'a> Call<'a> {
    fn stored(&self, index: usize) -> Result<&'a Tensor> {
        self.arguments
            .get(index)
            .and_then(Option::as_ref)
            .ok_or_else(|| invalid!("a required input is missing"))
    }

    fn floats(&self, index: usize) -> Result<Tensor> {
        self.stored(index)?.clone().cast(DType::F32)
    }

    fn output(&self) -> Result<Tensor> {
        self.results[self.result].clone().cast(DType::F32)
    }

    /// Of the argument that the rule is for.
    fn shape(&self) -> Result<&'a [usize]> {
        Ok(self.stored(self.argument)?.shape())
    }

    /// The result again, with that argument replaced.
    fn with(&self, replacement: Tensor) -> Result<Tensor> {
        let mut arguments = self.arguments.to_vec();
        arguments[self.argument] = Some(replacement);
        ops::apply(self.primitive, arguments)?
            .swap_remove(self.result)
            .cast(DType::F32)
    }

    fn rule(&self) -> Result<Rule<'a>> {
        use Primitive::*;
        match (self.primitive, self.argument) {
            (Literal(_), _) | (Cast(_) | Reshape(_) | Resize(_), 1..) => Ok(Rule::Zero),
            (Cast(_) | Reshape(_), 0) => {
                let shape = self.shape()?;
                linear(move |gradient| gradient.clone().reshape(shape))
            }
            (&Unary(kind), _) => pointwise::unary(self, kind),
            (&Binary(kind), _) => pointwise::binary(self, kind),
            (Quantize { .. } | Dequantize { .. }, 0) => pointwise::straight_through(self),
            (Clamp, _) => pointwise::clamp(self),
            (Where, _) => pointwise::select(self),
            (
                &Reduce {
                    kind,
                    empty_is_none,
                    ..
                },
                _,
            ) => rows::reduction(self, kind, empty_is_none),
            (
                &Scan {
                    product,
                    exclusive,
                    reverse,
                },
                _,
            ) => rows::scan(self, product, exclusive, reverse),
            (&Softmax { axis, log }, _) => rows::softmax(self, axis, log),
            (
                &Standardize {
                    first_axis,
                    epsilon,
                },
                _,
            ) => rows::standardize(self, first_axis, epsilon),
            (&MatMul { transpose_b, .. }, _) => linear::product(self, transpose_b),
            (Einsum(equation), _) => linear::einsum(self, equation),
            (Conv { .. } | ConvTranspose { .. }, 2) => linear::bias(self),
            (Conv { window, groups, .. }, 0) => linear::conv(self, window, *groups),
            (Conv { window, groups, .. }, _) => linear::conv_weight(self, window, *groups),
            (
                ConvTranspose {
                    window,
                    groups,
                    output_padding,
                    output_shape,
                },
                _,
            ) => linear::conv_transpose(self, window, *groups, (output_padding, output_shape)),
            (Pool { window, kind }, _) => linear::pool(self, window, *kind),
            (Resize(options), 0) => linear::resize(self, options),
            (GridSample { .. } | RoiAlign(_), 0) => linear::sampled(self),
            (GridSample { .. } | RoiAlign(_), 1) => linear::positions(self),
            (&Concat { axis }, _) => moves::concat(self, axis),
            (&TopK { axis, .. }, _) => moves::top_k(self, axis),
            (
                &Scatter {
                    indexing,
                    combine: Some(crate::graph::Binary::Add),
                },
                _,
            ) => moves::added(self, indexing),
            (Transpose(_) | Expand | Slice | Split { .. } | Tile | Gather(_), _) => {
                moves::traced(self, &[0])
            }
            (Pad(_) | Scatter { combine: None, .. }, _) => moves::traced(self, &[0, 2]),
            (Sequence(crate::graph::SequenceStep::Construct), _) => {
                moves::traced(self, &Vec::from_iter(0..self.arguments.len()))
            }
            (Sequence(crate::graph::SequenceStep::Insert), _) => moves::traced(self, &[0, 1]),
            (Sequence(_), _) => moves::traced(self, &[0]),
            // These would need a gradient for an index or a scale.
            (GridSample { .. } | RoiAlign(_) | Scatter { .. }, _)
            | (Quantize { .. } | Dequantize { .. }, 1..) => Ok(Rule::Unknown),
            // These give integers or truth values, take them, or run a subgraph.
            (Constant(_) | Compare(_) | ArgExtreme { .. } | Shape { .. } | Range | NonZero, _)
            | (NonMaxSuppression { .. } | Unpack(_) | Rescale(_) | IntegerSoftmax(..), _)
            | (MaxPlaces(_) | Random { .. } | If { .. } | Loop { .. }, _) => Ok(Rule::Unknown),
        }
    }
}

/// Undoes a broadcast from `shape`.
fn sum_to(gradient: Tensor, shape: &[usize]) -> Result<Tensor> {
    if gradient.count() == shape::count(shape)? {
        return gradient.reshape(shape);
    }
    let extra = gradient.rank().saturating_sub(shape.len());
    let spread = (0..gradient.rank()).filter(|&axis| axis < extra || shape[axis - extra] == 1);
    let axes = Vec::from_iter(spread.map(|axis| axis as i64));
    reduce::reduce(Reduce::Sum, &gradient, &axes, true, true)?.reshape(shape)
}

fn times(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    elementwise::binary(Binary::Mul, a, b)
}

/// The gradients of a step's arguments, from those of its results.
fn vjp_step(
    primitive: &Primitive,
    (arguments, results): (&[Option<Tensor>], &[Tensor]),
    gradients: Vec<Option<Gradient>>,
    is_wanted: &[bool],
) -> Result<Vec<Option<Gradient>>> {
    if gradients.iter().flatten().any(Gradient::is_unknown) {
        return Ok(is_wanted
            .iter()
            .map(|wanted| wanted.then(Gradient::default))
            .collect());
    }
    if let Some(input_gradients) = control::pull(primitive, arguments, &gradients)? {
        return Ok(input_gradients);
    }
    let mut input_gradients = vec![None; arguments.len()];
    let wanted = Vec::from_iter((0..arguments.len()).filter(|&argument| is_wanted[argument]));
    for (result, gradient) in gradients.into_iter().enumerate() {
        let Some(gradient) = gradient else { continue };
        // The last argument takes the gradient, so that each of its vectors is freed once it is used.
        for (&argument, gradient) in wanted.iter().zip(repeat_n(gradient, wanted.len())) {
            let call = Call {
                primitive,
                arguments,
                results,
                argument,
                result,
            };
            let vectors = match call.rule()? {
                Rule::Zero => continue,
                Rule::Unknown => Vec::new(),
                Rule::Linear(map) => {
                    let mapped = gradient.0.into_iter().map(|vector| map(&vector));
                    mapped.collect::<Result<_>>()?
                }
            };
            Gradient(vectors).add_to(&mut input_gradients[argument])?;
        }
    }
    Ok(input_gradients)
}

/// The gradients of a node's wanted inputs, from those of its outputs. Each list follows the node's own.
pub fn vjp_node(
    node: &Node,
    (inputs, outputs): (Vec<Option<Tensor>>, &[Option<Tensor>]),
    gradients: Vec<Option<Gradient>>,
    is_wanted: &[bool],
) -> Result<Vec<Option<Gradient>>> {
    let body = node.body.as_ref().map_err(Clone::clone)?;
    let (count, mut slots, mut varies) = (inputs.len(), inputs, is_wanted.to_vec());
    let known = |slot: usize| {
        outputs
            .get(body.results.iter().position(|&result| result == slot)?)?
            .clone()
    };
    let arguments_of = |slots: &[Option<Tensor>], listed: &[Option<usize>]| {
        Vec::from_iter(listed.iter().map(|&slot| slots[slot?].clone()))
    };
    for step in &body.steps {
        let results = match (slots.len()..slots.len() + step.results)
            .map(known)
            .collect()
        {
            Some(results) => results,
            None => ops::apply(&step.primitive, arguments_of(&slots, &step.arguments))?,
        };
        let follows = step.arguments.iter().flatten().any(|&slot| varies[slot]);
        let holds_codes = matches!(step.primitive, Primitive::Quantize { .. });
        let is_fixed = matches!(
            step.primitive,
            Primitive::Literal(_) | Primitive::Shape { .. }
        );
        let mut results = results.into_iter();
        for result in (0..step.results).map(|_| results.next()) {
            let is_real = result
                .as_ref()
                .is_some_and(|result| result.dtype().is_float());
            let has_codes = step.arguments.iter().flatten().any(|&slot| {
                varies[slot]
                    && slots[slot]
                        .as_ref()
                        .is_some_and(|argument| !argument.dtype().is_float())
            });
            varies.push(follows && !is_fixed && (is_real || holds_codes || has_codes));
            slots.push(result);
        }
    }
    let mut sums = vec![None; slots.len()];
    for (&slot, gradient) in body.results.iter().zip(gradients) {
        gradient
            .filter(|_| varies[slot])
            .map(|gradient| gradient.add_to(&mut sums[slot]))
            .transpose()?;
    }
    for step in body.steps.iter().rev() {
        let first = slots.len() - step.results;
        let (results, gradients) = (
            Vec::from_iter(slots.drain(first..).flatten()),
            sums.split_off(first),
        );
        if gradients.iter().all(Option::is_none) {
            continue;
        }
        let is_wanted = Vec::from_iter(
            step.arguments
                .iter()
                .map(|slot| slot.is_some_and(|slot| varies[slot])),
        );
        let arguments = arguments_of(&slots, &step.arguments);
        let input_gradients = vjp_step(
            &step.primitive,
            (&arguments, &results),
            gradients,
            &is_wanted,
        )?;
        for (slot, gradient) in step
            .arguments
            .iter()
            .zip(input_gradients)
            .filter_map(|(&slot, gradient)| slot.zip(gradient))
        {
            if varies[slot] {
                gradient.add_to(&mut sums[slot])?;
            }
        }
    }
    sums.truncate(count);
    Ok(sums)
}
