//! Writes a lifted spec back into the file that it came from. Only the quantizers that were edited are touched.

use crate::align::clamp_bounds;
use crate::error::Result;
use crate::exec::constant_operand;
use crate::formats::onnx::OnnxModel;
use crate::formats::onnx::proto::NodeProto;
use crate::graph::{Graph, Node, NodeId, ParameterSlots, Role, ValueId};
use crate::report::QuantizerKind;
use crate::spec::{Codes, FakeQuant, QuantSpec, Target};
use crate::tensor::{DType, Granularity, QuantParams, Tensor};
use std::collections::HashMap;

/// The first opsets in which QuantizeLinear and DequantizeLinear take a scale per channel, and codes of other than 8 bits.
const PER_CHANNEL_OPSET: i64 = 13;
const WIDER_CODES_OPSET: i64 = 21;

struct Updater<'a> {
    model: OnnxModel,
    float: &'a Graph,
    quantized: &'a Graph,
    lifted: &'a QuantSpec,
    readers: Vec<Vec<NodeId>>,
    /// The model's nodes by their first output, since the graph's are sorted and lack the Constant ones.
    places: HashMap<String, usize>,
}

/// `model` is the file that `quantized` was imported from, and `edited` is `lifted` with some quantizers' parameters changed.
pub fn update_quantizers(
    model: OnnxModel,
    [float, quantized]: [&Graph; 2],
    lifted: &QuantSpec,
    edited: &QuantSpec,
) -> Result<OnnxModel> {
    supported!(
        edited.quantizers.len() == lifted.quantizers.len(),
        "quantizers cannot be added to this file, or removed from it"
    );
    let changed = Vec::from_iter(
        lifted
            .quantizers
            .iter()
            .zip(&edited.quantizers)
            .filter(|(old, new)| old != new),
    );
    if changed.is_empty() {
        return Ok(model);
    }
    let mut updater = Updater {
        model,
        float,
        quantized,
        lifted,
        readers: quantized.readers(),
        places: HashMap::new(),
    };
    updater.model.normalize()?;
    let nodes = updater.model.graph.nodes.iter().enumerate();
    updater.places = nodes
        .filter_map(|(place, node)| Some((node.outputs.first()?.clone(), place)))
        .collect();
    for (old, new) in changed {
        updater
            .update(old, new)
            .map_err(|error| error.within(format_args!("the quantizer of \"{}\"", old.tensor)))?;
    }
    updater.model.normalize()?;
    updater.model.prune();
    Ok(updater.model)
}

fn parameter_shape(params: &QuantParams) -> Vec<usize> {
    if params.granularity == Granularity::Tensor {
        Vec::new()
    } else {
        vec![params.scales.len()]
    }
}

fn is_q_or_dq(node: &Node) -> bool {
    matches!(node.role, Role::Quantize | Role::Dequantize)
}

impl Updater<'_> {
    fn proto(&mut self, node: &Node) -> Result<&mut NodeProto> {
        let place = node
            .output()
            .and_then(|output| self.places.get(self.quantized.name(output)));
        Ok(&mut self.model.graph.nodes
            [*place.ok_or_else(|| invalid!("its node is not in the file"))?])
    }

    fn set_input(&mut self, node: &Node, slot: usize, name: &str, tensor: Tensor) -> Result<()> {
        let name = self.model.add_constant(name, tensor);
        self.proto(node)?.set_input(slot, name);
        Ok(())
    }

    fn update(&mut self, old: &FakeQuant, new: &FakeQuant) -> Result<()> {
        let (Some(before), Some(after), Some(origin)) = (old.params(), new.params(), &old.origin)
        else {
            return Err(unsupported!("only static quantizers can be changed"));
        };
        supported!(
            old.kind != QuantizerKind::Bias,
            "a bias follows the scales of its layer, and cannot be changed alone"
        );
        supported!(
            !matches!(after.granularity, Granularity::Block { .. }),
            "blocks cannot be written into this file"
        );
        let holds_them_too = |other: &&FakeQuant| {
            other.origin.as_ref().is_some_and(|theirs| {
                theirs
                    .values
                    .iter()
                    .any(|value| origin.values.contains(value))
            })
        };
        supported!(
            self.lifted.quantizers.iter().filter(holds_them_too).count() == 1,
            "another quantizer has the same codes"
        );
        for &codes in &origin.values {
            if let Some(stored) = self.quantized.constant(codes) {
                let weight =
                    self.float_weight(old, stored.clone().with_params(before.clone(), DType::F32))?;
                self.model
                    .set_constant(self.quantized.name(codes), after.quantize(&weight)?);
            }
            self.update_users(codes, before, after)?;
            self.keep_folded_clamp(old.value, codes, before, after)?;
        }
        Ok(())
    }

    /// Gives the new parameters to the node that makes these codes, and to those that read them.
    fn update_users(
        &mut self,
        codes: ValueId,
        before: &QuantParams,
        after: &QuantParams,
    ) -> Result<()> {
        let graph = self.quantized;
        let is_stored = graph.constant(codes).is_some();
        let is_per_tensor = [before, after]
            .iter()
            .all(|params| params.granularity == Granularity::Tensor);
        if let Some(producer) = graph.producer(codes).filter(|_| !is_stored) {
            self.set_parameters(producer, codes, before, after)?;
        }
        let mut pending = vec![codes];
        while let Some(codes) = pending.pop() {
            self.model
                .graph
                .inner_values
                .retain(|declared| declared.name != graph.name(codes));
            for node in self.readers[codes]
                .clone()
                .into_iter()
                .map(|node| &graph.nodes[node])
            {
                match node.role {
                    Role::Shape => {}
                    // An embedding table is gathered from first, and dequantized afterwards.
                    Role::Copy | Role::Reshape | Role::Move
                        if is_stored && is_per_tensor && node.parameter_slots.is_empty() =>
                    {
                        pending.extend(node.writes())
                    }
                    Role::Linear(linear) if linear.accumulates && is_stored => {
                        self.set_integer_weight(node, codes, before, after)?
                    }
                    _ => self.set_parameters(node, codes, before, after)?,
                }
            }
        }
        Ok(())
    }

    /// A range may stand in for a Relu or Clip that the file has dropped. A wider one needs that operator back.
    fn keep_folded_clamp(
        &mut self,
        float_value: ValueId,
        codes: ValueId,
        before: &QuantParams,
        after: &QuantParams,
    ) -> Result<()> {
        let graph = self.quantized;
        let bounds = self
            .float
            .producer(float_value)
            .and_then(|node| clamp_bounds(self.float, node));
        let (Some((low, high)), Some(producer), None) =
            (bounds, graph.producer(codes), graph.constant(codes))
        else {
            return Ok(());
        };
        let enforces_bounds = |params: &QuantParams| {
            let ((lowest, highest), margin) = (params.range(), f64::from(params.scales[0]) / 2.0);
            lowest >= low - margin && highest <= high + margin
        };
        let has_clamp = producer
            .operand(0)
            .and_then(|input| graph.producer(input))
            .is_some_and(|node| node.role == Role::Clamp);
        if enforces_bounds(after) || !enforces_bounds(before) || has_clamp {
            return Ok(());
        }
        supported!(
            producer.role == Role::Quantize,
            "its range stands in for a Relu or Clip, which {} cannot apply",
            producer.op
        );
        let names = self.proto(producer)?.inputs.clone();
        let real = self
            .model
            .constant(&names[1])
            .map_or(DType::F32, Tensor::dtype);
        let clipped = self.model.fresh_name(&format!("{}_clipped", names[0]));
        let mut clip = NodeProto::new("Clip", &[&names[0]], &clipped);
        for (slot, bound) in [(1, low), (2, high)]
            .into_iter()
            .filter(|(_, bound)| bound.is_finite())
        {
            clip.set_input(
                slot,
                self.model.add_constant(
                    &format!("{clipped}_bound"),
                    Tensor::collect(real, &[], &[bound])?,
                ),
            );
        }
        self.proto(producer)?.set_input(0, clipped);
        self.model.graph.nodes.push(clip);
        Ok(())
    }

    /// ConvInteger and MatMulInteger take only a zero point. Their sums are cast, and multiplied by the product of the two scales.
    fn set_integer_weight(
        &mut self,
        layer: &Node,
        codes: ValueId,
        before: &QuantParams,
        after: &QuantParams,
    ) -> Result<()> {
        const WEIGHT_ZERO_POINT: usize = 3;
        let graph = self.quantized;
        let sole_reader = |node: &Node, role: Role| match self.readers[node.output()?][..] {
            [only] => Some(&graph.nodes[only]).filter(|reader| reader.role == role),
            _ => None,
        };
        let holds_old_scales = |input: &Option<ValueId>| {
            input
                .and_then(|input| graph.constant(input)?.to_vec::<f32>().ok())
                .is_some_and(|scales| scales == before.scales)
        };
        let find = || {
            let scaling = sole_reader(sole_reader(layer, Role::Cast)?, Role::Mul)?;
            let mut factors = scaling.reads().filter_map(|value| graph.producer(value));
            let product = factors
                .find(|node| node.role == Role::Mul && sole_reader(node, Role::Mul).is_some())?;
            Some((product, product.inputs.iter().position(holds_old_scales)?))
        };
        let (product, slot) = find()
            .filter(|_| layer.inputs[1] == Some(codes))
            .ok_or_else(|| {
                unsupported!(
                    "the scale of {} is applied in a way that cannot be changed",
                    layer.op
                )
            })?;
        supported!(
            (before.code, before.granularity) == (after.code, after.granularity),
            "{} cannot take another type or granularity",
            layer.op
        );
        let (name, old_name) = (graph.name(codes), self.proto(product)?.inputs[slot].clone());
        let old = self
            .model
            .constant(&old_name)
            .ok_or_else(|| invalid!("its scale is not in the file"))?;
        let scales = Tensor::collect(old.dtype(), old.shape(), &after.scales)?;
        self.set_input(product, slot, &format!("{name}_scale"), scales)?;
        if after.zeros == before.zeros {
            return Ok(());
        }
        let zeros = Tensor::collect(after.code, &parameter_shape(after), &after.zeros)?;
        self.set_input(
            layer,
            WEIGHT_ZERO_POINT,
            &format!("{name}_zero_point"),
            zeros,
        )
    }

    /// Fails unless the file holds the weight in the float model's order and scale.
    fn float_weight(&self, old: &FakeQuant, in_file: Tensor) -> Result<Tensor> {
        let unlike = || {
            unsupported!(
                "the file holds this weight packed, transposed or with other factors folded in"
            )
        };
        let (Target::Operand(node, index), Codes::Stored(stored)) =
            (old.uses[0].target, &old.uses[0].codes)
        else {
            return Err(unlike());
        };
        let lifted = &self.lifted.stored_weights[*stored];
        if lifted.shape() != in_file.shape()
            || lifted.to_vec::<f32>()? != in_file.to_vec::<f32>()?
        {
            return Err(unlike());
        }
        constant_operand(self.float, &self.float.nodes[node], index)
            .ok_or_else(unlike)?
            .cast(DType::F32)
    }

    fn set_parameters(
        &mut self,
        node: &Node,
        codes: ValueId,
        before: &QuantParams,
        after: &QuantParams,
    ) -> Result<()> {
        let all_slots = Vec::from_iter(
            node.parameter_slots
                .iter()
                .filter(|slots| slots.codes == codes),
        );
        supported!(
            !all_slots.is_empty(),
            "its codes pass through {}, whose result would change too",
            node.op
        );
        if (before.code, before.granularity) != (after.code, after.granularity) {
            let needed = if after.code.bits() == 8 {
                PER_CHANNEL_OPSET
            } else {
                WIDER_CODES_OPSET
            };
            supported!(
                is_q_or_dq(node),
                "{} cannot take another type or granularity",
                node.op
            );
            supported!(self.model.opset() >= needed, "that takes opset {needed}");
        }
        let shape = parameter_shape(after);
        let name = self.quantized.name(codes);
        for &ParameterSlots { scale, zero, .. } in all_slots {
            let real = node.inputs[scale]
                .and_then(|scale| self.quantized.constant(scale))
                .map_or(DType::F32, Tensor::dtype);
            self.set_input(
                node,
                scale,
                &format!("{name}_scale"),
                Tensor::collect(real, &shape, &after.scales)?,
            )?;
            // Where a zero point is left out, its place is the one after the scale's.
            let zeros = Tensor::collect(after.code, &shape, &after.zeros)?;
            self.set_input(
                node,
                zero.unwrap_or(scale + 1),
                &format!("{name}_zero_point"),
                zeros,
            )?;
        }
        if is_q_or_dq(node) {
            let proto = self.proto(node)?;
            proto.take_attribute("output_dtype");
            proto.take_attribute("block_size");
            if let Granularity::Channel { axis } = after.granularity {
                proto.set_int("axis", axis as i64);
            }
        } else if node.role.is_linear()
            && node
                .operands
                .iter()
                .take(2)
                .any(|operand| *operand == Some(codes))
        {
            self.rescale_bias(node, before, after)?;
        }
        Ok(())
    }

    /// The integer bias of a QLinearConv or QGemm has the product of its operands' scales, so its codes must follow.
    fn rescale_bias(
        &mut self,
        node: &Node,
        before: &QuantParams,
        after: &QuantParams,
    ) -> Result<()> {
        let Some(slot) = node
            .operand(2)
            .and_then(|bias| node.inputs.iter().rposition(|input| *input == Some(bias)))
        else {
            return Ok(());
        };
        let name = self.proto(node)?.inputs[slot].clone();
        let Some(bias) = self
            .model
            .constant(&name)
            .filter(|bias| !bias.dtype().is_float())
        else {
            return Ok(());
        };
        let ratios = before
            .scales
            .iter()
            .zip(&after.scales)
            .map(|(&old, &new)| f64::from(old) / f64::from(new));
        let codes = Vec::from_iter(
            bias.to_vec::<f64>()?
                .into_iter()
                .zip(ratios.cycle())
                .map(|(code, ratio)| (code * ratio).round()),
        );
        ensure!(
            codes.iter().all(|code| code.abs() <= i32::MAX.into()),
            "the bias of {} would not fit in 32 bits",
            node.op
        );
        let rescaled = Tensor::collect(DType::I32, bias.shape(), &codes)?;
        self.set_input(node, slot, &name, rescaled)
    }
}
