//! New ranges and more bits for what the model computes.

use super::groups::Group;
use super::{Draft, Editor, FLOAT_BITS, Form};
use crate::align::{Quantizer, clamp_bounds};
use crate::graph::{NodeId, Role, ValueId};
use crate::masks::reaches_softmax;
use crate::quant_type::{QuantType, Range};
use crate::recipe::Recalibration;
use crate::report::QuantizerKind;
use crate::spec::{Codes, FakeQuant, Need, Target, Use};
use crate::tensor::{DType, QuantParams};

/// A range clips if the values go this far past it.
const TOO_NARROW: f32 = 1.1;
/// It is too wide if they would fit into it this many times.
const TOO_WIDE: f32 = 2.2;
/// With more bits, one of them is well spent on room for other samples.
const PROMOTED_HEADROOM: f32 = 2.0;
const UNBOUNDED: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);

fn within(range: Range, (low, high): (f64, f64)) -> Range {
    Range {
        low: range.low.max(low.min(0.0) as f32),
        high: range.high.min(high.max(0.0) as f32),
    }
}

fn enforces(params: &QuantParams, (low, high): (f64, f64)) -> bool {
    let ((lowest, highest), margin) = (params.range(), f64::from(params.scales[0]) / 2.0);
    lowest >= low - margin && highest <= high + margin
}

impl Editor<'_> {
    fn origin_of<'a>(&self, fake_quant: &'a FakeQuant) -> &'a [ValueId] {
        fake_quant
            .origin
            .as_ref()
            .map_or(&[], |origin| &origin.values)
    }

    /// Those of the Relu or Clip that makes a tensor, if its range keeps to them. The file may then have dropped that operator.
    pub(super) fn bounds_of(&self, fake_quant: &FakeQuant) -> Option<(f64, f64)> {
        let bounds = clamp_bounds(self.float(), self.float().producer(fake_quant.value)?)?;
        let is_as_it_is = fake_quant.channel_factors.is_none() || bounds == (0.0, f64::INFINITY);
        fake_quant
            .params()
            .is_some_and(|params| is_as_it_is && enforces(params, bounds))
            .then_some(bounds)
    }

    /// What the only reader of a tensor cuts off needs no codes. A tool that calibrates by itself knows that only if it did before.
    fn bounds_after(&self, fake_quant: &FakeQuant) -> (f64, f64) {
        let is_known = |&bounds: &(f64, f64)| {
            self.takes_single_edits()
                || fake_quant
                    .params()
                    .is_some_and(|params| enforces(params, bounds))
        };
        match self.lifted.spec.layers.readers[fake_quant.value][..] {
            [only] if !self.float().outputs.contains(&fake_quant.value) => {
                clamp_bounds(self.float(), &self.float().nodes[only])
                    .filter(is_known)
                    .unwrap_or(UNBOUNDED)
            }
            _ => UNBOUNDED,
        }
    }

    fn united(
        &self,
        group: &Group,
        range_of: impl Fn(&FakeQuant) -> Option<Range>,
    ) -> Option<Range> {
        let members = group.members.iter().map(|&index| &self.quantizers()[index]);
        let ranges = members.filter_map(|fake_quant| {
            Some(within(range_of(fake_quant)?, self.bounds_after(fake_quant)))
        });
        ranges
            .reduce(Range::union)
            .filter(|range| range.width() > 0.0 && range.width().is_finite())
    }

    fn params_like(
        &self,
        fake_quant: &FakeQuant,
        old: &QuantParams,
        code: DType,
        range: Range,
    ) -> QuantParams {
        let quant_type = QuantType {
            code,
            ..QuantType::of_params(old)
        };
        let params = quant_type.params(within(
            range,
            self.bounds_of(fake_quant).unwrap_or(UNBOUNDED),
        ));
        QuantParams {
            ties_away: old.ties_away,
            ..params
        }
    }

    fn new_range(&self, draft: &Draft, group: &Group, is_masked: &[bool]) -> Option<Range> {
        let members = || group.members.iter().map(|&index| &self.quantizers()[index]);
        let stated = Vec::from_iter(
            draft
                .edits
                .ranges
                .iter()
                .filter(|edit| members().any(|member| member.tensor == edit.tensor)),
        );
        let given = stated
            .iter()
            .filter_map(|edit| edit.range)
            .map(|[low, high]| Range { low, high })
            .reduce(Range::union);
        let is_wanted = || {
            let (held, seen) = (
                Range::of_params(&group.params),
                self.united(group, |member| draft.statistics.extremes(member.value))?,
            );
            let misfits = seen.union(held).width() > TOO_NARROW * held.width()
                || TOO_WIDE * seen.width() < held.width();
            let recalibrates = match draft.edits.recalibrate {
                // An app may have the scales of its inputs and outputs written into it.
                _ if group.is_exposed && self.writes_file() => false,
                Recalibration::All => true,
                Recalibration::Misfits => misfits,
                Recalibration::None => false,
            };
            Some(
                recalibrates
                    || !stated.is_empty()
                    || misfits && members().any(|member| is_masked[member.value]),
            )
        };
        let calibrated = |is_counted: &dyn Fn(&FakeQuant) -> bool| {
            self.united(group, |member| {
                let quant_type = QuantType::of_params(&group.params);
                draft
                    .statistics
                    .range(member.value, draft.recipe, quant_type)
                    .filter(|_| is_counted(member))
            })
        };
        let is_to_calibrate = |member: &FakeQuant| {
            stated
                .iter()
                .any(|edit| edit.tensor == member.tensor && edit.range.is_none())
        };
        match given {
            Some(given) => {
                Some(calibrated(&is_to_calibrate).map_or(given, |range| range.union(given)))
            }
            None => is_wanted()?.then(|| calibrated(&|_| true))?,
        }
    }

    /// The quantizers whose values a new range for this one must hold too, as the input of a pool that shares its scale.
    pub fn sources_of_range(&self, index: usize) -> &[usize] {
        let group = self
            .groups
            .iter()
            .find(|group| group.members.contains(&index));
        group.map_or(&[], |group| &group.sources)
    }

    pub(super) fn edit_ranges(&self, draft: &mut Draft) {
        let mut is_masked = reaches_softmax(self.float());
        is_masked
            .iter_mut()
            .for_each(|reaches| *reaches &= draft.recipe.mask_size.is_some());
        // Only a TFLite file tells its caller the scales of codes that it takes or gives.
        let is_open =
            |group: &&Group| !group.is_fixed && (!group.is_exposed || self.form == Form::Lite);
        for group in self.groups.iter().filter(is_open) {
            let members = || {
                group
                    .members
                    .iter()
                    .map(|&index| (index, &self.quantizers()[index]))
            };
            let params = match self.new_range(draft, group, &is_masked) {
                Some(range) => {
                    let range = members()
                        .filter_map(|(_, member)| self.bounds_of(member))
                        .fold(range, within);
                    self.params_like(
                        &self.quantizers()[group.members[0]],
                        &group.params,
                        group.params.code,
                        range,
                    )
                }
                None => draft.statistics.learned.activation(group.params.clone()),
            };
            if params == group.params {
                continue;
            }
            for (index, member) in members() {
                draft.quantizers[index] =
                    Some(member.requantized(Quantizer::Static(params.clone())));
                draft.changes.note("Changed the range", &member.tensor);
            }
            draft
                .file
                .params
                .extend(group.values.iter().map(|&value| (value, params.clone())));
        }
    }

    fn leave_in_float(&self, draft: &mut Draft, index: usize) {
        let fake_quant = &self.quantizers()[index];
        for &value in self.origin_of(fake_quant) {
            let producer = self.quantized().producer(value);
            let input = producer
                .filter(|node| node.role == Role::Quantize)
                .and_then(|node| node.operand(0));
            let has_clamp = input
                .and_then(|input| self.quantized().producer(input))
                .is_some_and(|node| node.role == Role::Clamp);
            draft.file.clamps.extend(
                self.bounds_of(fake_quant)
                    .filter(|_| !has_clamp)
                    .map(|bounds| (value, bounds)),
            );
            draft.file.floats.insert(value);
        }
        draft.quantizers[index] = None;
        draft.changes.note("Left in float", &fake_quant.tensor);
    }

    fn widen(&self, draft: &mut Draft, index: usize) -> Option<()> {
        let (fake_quant, old) = (
            &self.quantizers()[index],
            draft.quantizers[index].as_ref()?.params()?,
        );
        let seen = draft
            .statistics
            .extremes(fake_quant.value)
            .filter(|range| range.width().is_finite());
        let range = within(
            Range::of_params(old)
                .union(seen.unwrap_or_default())
                .scaled(PROMOTED_HEADROOM),
            self.bounds_after(fake_quant),
        );
        let code = if old.code.is_signed() {
            DType::I16
        } else {
            DType::U16
        };
        let mut params = self.params_like(fake_quant, old, code, range);
        // A tensor that has only been moved keeps the parameters of its source, as it did.
        let group = self
            .groups
            .iter()
            .find(|group| group.members.contains(&index))?;
        let mut widened = group
            .members
            .iter()
            .filter_map(|&other| draft.quantizers[other].as_ref()?.params())
            .filter(|other| other.code == code);
        params = widened
            .find(|other| {
                Range::of_params(other).union(seen.unwrap_or_default()) == Range::of_params(other)
            })
            .cloned()
            .unwrap_or(params);
        draft.file.params.extend(
            self.origin_of(fake_quant)
                .iter()
                .map(|&value| (value, params.clone())),
        );
        draft.quantizers[index] = Some(fake_quant.requantized(Quantizer::Static(params)));
        draft.changes.note("Widened to 16 bits", &fake_quant.tensor);
        Some(())
    }

    /// Each layer quantizes its input for itself, so one can do without while the others go on.
    fn unround_dynamic(&self, draft: &mut Draft, index: usize) {
        let (fake_quant, graph, layers) = (
            &self.quantizers()[index],
            self.float(),
            &self.lifted.spec.layers,
        );
        let readings = |target: Target| match target {
            Target::Value(value) => {
                let slot = |&node: &NodeId| {
                    Some(Target::Input(
                        node,
                        graph.nodes[node]
                            .inputs
                            .iter()
                            .position(|input| *input == Some(value))?,
                    ))
                };
                layers.readers[value].iter().filter_map(slot).collect()
            }
            other => vec![other],
        };
        let unrounded = |target: &Target| {
            let Target::Input(node, _) = *target else {
                return None;
            };
            let op = self.partner(node).filter(|_| {
                draft.levels.bits(Need::whole(layers.of_node[node]), 0) == FLOAT_BITS
            })?;
            let own = self.sides[1].node(op);
            let can_change = own.rounds_input.is_some()
                || self.sides[1].scaled_sums(op).is_some() && own.is_quantized();
            (can_change || !self.writes_file()).then_some((node, self.sides[1].ops[op].node))
        };
        let targets = Vec::from_iter(fake_quant.targets().flat_map(readings));
        let (gone, kept) = (
            Vec::from_iter(targets.iter().filter_map(unrounded)),
            targets.iter().filter(|target| unrounded(target).is_none()),
        );
        let uses = Vec::from_iter(kept.map(|&target| Use {
            target,
            codes: Codes::Nearest,
        }));
        for &(node, own) in &gone {
            draft.file.unrounded_inputs.insert(own);
            draft.changes.note(
                "Left its input in float",
                &layers.list[layers.of_node[node]].name,
            );
        }
        if !gone.is_empty() {
            draft.quantizers[index] = (!uses.is_empty()).then(|| FakeQuant {
                uses,
                ..fake_quant.clone()
            });
        }
    }

    pub(super) fn promote_activations(&self, draft: &mut Draft) {
        if !self.changes_operators() {
            return;
        }
        let quantized = &self.sides[1];
        let is_exposed = |value: &ValueId| {
            [&quantized.graph.inputs, &quantized.graph.outputs]
                .iter()
                .any(|ends| ends.contains(value))
        };
        let is_selected = |value: &ValueId| {
            quantized.signal_of[*value].is_some_and(|signal| quantized.signals[signal].reordered)
        };
        for (index, fake_quant) in self
            .quantizers()
            .iter()
            .enumerate()
            .filter(|(_, fake_quant)| fake_quant.kind == QuantizerKind::Activation)
        {
            let origin = self.origin_of(fake_quant);
            match (&fake_quant.quantizer, draft.bits[index]) {
                (Some(Quantizer::Dynamic(_)), _) => self.unround_dynamic(draft, index),
                _ if origin.iter().any(is_exposed) && self.writes_file() => {}
                _ if draft.edits.float_after_selection && origin.iter().any(is_selected) => {
                    self.leave_in_float(draft, index)
                }
                (_, Some(FLOAT_BITS)) => self.leave_in_float(draft, index),
                (_, Some(_)) if self.form == Form::Qdq || !self.writes_file() => {
                    _ = self.widen(draft, index)
                }
                _ => {}
            }
        }
        if draft.edits.float_after_selection {
            let codes = (0..quantized.graph.values.len()).filter(|value| {
                is_selected(value) && !is_exposed(value) && quantized.params(*value).is_some()
            });
            draft.file.floats.extend(codes);
        }
    }
}
