//! One ONNX node while it is being lowered. It tracks which attributes were read, and refuses the
//! node if any is left, so that nothing is computed on a guess.

use super::proto::{AttributeProto, NodeProto, attribute_kind as kind};
use super::{Context, order, tensor};
use crate::QuantizedSlot;
use crate::error::Result;
use crate::graph::{Body, BodyBuilder, Dynamic, Expr, Graph, Role, Value};
use crate::tensor::{DType, Tensor, shape};
use std::cell::{Cell, RefCell};

pub struct Op<'a> {
    /// A quantized operator changes this to its float operator, with `inputs` and `sources` to match.
    pub kind: &'a str,
    pub domain: &'a str,
    pub opset: i64,
    pub body: &'a BodyBuilder,
    pub inputs: Vec<Option<Expr<'a>>>,
    /// Which of the node's own inputs each of `inputs` is, or was decoded from.
    pub sources: Vec<usize>,
    pub role: Cell<Role>,
    pub rounds_input: Option<Dynamic>,
    pub encoded: RefCell<Vec<QuantizedSlot>>,
    proto: &'a NodeProto,
    /// The node's inputs, and then its subgraphs' captures.
    names: &'a [&'a str],
    given: Vec<Option<&'a Value>>,
    context: Context,
    read: Vec<Cell<bool>>,
}

impl<'a> Op<'a> {
    pub fn new(
        proto: &'a NodeProto,
        names: &'a [&'a str],
        given: Vec<Option<&'a Value>>,
        body: &'a BodyBuilder,
        context: Context,
    ) -> Self {
        let inputs = proto
            .inputs
            .iter()
            .enumerate()
            .map(|(slot, name)| (!name.is_empty()).then(|| body.input(slot)));
        Op {
            kind: &proto.op_type,
            domain: &proto.domain,
            opset: context.opset,
            body,
            inputs: inputs.collect(),
            sources: (0..names.len()).collect(),
            role: Cell::new(Role::Other),
            rounds_input: None,
            encoded: RefCell::default(),
            proto,
            names,
            given,
            context,
            read: vec![Cell::new(false); proto.attributes.len()],
        }
    }

    pub fn finish(&self, results: &[Expr]) -> Result<Body> {
        if let Some((attribute, _)) = self
            .proto
            .attributes
            .iter()
            .zip(&self.read)
            .find(|(_, read)| !read.get())
        {
            return Err(unsupported!(
                "its attribute \"{}\" is not supported",
                attribute.name
            ));
        }
        let wanted = self.wanted_outputs();
        supported!(
            wanted <= results.len(),
            "its output {wanted} is not supported"
        );
        let captures =
            (self.proto.inputs.len()..self.names.len()).map(|slot| Some(self.body.input(slot)));
        Ok(self.body.finish(
            &Vec::from_iter(self.inputs.iter().copied().chain(captures)),
            &results[..wanted],
        ))
    }

    pub fn operands(&self) -> Vec<Option<usize>> {
        self.sources
            .iter()
            .map(|&source| (source < self.names.len()).then_some(source))
            .collect()
    }

    pub fn output_count(&self) -> usize {
        self.proto.outputs.len()
    }

    /// Up to the last one that has a name.
    pub fn wanted_outputs(&self) -> usize {
        self.proto
            .outputs
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1)
    }

    pub fn optional(&self, index: usize) -> Option<Expr<'a>> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<Expr<'a>> {
        self.optional(index)
            .ok_or_else(|| invalid!("its input {} is missing", index + 1))
    }

    /// One of the node's own inputs, whatever `inputs` has become.
    pub fn input_as_given(&self, index: usize) -> Result<Expr<'a>> {
        let is_given = self
            .proto
            .inputs
            .get(index)
            .is_some_and(|name| !name.is_empty());
        is_given
            .then(|| self.body.input(index))
            .ok_or_else(|| invalid!("its input {} is missing", index + 1))
    }

    pub fn all_inputs(&self) -> Result<Vec<Expr<'a>>> {
        (0..self.inputs.len())
            .map(|index| self.input(index))
            .collect()
    }

    /// One of the node's own inputs, if the file stores its value.
    pub fn stored_input(&self, index: usize) -> Option<&'a Tensor> {
        self.given.get(index).copied().flatten()?.constant.as_ref()
    }

    /// Of one of the node's own inputs, if the file states it.
    pub fn known_type(&self, index: usize) -> Option<DType> {
        let value = self.given.get(index).copied().flatten()?;
        value
            .constant
            .as_ref()
            .map(Tensor::dtype)
            .or(value.declared.as_ref().map(|declared| declared.dtype))
    }

    /// Integers that older opsets give as an attribute, and newer ones as an input.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Expr<'a>>> {
        Ok(self
            .ints(name)?
            .map(|values| self.body.integers(&values))
            .or(self.optional(index)))
    }

    pub fn required_list(&self, name: &str, index: usize) -> Result<Expr<'a>> {
        self.list(name, index)?
            .map_or_else(|| self.input(index), Ok)
    }

    fn attribute(&self, name: &str, kind: i32) -> Result<Option<&'a AttributeProto>> {
        let Some(index) = self
            .proto
            .attributes
            .iter()
            .position(|attribute| attribute.name == name)
        else {
            return Ok(None);
        };
        self.read[index].set(true);
        ensure!(
            self.proto.attributes[index].kind == kind,
            "its attribute \"{name}\" has the wrong type"
        );
        Ok(Some(&self.proto.attributes[index]))
    }

    /// For attributes that cannot change the result of inference.
    pub fn ignore(&self, names: &[&str]) {
        let attributes = self.proto.attributes.iter().zip(&self.read);
        attributes
            .filter(|(attribute, _)| names.contains(&&*attribute.name))
            .for_each(|(_, read)| read.set(true));
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self
            .attribute(name, kind::INT)?
            .map(|attribute| attribute.int()))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.optional_int(name)?
            .ok_or_else(|| invalid!("its attribute \"{name}\" is missing"))
    }

    pub fn size(&self, name: &str, default: i64) -> Result<usize> {
        shape::size(self.int(name, default)?)
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// Refuses any value but this one, which is also the default.
    pub fn only(&self, name: &str, value: i64) -> Result<()> {
        let found = self.int(name, value)?;
        supported!(found == value, "{name}={found} is not supported");
        Ok(())
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self
            .attribute(name, kind::FLOAT)?
            .map(|attribute| attribute.float().into()))
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self
            .attribute(name, kind::INTS)?
            .map(|attribute| attribute.ints.clone()))
    }

    /// Empty if absent.
    pub fn sizes(&self, name: &str) -> Result<Vec<usize>> {
        shape::sizes(&self.ints(name)?.unwrap_or_default())
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self
            .attribute(name, kind::FLOATS)?
            .map(|attribute| attribute.floats.clone()))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self
            .attribute(name, kind::TEXT)?
            .map(|attribute| String::from_utf8_lossy(attribute.text()).into()))
    }

    pub fn texts(&self, name: &str) -> Result<Option<Vec<String>>> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into();
        Ok(self
            .attribute(name, kind::TEXTS)?
            .map(|attribute| attribute.texts.iter().map(text).collect()))
    }

    /// The first option is the default.
    pub fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name)? else {
            return Ok(options[0].1);
        };
        let option = options.iter().find(|(spelling, _)| *spelling == text);
        option
            .map(|&(_, value)| value)
            .ok_or_else(|| unsupported!("{name}=\"{text}\" is not supported"))
    }

    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.optional_int(name)?
            .filter(|&code| code != 0)
            .map(tensor::data_type)
            .transpose()
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let proto = self
            .attribute(name, kind::TENSOR)?
            .and_then(|attribute| attribute.tensor.as_ref());
        proto.map(|proto| proto.values()).transpose()
    }

    /// The subgraph, and the values that it captures.
    pub fn subgraph(&self, name: &str) -> Result<(Graph, Vec<Option<Expr<'a>>>)> {
        let proto = self
            .attribute(name, kind::GRAPH)?
            .and_then(|attribute| attribute.graph.as_ref());
        let proto = proto.ok_or_else(|| invalid!("its attribute \"{name}\" is missing"))?;
        let captures = order::captures(proto);
        let slot = |name: &&str| {
            self.names
                .iter()
                .position(|known| known == name)
                .map(|slot| self.body.input(slot))
        };
        Ok((
            self.context.subgraph(proto, &captures)?,
            captures.iter().map(slot).collect(),
        ))
    }
}

pub fn describe_attributes(proto: &NodeProto) -> String {
    let describe = |attribute: &AttributeProto| {
        let value = match attribute.kind {
            kind::FLOAT => attribute.float().to_string(),
            kind::INT => attribute.int().to_string(),
            kind::TEXT => String::from_utf8_lossy(attribute.text()).into(),
            kind::FLOATS => format!("{:?}", attribute.floats),
            kind::INTS => format!("{:?}", attribute.ints),
            _ => "…".into(),
        };
        format!("{}={value}", attribute.name)
    };
    let mut described: Vec<String> = proto.attributes.iter().map(describe).collect();
    tiny_sort::stable::sort(&mut described);
    described.join(", ")
}
