//! Fixes dynamic sizes and inputs to the user's values.

use crate::error::Result;
use crate::formats::onnx::OnnxModel;
use crate::formats::onnx::proto::DimFields;
use crate::graph::{Declared, Dim, Graph};
use crate::recipe::Recipe;
use crate::tensor::{DType, Tensor, shape};

fn declared_inputs(graph: &Graph) -> impl Iterator<Item = (&str, &Declared)> {
    graph
        .inputs
        .iter()
        .filter_map(|&input| Some((graph.name(input), graph.values[input].declared.as_ref()?)))
}

fn list_inputs(graph: &Graph) -> String {
    let listed = declared_inputs(graph).map(|(name, declared)| format!("\"{name}\" is {declared}"));
    listed.collect::<Vec<_>>().join(", ")
}

/// `text` is `NAME=SIZE`, where the name is the size's own, or `INPUT:AXIS`.
fn pin_dim(onnx: &mut OnnxModel, text: &str) -> Result<()> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(name, size)| Some((name.trim(), size.trim().parse().ok()?)));
    let Some((name, size @ 1..)) = parsed else {
        return Err(invalid!(
            "the pin \"{text}\" cannot be read. Write it like batch=1, or like image:0=1."
        ));
    };
    let (graph, pinned) = (
        onnx.to_graph()?,
        DimFields {
            size: Some(shape::size(size)? as i64),
            name: String::new(),
        },
    );
    let mut dims = declared_inputs(&graph).flat_map(|(input, declared)| {
        declared
            .shape
            .iter()
            .flatten()
            .enumerate()
            .map(move |(axis, dim)| (input, axis, dim))
    });
    let found = dims.find_map(|(input, axis, dim)| match dim {
        Dim::Dynamic(own)
            if !name.is_empty() && own == name || format!("{input}:{axis}") == name =>
        {
            Some((input, axis, own))
        }
        _ => None,
    });
    let Some((input, axis, symbol)) = found else {
        return Err(invalid!(
            "the pin \"{text}\" names no dynamic size. Input {}.",
            list_inputs(&graph)
        ));
    };
    let proto = &mut *onnx.graph;
    for value in proto
        .inputs
        .iter_mut()
        .chain(&mut proto.outputs)
        .chain(&mut proto.inner_values)
    {
        let is_named = value.name == input;
        for (index, dim) in value.dims_mut().iter_mut().enumerate() {
            // Some exporters call every unknown size "?", though they need not be equal.
            if is_named && index == axis
                || dim.name == *symbol && !matches!(&**symbol, "" | "?" | "None" | "-1")
            {
                **dim = pinned.clone();
            }
        }
    }
    Ok(())
}

/// `text` is `NAME=VALUES`: one for all places, or one for each.
fn pin_input(onnx: &mut OnnxModel, text: &str) -> Result<()> {
    let number = |word: &str| match &*word.trim_matches(['[', ']', ' ']).to_lowercase() {
        "true" => Some(1.0),
        "false" => Some(0.0),
        digits => digits.parse().ok().filter(|value: &f64| !value.is_nan()),
    };
    let parsed = text.rsplit_once('=').and_then(|(name, values)| {
        Some((
            name.trim(),
            values
                .split(',')
                .map(number)
                .collect::<Option<Vec<f64>>>()?,
        ))
    });
    let (name, values) = parsed.ok_or_else(|| {
        invalid!("the pin \"{text}\" cannot be read. Write it like use_cache=false, or like size=480,640.")
    })?;
    let graph = onnx.to_graph()?;
    let (_, declared) = declared_inputs(&graph)
        .find(|(input, _)| *input == name)
        .ok_or_else(|| {
            invalid!(
                "the pin \"{text}\" names no input. Input {}.",
                list_inputs(&graph)
            )
        })?;
    let misfit = |advice: &str| {
        invalid!("the pin \"{text}\" does not fit input \"{name}\", which is {declared}. {advice}.")
    };
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => Some(*size),
        Dim::Dynamic(_) => None,
    };
    let shape: Vec<usize> = match &declared.shape {
        Some(dims) => dims
            .iter()
            .map(size)
            .collect::<Option<_>>()
            .ok_or_else(|| misfit("Pin its dynamic sizes too"))?,
        None => Vec::from_iter((values.len() > 1).then_some(values.len())),
    };
    let Declared { dtype, .. } = *declared;
    let is_held = |&value: &f64| {
        value.fract() == 0.0 && (dtype.range().0..=dtype.range().1).contains(&(value as i64))
    };
    if !dtype.is_float() && !values.iter().all(is_held) {
        return Err(misfit("Give values of that type"));
    }
    let tensor = match values[..] {
        [value] => Tensor::scalar(DType::F64, value)
            .cast(dtype)?
            .broadcast_to(&shape)?,
        _ if values.len() == shape::count(&shape)? => {
            Tensor::collect(dtype, &shape, &values)?.rounded()?
        }
        _ => return Err(misfit("Give one value, or one for each place")),
    };
    onnx.set_constant(name, tensor);
    onnx.graph.inputs.retain(|input| input.name != name);
    Ok(())
}

pub fn pin(onnx: &mut OnnxModel, recipe: &Recipe) -> Result<()> {
    recipe
        .pin_dims
        .iter()
        .try_for_each(|text| pin_dim(onnx, text))?;
    recipe
        .pin_inputs
        .iter()
        .try_for_each(|text| pin_input(onnx, text))
}
