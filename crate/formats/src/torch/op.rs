//! One ATen node while it is being lowered. A node with an argument that was not read is refused.

use super::schema::{NodeJson, TensorMeta, content, data_type, names_in};
use crate::QuantizedSlot;
use crate::error::Result;
use crate::graph::{Body, BodyBuilder, Dynamic, Expr, Role};
use crate::tensor::{DType, shape};
use serde_json::Value;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

/// These say where and how a result is stored. Its type is read from the graph.
const NO_EFFECT: &[&str] = &[
    "dtype",
    "out_dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "copy",
    "dim_order",
    "implicit",
    "cudnn_enable",
    "cudnn_enabled",
    "momentum",
    "half_to_float",
    "sparse_grad",
];

pub struct Op<'a> {
    pub body: &'a BodyBuilder,
    /// For a quantizer whose scales are computed: which values share one.
    pub rounds_input: Cell<Option<Dynamic>>,
    node: &'a NodeJson,
    /// The name of each of the node's inputs. A number that became a constant is `:` and its argument.
    names: &'a [String],
    tensors: &'a HashMap<String, TensorMeta>,
    read: RefCell<HashSet<String>>,
    role: Cell<Role>,
    kind: Cell<&'a str>,
    operands: RefCell<Option<Vec<Option<usize>>>>,
    pub encoded: RefCell<Option<QuantizedSlot>>,
}

pub fn number(value: &Value) -> Option<f64> {
    match content(value) {
        Value::Bool(flag) => Some(f64::from(*flag)),
        Value::String(text) if matches!(&**text, "Infinity" | "-Infinity" | "NaN") => {
            text.parse().ok()
        }
        other => other.as_f64(),
    }
}

impl<'a> Op<'a> {
    pub fn new(
        node: &'a NodeJson,
        names: &'a [String],
        tensors: &'a HashMap<String, TensorMeta>,
        body: &'a BodyBuilder,
    ) -> Self {
        let (role, kind) = (Cell::new(Role::Other), Cell::new(node.op()));
        Op {
            rounds_input: Cell::default(),
            body,
            node,
            names,
            tensors,
            read: RefCell::default(),
            role,
            kind,
            operands: RefCell::default(),
            encoded: RefCell::default(),
        }
    }

    /// Without the marks of in-place, copying and Python's operator forms.
    pub fn name(&self) -> &'a str {
        let op = self.node.op();
        let op = op.strip_prefix("__i").unwrap_or(op).trim_matches('_');
        op.strip_suffix("_copy").unwrap_or(op)
    }

    pub fn overload(&self) -> &str {
        self.node.op_and_overload().1
    }

    pub fn output_count(&self) -> usize {
        self.node.writes().len()
    }

    /// Says what the node is to pairing: a role, and the ONNX operator that does the same.
    pub fn is(&self, role: Role, kind: &'a str) {
        self.role.set(role);
        self.kind.set(kind);
    }

    /// The arguments that the role's operands are, if not all tensors in their order.
    pub fn has_operands(&self, arguments: &[&str]) {
        self.operands.replace(Some(
            arguments
                .iter()
                .map(|name| self.optional(name).map(|expr| expr.slot))
                .collect(),
        ));
    }

    fn operand_slots(&self) -> Vec<Option<usize>> {
        self.operands
            .borrow()
            .clone()
            .unwrap_or_else(|| (0..self.names.len()).map(Some).collect())
    }

    pub fn described(&self) -> (Role, String, Vec<Option<usize>>, Option<QuantizedSlot>) {
        (
            self.role.get(),
            self.kind.get().into(),
            self.operand_slots(),
            self.encoded.take(),
        )
    }

    pub fn finish(&self, results: &[Expr<'a>], wanted: usize) -> Result<Body> {
        let is_unread = |name: &&String| {
            !self.read.borrow().contains(*name)
                && !NO_EFFECT.contains(&&***name)
                && self.node.argument(name).is_some()
        };
        if let Some(name) = self
            .node
            .inputs
            .iter()
            .map(|input| &input.name)
            .find(is_unread)
        {
            return Err(unsupported!("its argument \"{name}\" is not supported"));
        }
        supported!(
            wanted <= results.len(),
            "its output {wanted} is not supported"
        );
        let operands: Vec<_> = self
            .operand_slots()
            .into_iter()
            .map(|slot| slot.map(|slot| self.body.input(slot)))
            .collect();
        Ok(self.body.finish(&operands, &results[..wanted]))
    }

    pub fn ignore(&self, names: &[&str]) {
        self.read
            .borrow_mut()
            .extend(names.iter().map(|&name| name.into()));
    }

    pub fn argument(&self, name: &str) -> Option<&'a Value> {
        self.ignore(&[name]);
        self.node.argument(name)
    }

    fn named(&self, name: &str) -> Option<Expr<'a>> {
        self.names
            .iter()
            .position(|known| known == name)
            .map(|slot| self.body.input(slot))
    }

    /// The name of the first argument, which is `self`, `input` or another.
    pub fn first_name(&self) -> &'a str {
        self.node.inputs.first().map_or("", |input| &input.name)
    }

    pub fn optional(&self, name: &str) -> Option<Expr<'a>> {
        names_in(self.argument(name)?)
            .first()
            .and_then(|tensor| self.named(tensor))
            .or_else(|| self.named(&format!(":{name}")))
    }

    pub fn tensor(&self, name: &str) -> Result<Expr<'a>> {
        self.optional(name)
            .ok_or_else(|| invalid!("its tensor \"{name}\" is missing"))
    }

    pub fn first(&self) -> Result<Expr<'a>> {
        self.tensor(self.first_name())
    }

    /// A tensor or a number, in this type.
    pub fn term(&self, name: &str, dtype: DType) -> Result<Option<Expr<'a>>> {
        Ok(self
            .optional(name)
            .map(|tensor| tensor.cast(dtype))
            .or(self.float(name).map(|value| self.body.scalar(dtype, value))))
    }

    pub fn required_term(&self, name: &str, dtype: DType) -> Result<Expr<'a>> {
        self.term(name, dtype)?
            .ok_or_else(|| invalid!("its argument \"{name}\" is missing"))
    }

    /// `None` stands for an entry that is absent.
    pub fn tensors(&self, name: &str) -> Vec<Option<Expr<'a>>> {
        let items = self
            .argument(name)
            .and_then(|list| content(list).as_array());
        items
            .into_iter()
            .flatten()
            .map(|item| self.named(names_in(item).first()?))
            .collect()
    }

    pub fn float(&self, name: &str) -> Option<f64> {
        number(content(self.argument(name)?))
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.float(name).map_or(default, |value| value != 0.0)
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.argument(name)?.get("as_string")?.as_str()
    }

    fn items(&self, name: &str) -> Option<&'a [Value]> {
        let value = self.argument(name).map(content)?;
        Some(
            value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice),
        )
    }

    /// A list, or a single integer as one.
    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        let int = |item: &Value| {
            content(item)
                .as_i64()
                .ok_or_else(|| unsupported!("its argument \"{name}\" is not a fixed integer"))
        };
        self.items(name)
            .map(|items| items.iter().map(int).collect())
            .transpose()
    }

    pub fn floats(&self, name: &str) -> Option<Vec<f64>> {
        self.items(name)?.iter().map(number).collect()
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self
            .ints(name)?
            .and_then(|values| values.first().copied())
            .unwrap_or(default))
    }

    /// One for each of `rank` axes, where one may stand for all. Empty if there are none.
    pub fn sizes(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        let sizes = shape::sizes(&self.ints(name)?.unwrap_or_default())?;
        Ok(if let [size] = sizes[..] {
            vec![size; rank]
        } else {
            sizes
        })
    }

    /// Integers as a vector. Some may be computed from the inputs' sizes.
    pub fn vector(&self, name: &str) -> Result<Option<Expr<'a>>> {
        if let Ok(fixed) = self.ints(name) {
            return Ok(fixed.map(|values| self.body.integers(&values)));
        }
        let entry = |item: &Value| {
            let computed = names_in(item)
                .first()
                .and_then(|name| self.named(name))
                .map(|size| size.reshape_to(&[1]));
            computed.or(content(item)
                .as_i64()
                .map(|size| self.body.integers(&[size])))
        };
        let entries = self
            .items(name)
            .and_then(|items| items.iter().map(entry).collect::<Option<Vec<_>>>());
        let entries =
            entries.ok_or_else(|| invalid!("its argument \"{name}\" is not a list of sizes"))?;
        Ok(entries
            .split_first()
            .map(|(first, others)| first.join(0, others)))
    }

    pub fn required_vector(&self, name: &str) -> Result<Expr<'a>> {
        self.vector(name)?
            .ok_or_else(|| invalid!("its argument \"{name}\" is missing"))
    }

    fn meta(&self, name: &str) -> Option<&'a TensorMeta> {
        self.tensors
            .get(names_in(self.node.argument(name)?).first()?)
    }

    pub fn type_of(&self, name: &str) -> Option<DType> {
        data_type(self.meta(name)?.dtype).ok()
    }

    /// `None` for a size that is dynamic.
    pub fn shape_of(&self, name: &str) -> Result<Vec<Option<i64>>> {
        let meta = self
            .meta(name)
            .ok_or_else(|| invalid!("its tensor \"{name}\" is missing"))?;
        Ok(meta
            .sizes
            .iter()
            .map(|size| content(size).as_i64())
            .collect())
    }

    /// That of the first argument.
    pub fn rank(&self) -> Result<usize> {
        Ok(self.shape_of(self.first_name())?.len())
    }

    /// An axis of the first argument, from 0.
    pub fn axis(&self, name: &str, default: i64) -> Result<usize> {
        shape::axis(self.int(name, default)?, self.rank()?.max(1))
    }

    pub fn result_rank(&self) -> usize {
        self.node
            .writes()
            .first()
            .and_then(|name| self.tensors.get(name))
            .map_or(0, |meta| meta.sizes.len())
    }

    /// That of the first result. Computed sizes have none on record.
    pub fn result_type(&self) -> Result<DType> {
        self.node
            .writes()
            .first()
            .and_then(|name| self.tensors.get(name))
            .map_or(Ok(DType::I64), |meta| data_type(meta.dtype))
    }
}
