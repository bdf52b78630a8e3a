//! An operator's body, and the expressions that importers write it in.

use super::{Binary, Compare, Indexing, Primitive, Reduce, Reshape, Unary};
use crate::exec::Plans;
use crate::tensor::{DType, Tensor};
use std::cell::RefCell;
use std::ops;
use std::sync::Arc;

/// Steps read and write numbered slots. The node's inputs fill the first ones, and each step's
/// results take the next.
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub steps: Vec<Step>,
    pub results: Vec<usize>,
    /// Each of the node's operands in real numbers: after unpacking and dequantizing.
    pub operands: Vec<Option<usize>>,
    /// How often each slot is read, so that its last reader can reuse its memory.
    pub reads: Vec<u32>,
    /// The executor's. They are made when it first runs, so it must not change after that.
    pub plans: Arc<Plans>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub primitive: Primitive,
    pub arguments: Vec<Option<usize>>,
    pub results: usize,
}

impl Body {
    /// Empties the steps that lead to no result or operand.
    pub fn pruned(mut self) -> Body {
        let mut end = self.reads.len();
        for step in self.steps.iter_mut().rev() {
            let start = end - step.results;
            if (start..end)
                .all(|slot| self.reads[slot] == 0 && !self.operands.contains(&Some(slot)))
            {
                step.arguments
                    .drain(..)
                    .flatten()
                    .for_each(|slot| self.reads[slot] -= 1);
                step.primitive = Primitive::Constant(Tensor::integers(&[]));
            }
            end = start;
        }
        self
    }
}

pub struct BodyBuilder(RefCell<Body>);

/// A tensor inside a body that is being built. Arithmetic on it adds steps.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    builder: &'a BodyBuilder,
    pub slot: usize,
}

impl BodyBuilder {
    pub fn new(inputs: usize) -> BodyBuilder {
        BodyBuilder(RefCell::new(Body {
            reads: vec![0; inputs],
            ..Body::default()
        }))
    }

    pub fn input(&self, slot: usize) -> Expr<'_> {
        Expr {
            builder: self,
            slot,
        }
    }

    pub fn step(
        &self,
        primitive: Primitive,
        arguments: &[Option<Expr>],
        results: usize,
    ) -> Vec<Expr<'_>> {
        let mut body = self.0.borrow_mut();
        let arguments: Vec<_> = arguments
            .iter()
            .map(|argument| argument.map(|expr| expr.slot))
            .collect();
        arguments
            .iter()
            .flatten()
            .for_each(|&slot| body.reads[slot] += 1);
        body.steps.push(Step {
            primitive,
            arguments,
            results,
        });
        let first = body.reads.len();
        body.reads.resize(first + results, 0);
        (first..first + results)
            .map(|slot| Expr {
                builder: self,
                slot,
            })
            .collect()
    }

    pub fn constant(&self, tensor: Tensor) -> Expr<'_> {
        self.step(Primitive::Constant(tensor), &[], 1)[0]
    }

    pub fn integers(&self, values: &[i64]) -> Expr<'_> {
        self.constant(Tensor::integers(values))
    }

    pub fn scalar(&self, dtype: DType, value: f64) -> Expr<'_> {
        self.constant(Tensor::scalar(dtype, value))
    }

    pub fn finish(&self, operands: &[Option<Expr>], results: &[Expr]) -> Body {
        let mut body = self.0.take();
        body.operands = operands
            .iter()
            .map(|operand| operand.map(|expr| expr.slot))
            .collect();
        body.results = results.iter().map(|expr| expr.slot).collect();
        results.iter().for_each(|expr| body.reads[expr.slot] += 1);
        body
    }
}

/// The other side of an arithmetic expression: a tensor, or a number that takes the first side's type.
pub trait Term<'a> {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Term<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> Term<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.literal(self)
    }
}

impl<'a> Expr<'a> {
    /// Applies a primitive to this tensor and further, optional arguments.
    pub fn apply_optional(self, primitive: Primitive, others: &[Option<Expr<'a>>]) -> Expr<'a> {
        self.builder
            .step(primitive, &[&[Some(self)], others].concat(), 1)[0]
    }

    pub fn apply(self, primitive: Primitive, others: &[Expr<'a>]) -> Expr<'a> {
        self.apply_optional(
            primitive,
            &others.iter().copied().map(Some).collect::<Vec<_>>(),
        )
    }

    pub fn literal(self, value: f64) -> Expr<'a> {
        self.apply(Primitive::Literal(value), &[])
    }

    pub fn unary(self, kind: Unary) -> Expr<'a> {
        self.apply(Primitive::Unary(kind), &[])
    }

    pub fn binary(self, kind: Binary, other: impl Term<'a>) -> Expr<'a> {
        self.apply(Primitive::Binary(kind), &[other.beside(self)])
    }

    pub fn compare(self, kind: Compare, other: impl Term<'a>) -> Expr<'a> {
        self.apply(Primitive::Compare(kind), &[other.beside(self)])
    }

    pub fn above(self, other: impl Term<'a>) -> Expr<'a> {
        other.beside(self).compare(Compare::Less, self)
    }

    pub fn negated(self) -> Expr<'a> {
        self.compare(Compare::Equal, 0.0)
    }

    /// Where this condition holds, `then`; elsewhere `otherwise`.
    pub fn select(self, then: Expr<'a>, otherwise: impl Term<'a>) -> Expr<'a> {
        self.apply(Primitive::Where, &[then, otherwise.beside(then)])
    }

    pub fn clamp(self, low: f64, high: f64) -> Expr<'a> {
        let bound = |bound: f64| bound.is_finite().then(|| self.literal(bound));
        self.apply_optional(Primitive::Clamp, &[bound(low), bound(high)])
    }

    pub fn cast(self, dtype: DType) -> Expr<'a> {
        self.apply(Primitive::Cast(Some(dtype)), &[])
    }

    pub fn cast_like(self, other: Expr<'a>) -> Expr<'a> {
        self.apply(Primitive::Cast(None), &[other])
    }

    /// Keeps the reduced axes.
    pub fn reduce(self, kind: Reduce, axes: Expr<'a>) -> Expr<'a> {
        self.apply(
            Primitive::Reduce {
                kind,
                keep_axes: true,
                empty_is_none: true,
            },
            &[axes],
        )
    }

    pub fn shape(self) -> Expr<'a> {
        self.sizes(0, i64::MAX)
    }

    pub fn sizes(self, start: i64, end: i64) -> Expr<'a> {
        self.apply(Primitive::Shape { start, end }, &[])
    }

    /// The size of one axis, as a vector of one.
    pub fn size(self, axis: i64) -> Expr<'a> {
        self.sizes(
            axis,
            if axis == -1 {
                i64::MAX
            } else {
                axis.saturating_add(1)
            },
        )
    }

    /// The axes from `first` on, which counts from the end when negative.
    pub fn axes_from(self, first: i64) -> Expr<'a> {
        let end = if first < 0 {
            self.builder.integers(&[0])
        } else {
            self.shape().shape()
        };
        self.builder
            .integers(&[first])
            .apply(Primitive::Range, &[end, self.builder.integers(&[1])])
    }

    /// Of a vector of sizes, as a vector of one.
    pub fn product(self) -> Expr<'a> {
        self.builder
            .integers(&[1])
            .join(0, &[self])
            .reduce(Reduce::Product, self.builder.integers(&[0]))
    }

    /// 0, 1, 2… up to this number.
    pub fn counting(self) -> Expr<'a> {
        self.literal(0.0)
            .apply(Primitive::Range, &[self, self.literal(1.0)])
    }

    pub fn reshape(self, shape: Expr<'a>) -> Expr<'a> {
        self.apply(
            Primitive::Reshape(Reshape::To { allow_zero: true }),
            &[shape],
        )
    }

    /// A size of 0 keeps that axis as it is, and -1 takes the rest.
    pub fn reshape_to(self, shape: &[i64]) -> Expr<'a> {
        self.apply(
            Primitive::Reshape(Reshape::To { allow_zero: false }),
            &[self.builder.integers(shape)],
        )
    }

    pub fn unsqueeze(self, axis: i64) -> Expr<'a> {
        self.apply(
            Primitive::Reshape(Reshape::Unsqueeze),
            &[self.builder.integers(&[axis])],
        )
    }

    pub fn along_channels_of(self, other: Expr<'a>) -> Expr<'a> {
        self.apply(Primitive::Reshape(Reshape::AlongChannels), &[other])
    }

    pub fn transpose(self, order: &[i64]) -> Expr<'a> {
        self.apply(Primitive::Transpose(Some(order.to_vec())), &[])
    }

    pub fn slice(self, axis: i64, start: i64, end: i64) -> Expr<'a> {
        self.apply(
            Primitive::Slice,
            &[start, end, axis].map(|value| self.builder.integers(&[value])),
        )
    }

    pub fn squeeze(self, axis: i64) -> Expr<'a> {
        self.apply(
            Primitive::Reshape(Reshape::Squeeze),
            &[self.builder.integers(&[axis])],
        )
    }

    pub fn expand(self, shape: Expr<'a>) -> Expr<'a> {
        self.apply(Primitive::Expand, &[shape])
    }

    /// The slices at these places of an axis.
    pub fn gather(self, axis: i64, places: Expr<'a>) -> Expr<'a> {
        self.apply(Primitive::Gather(Indexing::Slices { axis }), &[places])
    }

    pub fn reversed(self, axis: i64) -> Expr<'a> {
        self.apply(
            Primitive::Slice,
            &[-1, i64::MIN, axis, -1].map(|value| self.builder.integers(&[value])),
        )
    }

    pub fn join(self, axis: i64, others: &[Expr<'a>]) -> Expr<'a> {
        self.apply(Primitive::Concat { axis }, others)
    }

    pub fn matmul(self, other: Expr<'a>, transpose_b: bool) -> Expr<'a> {
        self.apply(
            Primitive::MatMul {
                transpose_b,
                accumulate: false,
            },
            &[other],
        )
    }

    /// Multiplies, unless the factor is 1.
    pub fn scaled(self, factor: f64) -> Expr<'a> {
        if factor == 1.0 { self } else { self * factor }
    }

    pub fn plus(self, bias: Option<Expr<'a>>) -> Expr<'a> {
        bias.map_or(self, |bias| self + bias)
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident),+) => {$(
        impl<'a, T: Term<'a>> ops::$name<T> for Expr<'a> {
            type Output = Expr<'a>;
            fn $method(self, other: T) -> Expr<'a> {
                self.binary(Binary::$name, other)
            }
        }
    )+};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
