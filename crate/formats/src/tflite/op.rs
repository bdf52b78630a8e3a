//! One operator, as its lowering sees it: in real numbers.

use super::Arithmetic;
use super::options::Options;
use super::schema::{Operator, TensorInfo};
use crate::error::Result;
use crate::flatbuffers::tflite::ActivationFunction;
use crate::graph::{Body, BodyBuilder, Dynamic, Expr, Primitive, Role};
use crate::tensor::{DType, Granularity, QuantParams, Tensor};
use indexmap::IndexMap;
use std::cell::{Cell, RefCell};
use std::fmt::Display;

/// Its scales and zero points.
pub fn param_tensors(params: &QuantParams) -> Result<[Tensor; 2]> {
    supported!(
        !matches!(params.granularity, Granularity::Block { .. }),
        "only weights may be quantized in blocks"
    );
    ensure!(
        !params.scales.contains(&0.0),
        "an activation has a scale of zero"
    );
    let shape = [params.scales.len()];
    Ok([
        Tensor::collect(DType::F32, &shape, &params.scales)?,
        Tensor::collect(params.code, &shape, &params.zeros)?,
    ])
}

pub struct Operand<'a> {
    /// As the graph holds it.
    held: Expr<'a>,
    pub real: Expr<'a>,
    pub info: &'a TensorInfo,
    /// For a constant: as the file holds it.
    pub stored: Option<&'a Tensor>,
}

impl<'a> Operand<'a> {
    pub fn new(
        held: Expr<'a>,
        info: &'a TensorInfo,
        stored: Option<&'a Tensor>,
        is_rounded: bool,
        body: &'a BodyBuilder,
    ) -> Result<Operand<'a>> {
        let real = match info
            .params
            .as_ref()
            .filter(|_| is_rounded && stored.is_none())
        {
            Some(params) => held.apply(
                Primitive::Dequantize {
                    layout: info.layout(),
                    real: None,
                },
                &param_tensors(params)?.map(|constant| body.constant(constant)),
            ),
            None => held,
        };
        Ok(Operand {
            held,
            real,
            info,
            stored,
        })
    }
}

pub struct Op<'a> {
    pub name: &'a str,
    pub operator: &'a Operator<'a>,
    pub body: &'a BodyBuilder,
    pub inputs: Vec<Option<Operand<'a>>>,
    pub outputs: Vec<&'a TensorInfo>,
    pub arithmetic: Option<Arithmetic>,
    kind: Cell<Option<&'static str>>,
    pub role: Cell<Role>,
    /// The bounds of a fused one.
    pub activation: Cell<Option<(f64, f64)>>,
    pub rounds_input: Cell<Option<Dynamic>>,
    attributes: RefCell<IndexMap<&'static str, String>>,
}

impl<'a> Op<'a> {
    pub fn new(
        operator: &'a Operator<'a>,
        body: &'a BodyBuilder,
        inputs: Vec<Option<Operand<'a>>>,
        outputs: Vec<&'a TensorInfo>,
        arithmetic: Option<Arithmetic>,
    ) -> Op<'a> {
        let (kind, role, activation, attributes) = (
            Cell::new(None),
            Cell::new(Role::Other),
            Cell::new(None),
            RefCell::default(),
        );
        Op {
            name: operator.name,
            operator,
            body,
            inputs,
            outputs,
            arithmetic,
            kind,
            role,
            activation,
            rounds_input: Cell::default(),
            attributes,
        }
    }

    /// Says which ONNX operator it is, so that it can be paired with that.
    pub fn is(&self, kind: &'static str, role: Role) {
        self.kind.set(Some(kind));
        self.role.set(role);
    }

    pub fn kind(&self) -> &'a str {
        self.kind.get().unwrap_or(self.name)
    }

    pub fn attributes(&self) -> String {
        Vec::from_iter(
            self.attributes
                .borrow()
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        )
        .join(", ")
    }

    pub fn options<T: Options>(&self) -> Result<T> {
        self.operator.options()
    }

    /// Shows a setting to the user, among the node's attributes.
    pub fn note<T: Display>(&self, name: &'static str, value: T) -> T {
        self.attributes.borrow_mut().insert(name, value.to_string());
        value
    }

    pub fn fuse_activation(&self, function: ActivationFunction) -> Result<()> {
        let (name, bounds) = match function {
            ActivationFunction::None => return Ok(()),
            ActivationFunction::Relu => ("RELU", (0.0, f64::INFINITY)),
            ActivationFunction::ReluN1To1 => ("RELU_N1_TO_1", (-1.0, 1.0)),
            ActivationFunction::Relu6 => ("RELU6", (0.0, 6.0)),
            ActivationFunction::Tanh | ActivationFunction::SignBit => {
                return Err(unsupported!(
                    "its fused activation, {function:?}, is not supported"
                ));
            }
        };
        self.note("activation", name);
        self.activation.set(Some(bounds));
        Ok(())
    }

    pub fn operand(&self, index: usize) -> Result<&Operand<'a>> {
        self.inputs
            .get(index)
            .and_then(Option::as_ref)
            .ok_or_else(|| invalid!("its input {index} is missing"))
    }

    pub fn input(&self, index: usize) -> Result<Expr<'a>> {
        self.operand(index).map(|operand| operand.real)
    }

    pub fn optional(&self, index: usize) -> Option<Expr<'a>> {
        self.input(index).ok()
    }

    pub fn all_inputs(&self) -> Result<Vec<Expr<'a>>> {
        (0..self.inputs.len().max(1))
            .map(|index| self.input(index))
            .collect()
    }

    /// As a vector of int64.
    pub fn list(&self, index: usize) -> Result<Expr<'a>> {
        Ok(self.input(index)?.cast(DType::I64).reshape_to(&[-1]))
    }

    pub fn constant(&self, index: usize) -> Result<Vec<i64>> {
        self.operand(index)?
            .stored
            .ok_or_else(|| unsupported!("its input {index} must be constant"))?
            .to_vec()
    }

    /// An input with no scale applied.
    pub fn codes(&self, index: usize) -> Result<Expr<'a>> {
        let operand = self.operand(index)?;
        Ok(operand
            .stored
            .map_or(operand.held, |stored| self.body.constant(stored.clone())))
    }

    /// Whether it computes new codes, and does not just pick among those of its inputs.
    pub fn rounds(&self) -> bool {
        let Some(params) = &self.outputs[0].params else {
            return false;
        };
        let role = self.role.get();
        let picks = role.only_moves()
            || role == Role::Pad
            || matches!(
                self.kind(),
                "MaxPool" | "Max" | "Min" | "ReduceMax" | "ReduceMin" | "Where"
            );
        let all_params = || {
            self.inputs
                .iter()
                .flatten()
                .filter_map(|operand| operand.info.params.as_ref())
        };
        let is_kept = (picks || self.name == "RESIZE_NEAREST_NEIGHBOR")
            && all_params().all(|output| output == params);
        !is_kept && all_params().next().is_some()
    }

    fn store(&self, real: Expr<'a>, info: &TensorInfo) -> Result<Expr<'a>> {
        let role = self.role.get();
        Ok(match (&info.params, self.arithmetic) {
            (Some(params), Some(_)) => real.apply(
                Primitive::Quantize {
                    layout: info.layout(),
                    code: None,
                },
                &param_tensors(params)?.map(|constant| self.body.constant(constant)),
            ),
            // Old converters let a range that starts at zero stand in for an activation.
            (Some(params), None)
                if params.range().0 == 0.0
                    && self.activation.get().is_none()
                    && (role.is_linear() || role == Role::Add) =>
            {
                real.clamp(0.0, params.range().1)
            }
            (None, _)
                if !role.only_moves()
                    && (role != Role::Dequantize || self.operand(0)?.info.params.is_none()) =>
            {
                real.cast(info.dtype)
            }
            _ => real,
        })
    }

    /// `exact` are the codes from an integer kernel, which take the place of the results.
    pub fn finish(&self, results: Vec<Expr<'a>>, exact: Option<Expr<'a>>) -> Result<Body> {
        ensure!(
            results.len() == self.outputs.len(),
            "it has {} outputs, and not {}",
            self.outputs.len(),
            results.len()
        );
        let stored = |(real, info): (Expr<'a>, &&TensorInfo)| {
            self.store(
                self.activation
                    .get()
                    .map_or(real, |(low, high)| real.clamp(low, high)),
                info,
            )
        };
        let results = match exact {
            Some(codes) if results.len() == 1 => vec![codes],
            _ => results
                .into_iter()
                .zip(&self.outputs)
                .map(stored)
                .collect::<Result<_>>()?,
        };
        let operands = Vec::from_iter(
            self.inputs
                .iter()
                .map(|operand| Some(operand.as_ref()?.real)),
        );
        Ok(self.body.finish(&operands, &results).pruned())
    }
}
