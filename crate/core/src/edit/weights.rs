//! Weights that are rounded again from the float ones, and the constants of masks.

use super::{Draft, Editor, FLOAT_BITS, Form};
use crate::align::{Operand, Quantizer, long_axes, stored_value};
use crate::error::Result;
use crate::exec::constant_operand;
use crate::graph::{OpKind, Role};
use crate::quant_type::QuantType;
use crate::quantize::masks;
use crate::report::{QuantizerKind, Tool};
use crate::spec::{Codes, FakeQuant, StoredWeight, Target, channel_axis, narrower_steps};
use crate::tensor::{DType, Granularity, QuantParams, Tensor};
use crate::write::{is_n_bits, sources};

/// How the file has a weight that can be written.
#[derive(Clone, Copy)]
pub struct WeightFacts {
    pub operand: Operand,
    /// Against the float model's.
    pub is_transposed: bool,
    /// The axis that can have a scale for each entry.
    channel_axis: Option<usize>,
}

/// An unsigned type whose zero points are all in the middle is symmetric too.
fn type_of(params: &QuantParams) -> QuantType {
    let middle = if params.code.is_signed() {
        0
    } else {
        1 << (params.code.bits() - 1)
    };
    QuantType {
        code: params.code,
        symmetric: params.zeros.iter().all(|&zero| zero == middle),
    }
}

fn with_bits(code: DType, bits: u32) -> DType {
    match (bits, code.is_signed()) {
        _ if bits == code.bits() => code,
        (4, true) => DType::I4,
        (4, false) => DType::U4,
        (8, true) => DType::I8,
        (8, false) => DType::U8,
        (_, true) => DType::I16,
        (_, false) => DType::U16,
    }
}

pub fn rounded(real: &Tensor, params: QuantParams) -> Result<Tensor> {
    Ok(params.quantize(real)?.with_params(params, DType::F32))
}

/// In the type of `old`, or in as many more bits, with one scale.
pub fn stored_like(real: Tensor, old: &Tensor, bits: Option<u32>) -> Result<Tensor> {
    match old.params() {
        _ if bits == Some(FLOAT_BITS) => Ok(real),
        Some(params) => {
            let quant_type = QuantType {
                code: with_bits(params.code, bits.unwrap_or(params.code.bits())),
                ..type_of(params)
            };
            rounded(
                &real,
                QuantParams {
                    ties_away: params.ties_away,
                    ..quant_type.params_of(&real, Granularity::Tensor)?
                },
            )
        }
        None => real.cast(old.dtype()),
    }
}

impl Editor<'_> {
    /// A constant of the quantized model, as its kernel takes it.
    pub(super) fn operand(&self, (node, index): Operand) -> Option<Tensor> {
        let op = *self.op_of[1].get(&node)?;
        let weight = self.sides[1]
            .weight(op)
            .filter(|_| index == 1)
            .map(|weight| weight.stored);
        weight.or_else(|| {
            Some(
                self.sides[1]
                    .constants(op)
                    .into_iter()
                    .find(|(own, _)| *own == index)?
                    .1,
            )
        })
    }

    /// Whether the file can take other values and parameters there.
    pub(super) fn can_write(&self, operand @ (id, index): Operand) -> bool {
        let node = &self.quantized().nodes[id];
        let is_handled = match (self.form, node.role) {
            (Form::Lite, role) => {
                matches!(role, Role::Linear(_) | Role::Add | Role::Sub | Role::Mul)
            }
            (_, Role::Linear(linear)) if linear.accumulates => {
                self.sides[1].weight_scale(self.op_of[1][&id]).is_some() && index == 1
            }
            _ if node.is_quantized() => {
                node.kind != OpKind::Gather
                    && node.kind.inner_weights().is_empty()
                    && node.op != "MatMulBnb4"
            }
            _ => !node.has_subgraphs() || node.kind.inner_weights().contains(&index),
        };
        // A branch that the samples do not take may read it too.
        let stored = node
            .operand(index)
            .map(|value| stored_value(self.quantized(), value));
        let is_captured = self
            .control_flow
            .iter()
            .any(|node| node.inputs.contains(&stored));
        !self.writes_file()
            || is_handled && !is_captured && sources(self.quantized(), operand).is_some()
    }

    fn find_facts(&self, index: usize) -> Option<WeightFacts> {
        let (fake_quant, graph) = (&self.quantizers()[index], self.quantized());
        let origin = fake_quant
            .origin
            .as_ref()
            .filter(|_| fake_quant.kind == QuantizerKind::Weight)?;
        let operand = origin.operand.filter(|&operand| self.can_write(operand))?;
        let (node, in_file) = (&graph.nodes[operand.0], self.operand(operand)?);
        let holds_them_too = |other: &&FakeQuant| {
            other.origin.as_ref().is_some_and(|other| {
                other.operand.is_some()
                    && other
                        .values
                        .iter()
                        .any(|value| origin.values.contains(value))
            })
        };
        let is_shared = fake_quant.uses.len() > 1;
        let has_blocks = fake_quant
            .params()
            .is_some_and(|params| matches!(params.granularity, Granularity::Block { .. }));
        let is_alone = self.quantizers().iter().filter(holds_them_too).count() == 1
            && origin.values.len() == 1;
        let is_packed_alone = !is_n_bits(node) || in_file.params().is_some() && !is_shared;
        if self.writes_file()
            && (!is_alone || !is_packed_alone || has_blocks && self.form == Form::Lite)
        {
            return None;
        }
        let held = StoredWeight::of(self.float(), self.lifted, fake_quant)
            .ok()??
            .held;
        let is_same = |held: &Tensor| {
            long_axes(held.shape()) == long_axes(in_file.shape())
                && held.to_vec::<f32>().ok() == in_file.to_vec::<f32>().ok()
        };
        let is_transposed = !is_same(&held);
        if is_transposed && !(held.rank() == 2 && is_same(&held.transpose(&[1, 0]).ok()?)) {
            return None;
        }
        let is_signed = fake_quant
            .params()
            .is_some_and(|params| params.code.is_signed());
        let is_batched = node.kind == OpKind::MatMul && in_file.rank() != 2;
        let takes_channels = match self.form {
            Form::Lite => is_signed && node.op != "BATCH_MATMUL",
            // onnxruntime's quantizer would make uint8 weights int8, which saturate on x86 without VNNI.
            Form::QOperator if self.tool == Tool::Onnxruntime => is_signed && !is_batched,
            // It gives ConvInteger one scale.
            Form::Dynamic if self.tool == Tool::Onnxruntime => in_file.rank() == 2,
            _ => !is_batched,
        };
        let channel_axis =
            channel_axis(node, operand.1, in_file.rank()).filter(|_| takes_channels && !is_shared);
        Some(WeightFacts {
            operand,
            is_transposed,
            channel_axis,
        })
    }

    pub(super) fn weight_facts(&self, index: usize) -> Option<WeightFacts> {
        *self.weight_facts[index].get_or_init(|| self.find_facts(index))
    }

    /// The weights with one scale that could have one for each channel. Those that training has moved would lose that.
    pub fn per_tensor_weights(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for (index, fake_quant) in self.quantizers().iter().enumerate() {
            let is_candidate = fake_quant
                .params()
                .is_some_and(|params| params.granularity == Granularity::Tensor)
                && self
                    .weight_facts(index)
                    .is_some_and(|facts| facts.channel_axis.is_some());
            if is_candidate
                && StoredWeight::of(self.float(), self.lifted, fake_quant)?
                    .map_or(Ok(false), |stored| stored.is_rounding())?
            {
                names.push(fake_quant.tensor.clone());
            }
        }
        Ok(names)
    }

    /// As the quantized model's node is to see it.
    fn round_again(
        &self,
        index: usize,
        facts: WeightFacts,
        per_channel: bool,
        bits: u32,
    ) -> Result<Option<Tensor>> {
        let fake_quant = &self.quantizers()[index];
        let Some((StoredWeight { exact, .. }, old)) =
            StoredWeight::of(self.float(), self.lifted, fake_quant)?
                .zip(self.operand(facts.operand))
        else {
            return Ok(None);
        };
        let exact = if facts.is_transposed {
            exact.transpose(&[1, 0])?
        } else {
            exact
        }
        .reshape(old.shape())?;
        let params = match (&fake_quant.quantizer, old.params()) {
            _ if bits == FLOAT_BITS => return Ok(Some(exact)),
            (Some(Quantizer::Cast(dtype)), _) => return exact.cast(*dtype).map(Some),
            (_, Some(params)) => params,
            _ => return Ok(None),
        };
        let granularity = match (params.granularity, facts.channel_axis) {
            (Granularity::Channel { .. }, Some(axis)) => Granularity::Channel { axis },
            (Granularity::Tensor, Some(axis)) if per_channel => Granularity::Channel { axis },
            (granularity, _) => granularity,
        };
        let mut quant_type = QuantType {
            code: with_bits(params.code, bits),
            ..type_of(params)
        };
        match (self.tool, self.form) {
            _ if granularity == params.granularity => {}
            (Tool::Onnxruntime, Form::QOperator) => quant_type.symmetric = true,
            (Tool::Onnxruntime, _) => {}
            // Integer kernels take one zero point for all channels.
            _ => quant_type.symmetric |= params.granularity == Granularity::Tensor,
        }
        let mut fitted = QuantParams {
            ties_away: params.ties_away,
            ..quant_type.params_of(&exact, granularity)?
        };
        if let Some(steps) =
            narrower_steps(&old).filter(|_| quant_type.code == params.code && quant_type.symmetric)
        {
            fitted
                .scales
                .iter_mut()
                .for_each(|scale| *scale *= quant_type.steps() as f32 / steps);
        }
        // The file may store its scales as 16-bit floats.
        old.dtype().round(&mut fitted.scales);
        rounded(&exact, fitted).map(Some)
    }

    /// The same rounding in the float model's layout and scale, as far as a quantizer can say it.
    fn simulated(
        &self,
        fake_quant: &FakeQuant,
        facts: WeightFacts,
        weight: &Tensor,
    ) -> Result<Option<FakeQuant>> {
        let Some(params) = weight.params() else {
            return Ok(weight
                .dtype()
                .is_narrow_float()
                .then(|| fake_quant.requantized(Quantizer::Cast(weight.dtype()))));
        };
        let (Target::Operand(node, operand), Codes::Stored(stored)) =
            (fake_quant.first_target(), &fake_quant.uses[0].codes)
        else {
            return Ok(None);
        };
        let turned = |axis: usize| if facts.is_transposed { 1 - axis } else { axis };
        let granularity = match params.granularity {
            Granularity::Channel { axis } => Granularity::Channel { axis: turned(axis) },
            Granularity::Block { axis, size } => Granularity::Block {
                axis: turned(axis),
                size,
            },
            Granularity::Tensor => Granularity::Tensor,
        };
        let is_refitted = self.lifted.foldings.contains_key(stored)
            || facts.is_transposed && matches!(granularity, Granularity::Block { .. });
        let params = match constant_operand(self.float(), &self.float().nodes[node], operand)
            .filter(|_| is_refitted)
        {
            Some(float) => type_of(params).params_of(&float.cast(DType::F32)?, granularity)?,
            None => QuantParams {
                granularity,
                ..params.clone()
            },
        };
        Ok(Some(fake_quant.requantized(Quantizer::Static(params))))
    }

    pub(super) fn edit_weights(&self, draft: &mut Draft) -> Result<()> {
        for (index, fake_quant) in self.quantizers().iter().enumerate() {
            let per_channel = draft.edits.per_channel.contains(&fake_quant.tensor);
            let learned = self.learned_weight(draft, index);
            let is_wanted = per_channel
                || learned.is_some()
                || draft.edits.requantized.contains(&fake_quant.tensor)
                || draft.bits[index].is_some();
            let Some(facts) = is_wanted.then(|| self.weight_facts(index)).flatten() else {
                continue;
            };
            let node = &self.quantized().nodes[facts.operand.0];
            let can_have = |&bits: &u32| {
                bits == FLOAT_BITS
                    || !node.is_quantized() && self.form == Form::Qdq
                    || is_n_bits(node) && bits <= 8
                    || !self.writes_file()
            };
            let bits = draft.bits[index]
                .filter(can_have)
                .unwrap_or(fake_quant.bits());
            let learned = learned.filter(|weight| {
                weight
                    .params()
                    .is_some_and(|params| params.code.bits() == bits)
            });
            let is_learned = learned.is_some();
            // What was learned for fewer bits, before a promotion, is of no use.
            let known = learned.or_else(|| {
                self.rounded
                    .borrow()
                    .get(&(index, per_channel, bits))
                    .cloned()
            });
            let Some(weight) = known.map_or_else(
                || self.round_again(index, facts, per_channel, bits),
                |known| Ok(Some(known)),
            )?
            else {
                continue;
            };
            if bits < FLOAT_BITS && !is_learned {
                self.rounded
                    .borrow_mut()
                    .insert((index, per_channel, bits), weight.clone());
            }
            let what = match bits {
                _ if is_learned => "Learned from the data".into(),
                _ if bits == fake_quant.bits() => [
                    "Rounded again from the float weight",
                    "Given a scale for each channel",
                ][usize::from(per_channel)]
                .into(),
                FLOAT_BITS => "Left in float".into(),
                _ => format!("Rounded to {bits} bits"),
            };
            draft.changes.note(&what, &fake_quant.tensor);
            draft.quantizers[index] = self.simulated(fake_quant, facts, &weight)?;
            let stored = node
                .operand(facts.operand.1)
                .map(|value| stored_value(self.quantized(), value));
            draft
                .weight_params
                .extend(stored.map(|stored| (stored, weight.params().cloned())));
            for target in fake_quant.targets() {
                if let Target::Operand(node, 1) = target {
                    draft.requantized_layers.insert(node);
                    draft.learned_layers.extend(is_learned.then_some(node));
                }
            }
            draft.file.operands.insert(facts.operand, weight);
        }
        Ok(())
    }

    pub(super) fn shrink_masks(&self, draft: &mut Draft) -> Result<()> {
        let Some(most) = draft.recipe.mask_size else {
            return Ok(());
        };
        for value in masks::constants_beyond(self.float(), most) {
            for (reader, op) in self.lifted.spec.layers.readers[value]
                .iter()
                .filter_map(|&reader| Some((reader, self.partner(reader)?)))
            {
                for (index, old) in self.sides[1].constants(op) {
                    let operand = (self.sides[1].ops[op].node, index);
                    // The float model's constant has not been rounded to a mask's steps.
                    let exact = self.float().constant(value).filter(|exact| {
                        exact.shape() == old.shape() && masks::shrunk(&old, most).is_some()
                    });
                    let Some(smaller) = masks::shrunk(exact.unwrap_or(&old), most)
                        .filter(|_| self.can_write(operand))
                    else {
                        continue;
                    };
                    let like = draft.file.operands.get(&operand).unwrap_or(&old).clone();
                    draft
                        .file
                        .operands
                        .insert(operand, stored_like(smaller, &like, None)?);
                    draft.changes.note_mask(most, self.float().name(value));
                }
                let replaces_it = |fake_quant: &FakeQuant| matches!(fake_quant.first_target(), Target::Operand(node, _) if node == reader);
                draft.quantizers.iter_mut().for_each(|fake_quant| {
                    _ = fake_quant.take_if(|fake_quant| replaces_it(fake_quant))
                });
            }
        }
        Ok(())
    }
}
