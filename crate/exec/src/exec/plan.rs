//! How a body is run: without the steps that lead nowhere, with what follows from its constants done once, and with
//! no turn to channels-first and back around a window. The body itself stays as it is, for everything that reads it.

use super::ops::{self, channels_last};
use super::{Arguments, work};
use crate::error::Result;
use crate::graph::{Body, Primitive, Step};
use crate::tensor::{OnSecondUse, Tensor};
use std::fmt;
use std::sync::OnceLock;

pub type Apply<'a> = &'a mut dyn FnMut(&Primitive, Arguments) -> Result<Vec<Tensor>>;

/// Both give the same results, to the last bit.
#[derive(Default)]
pub struct Plans {
    general: OnceLock<Plan>,
    /// For each input, if it is constant and there is memory for what follows from it.
    constants: OnceLock<Arguments>,
    folded: OnSecondUse<Plan>,
}

impl fmt::Debug for Plans {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Plans")
    }
}

struct Call {
    /// The body's steps that it stands for. Several are a chain, from a turn to channels-first to the turn back.
    steps: Vec<usize>,
    arguments: Vec<Option<usize>>,
    results: std::ops::Range<usize>,
}

pub struct Plan {
    calls: Vec<Call>,
    /// For each slot.
    known: Arguments,
    reads: Vec<u32>,
}

fn is_turn(step: &Step, order: [i64; 4]) -> bool {
    matches!(&step.primitive, Primitive::Transpose(Some(own)) if *own == order)
}

impl Plans {
    pub fn allow_folding(&self, constants: Arguments) {
        _ = self.constants.set(constants);
    }

    pub fn choose(&self, body: &Body, inputs: &Arguments, has_replacements: bool) -> &Plan {
        let is_usual = |(constant, input): (&Option<Tensor>, &Option<Tensor>)| {
            constant
                .as_ref()
                .is_none_or(|constant| input.as_ref().is_some_and(|input| input.is(constant)))
        };
        let constants = self
            .constants
            .get()
            .filter(|constants| !has_replacements && constants.iter().zip(inputs).all(is_usual));
        let folded = constants.and_then(|constants| {
            self.folded
                .note_use(&|| Ok(Plan::new(body, constants.clone())))
        });
        folded.unwrap_or_else(|| self.general.get_or_init(|| Plan::new(body, Vec::new())))
    }
}

impl Plan {
    /// Every step, as it is written.
    pub fn literal(body: &Body) -> Plan {
        let mut next = body.reads.len() - body.steps.iter().map(|step| step.results).sum::<usize>();
        let call = |(index, step): (usize, &Step)| {
            next += step.results;
            Call {
                steps: vec![index],
                arguments: step.arguments.clone(),
                results: next - step.results..next,
            }
        };
        Plan {
            calls: body.steps.iter().enumerate().map(call).collect(),
            known: Vec::new(),
            reads: body.reads.clone(),
        }
    }

    fn new(body: &Body, constants: Arguments) -> Plan {
        let mut plan = Plan::literal(body);
        plan.join_windows(body);
        plan.prune(body);
        if !constants.is_empty() {
            plan.fold(body, constants);
            plan.prune(body);
        }
        plan
    }

    fn join_windows(&mut self, body: &Body) {
        let before = |calls: &[Call], step: usize| {
            let slot = (*body.steps[step].arguments.first()?)?;
            Some(calls.partition_point(|call| call.results.end <= slot))
                .filter(|&at| calls[at].results.start == slot)
        };
        let chain = |calls: &[Call], last: usize| {
            let middle = before(calls, last)?;
            let is_rescale = matches!((&body.steps[middle].primitive, &body.steps[middle].arguments[..]), (Primitive::Rescale(options), [_]) if options.axis == 1);
            let window = if is_rescale {
                before(calls, middle)?
            } else {
                middle
            };
            let first =
                before(calls, window).filter(|&first| is_turn(&body.steps[first], [0, 3, 1, 2]))?;
            let arguments = [
                &body.steps[first].arguments[..1],
                &body.steps[window].arguments[1..],
            ]
            .concat();
            let steps = Vec::from_iter(
                [first, window]
                    .into_iter()
                    .chain(is_rescale.then_some(middle))
                    .chain([last]),
            );
            matches!(
                body.steps[window].primitive,
                Primitive::Conv { .. } | Primitive::Pool { .. }
            )
            .then_some((steps, arguments))
        };
        for last in (0..body.steps.len()).filter(|&last| is_turn(&body.steps[last], [0, 2, 3, 1])) {
            if let Some(joined) = chain(&self.calls, last) {
                (self.calls[last].steps, self.calls[last].arguments) = joined;
            }
        }
    }

    fn prune(&mut self, body: &Body) {
        let Plan {
            calls,
            known,
            reads,
        } = self;
        reads.fill(0);
        body.results.iter().for_each(|&slot| reads[slot] += 1);
        calls.reverse();
        calls.retain(|call| {
            let is_read = reads[call.results.clone()].iter().any(|&reads| reads > 0);
            call.arguments
                .iter()
                .flatten()
                .for_each(|&slot| reads[slot] += u32::from(is_read));
            is_read
        });
        calls.reverse();
        known
            .iter_mut()
            .zip(reads)
            .filter(|(_, reads)| **reads == 0)
            .for_each(|(tensor, _)| *tensor = None);
    }

    /// A step that fails is left to fail when run.
    fn fold(&mut self, body: &Body, mut known: Arguments) {
        // A constant that grows is better made again than kept.
        let most = 16 * known.iter().flatten().map(Tensor::count).sum::<usize>() + (1 << 16);
        known.resize(self.reads.len(), None);
        self.calls.retain(|call| {
            let arguments = call
                .arguments
                .iter()
                .map(|slot| slot.map_or(Some(None), |slot| known[slot].clone().map(Some)));
            let results = arguments
                .collect::<Option<_>>()
                .and_then(|arguments| call.run(body, arguments, &mut ops::apply).ok());
            let Some(results) =
                results.filter(|results| results.iter().all(|result| result.count() <= most))
            else {
                return true;
            };
            for (slot, mut result) in known[call.results.clone()].iter_mut().zip(results) {
                if super::is_worth_packing(&result) {
                    result.allow_packing();
                }
                *slot = Some(result);
            }
            false
        });
        self.known = known;
    }

    /// `replaced` has other tensors for some operands, by their index. Narrow floats are rounded at the results.
    pub fn run(
        &self,
        body: &Body,
        mut slots: Arguments,
        replaced: &[(usize, Tensor)],
        apply: Apply,
    ) -> Result<Vec<Tensor>> {
        let mut reads = self.reads.clone();
        slots.resize(reads.len(), None);
        // An input that nothing reads any more may be changed in place by another node.
        slots
            .iter_mut()
            .zip(&reads)
            .filter(|(_, reads)| **reads == 0)
            .for_each(|(tensor, _)| *tensor = None);
        let mut read = |slots: &mut Arguments, slot: usize| {
            reads[slot] -= 1;
            let own = match self.known.get(slot) {
                Some(known @ Some(_)) => known.clone(),
                _ if reads[slot] == 0 => slots[slot].take(),
                _ => slots[slot].clone(),
            };
            let other = replaced
                .iter()
                .rfind(|(index, _)| body.operands.get(*index) == Some(&Some(slot)));
            own.map(|own| other.map_or(own, |(_, other)| other.clone()))
        };
        for call in &self.calls {
            let arguments = call
                .arguments
                .iter()
                .map(|&slot| read(&mut slots, slot?))
                .collect();
            let results = call.run(body, arguments, apply)?;
            work::spend_on(&results)?;
            slots[call.results.clone()]
                .iter_mut()
                .zip(results)
                .for_each(|(slot, result)| *slot = Some(result));
        }
        let result = |&slot: &usize| {
            read(&mut slots, slot)
                .ok_or_else(|| invalid!("an output is missing"))?
                .rounded()
        };
        body.results.iter().map(result).collect()
    }
}

impl Call {
    fn run(&self, body: &Body, mut arguments: Arguments, apply: Apply) -> Result<Vec<Tensor>> {
        let primitive = |index: usize| &body.steps[self.steps[index]].primitive;
        if self.steps.len() == 1 {
            return apply(primitive(0), arguments);
        }
        let direct = match (primitive(1), primitive(2), &arguments[..]) {
            (
                Primitive::Conv {
                    window,
                    groups,
                    accumulate: true,
                },
                Primitive::Rescale(rescale),
                [Some(input), Some(weight), ..],
            ) => channels_last::rescaled_conv(input, weight, window, *groups, rescale)?,
            (_, Primitive::Rescale(_), _) => None,
            (
                Primitive::Conv {
                    window,
                    groups,
                    accumulate,
                },
                _,
                [Some(input), Some(weight), bias @ ..],
            ) => channels_last::conv(
                input,
                weight,
                bias.first().cloned().flatten(),
                (window, *groups, *accumulate),
            )?,
            (Primitive::Pool { window, kind }, _, [Some(input)]) => {
                channels_last::pool(*kind, input.clone(), window)?
            }
            _ => None,
        };
        if let Some(result) = direct {
            return Ok(vec![result]);
        }
        let mut others = arguments.split_off(1);
        for index in 0..self.steps.len() {
            arguments.extend(others.drain(..if index == 1 { others.len() } else { 0 }));
            arguments = apply(primitive(index), arguments)?
                .into_iter()
                .map(Some)
                .collect();
        }
        Ok(arguments.into_iter().flatten().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{BodyBuilder, Padding, Pool, Unary, Window};
    use crate::tensor::{DType, Granularity, QuantParams};

    /// Small whole numbers, whose sums are exact in any order.
    fn numbers(dtype: DType, shape: &[usize]) -> Tensor {
        let values = Vec::from_iter(
            (0..shape.iter().product()).map(|at: usize| (at * at % 23) as f32 - 11.0),
        );
        Tensor::collect(dtype, shape, &values).unwrap()
    }

    fn as_codes(integers: Tensor) -> Tensor {
        let params = QuantParams {
            code: integers.dtype(),
            granularity: Granularity::Tensor,
            scales: vec![0.5],
            zeros: vec![3],
            ties_away: false,
        };
        integers.with_params(params, DType::F32)
    }

    /// The result, and how many primitives were applied.
    fn run(plan: &Plan, body: &Body, inputs: &[Tensor]) -> (Vec<usize>, Vec<f64>, usize) {
        let mut applied = 0;
        let apply: Apply = &mut |primitive, arguments| {
            applied += 1;
            ops::apply(primitive, arguments)
        };
        let result = plan
            .run(body, inputs.iter().cloned().map(Some).collect(), &[], apply)
            .unwrap()
            .remove(0);
        (result.shape().to_vec(), result.to_vec().unwrap(), applied)
    }

    fn check_channels_last(primitive: Primitive, inputs: &[Tensor]) {
        let builder = BodyBuilder::new(inputs.len());
        let others = Vec::from_iter((1..inputs.len()).map(|slot| builder.input(slot)));
        let first = builder
            .input(0)
            .apply(Primitive::Transpose(Some(vec![0, 3, 1, 2])), &[]);
        let last = first
            .apply(primitive.clone(), &others)
            .apply(Primitive::Transpose(Some(vec![0, 2, 3, 1])), &[]);
        let body = builder.finish(&[], &[last]);
        let (shape, values, _) = run(&Plan::literal(&body), &body, inputs);
        assert_eq!(
            run(&Plan::new(&body, Vec::new()), &body, inputs),
            (shape, values, 0),
            "{primitive:?}"
        );
    }

    #[test]
    fn windows_give_the_same_with_the_channels_last() {
        let windows = [
            ([1, 1], [1, 1], [1, 1], Padding::Explicit(vec![0; 4])),
            ([1, 1], [2, 2], [1, 1], Padding::Explicit(vec![0; 4])),
            ([3, 3], [1, 1], [1, 1], Padding::Same { extra_at_end: true }),
            ([3, 3], [2, 2], [1, 1], Padding::Same { extra_at_end: true }),
            ([2, 5], [3, 1], [2, 2], Padding::Explicit(vec![1, 0, 0, 3])),
        ];
        for ([height, width], strides, dilations, padding) in windows {
            let window = Window {
                kernel: vec![height, width],
                strides: strides.into(),
                dilations: dilations.into(),
                padding,
                round_up: false,
            };
            for channels in [1, 3, 19] {
                let image = |dtype| numbers(dtype, &[2, 12, 11, channels]);
                for kind in [
                    Pool::Max,
                    Pool::Sum,
                    Pool::Average {
                        count_padding: false,
                    },
                ] {
                    check_channels_last(
                        Primitive::Pool {
                            window: window.clone(),
                            kind,
                        },
                        &[image(DType::F32)],
                    );
                }
                for (filters, groups) in [(5, 1), (33, 1), (channels, channels)] {
                    let conv = |accumulate| Primitive::Conv {
                        window: window.clone(),
                        groups,
                        accumulate,
                    };
                    let weight =
                        |dtype| numbers(dtype, &[filters, channels / groups, height, width]);
                    check_channels_last(
                        conv(false),
                        &[
                            image(DType::F32),
                            weight(DType::F32),
                            numbers(DType::F32, &[filters]),
                        ],
                    );
                    check_channels_last(
                        conv(true),
                        &[image(DType::I8), weight(DType::I8)].map(as_codes),
                    );
                }
            }
        }
    }

    #[test]
    fn what_follows_from_a_constant_is_kept_until_the_constant_is_another() {
        let builder = BodyBuilder::new(2);
        let body = builder.finish(
            &[],
            &[builder.input(0) + builder.input(1).unary(Unary::Neg)],
        );
        let [one, five, seven] = [1.0, 5.0, 7.0].map(|value| Tensor::scalar(DType::F32, value));
        body.plans.allow_folding(vec![None, Some(five.clone())]);
        let with = |constant: &Tensor| {
            let inputs = [one.clone(), constant.clone()];
            let (_, values, applied) = run(
                body.plans
                    .choose(&body, &inputs.clone().map(Some).into(), false),
                &body,
                &inputs,
            );
            (values[0], applied)
        };
        assert_eq!(
            [&five, &five, &seven, &five].map(with),
            [(-4.0, 2), (-4.0, 1), (-6.0, 2), (-4.0, 1)]
        );
    }
}
