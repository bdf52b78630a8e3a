//! What a model asks of each input.

use crate::error::Result;
use crate::graph::{Declared, Dim, Graph};
use crate::tensor::{DType, Grid, Tensor, shape};

#[derive(Clone)]
pub struct Input {
    pub name: String,
    pub declared: Declared,
    /// The shape to assume where no file states one: the declared shape, or the user's.
    pub assumed: Option<Vec<Dim>>,
    /// If it takes codes that stand for real numbers.
    pub grid: Option<Grid>,
}

pub fn fits(dims: &[Dim], shape: &[usize]) -> bool {
    dims.len() == shape.len()
        && dims.iter().zip(shape).all(|(dim, size)| !matches!(dim, Dim::Fixed(fixed) if fixed != size))
}

pub fn list_names(inputs: &[Input]) -> String {
    inputs.iter().map(|input| format!("\"{}\"", input.name)).collect::<Vec<_>>().join(", ")
}

/// `shapes` are the user's: `NAME=1,3,224,224`, or sizes alone for every input. A size of -1 stays open.
pub fn inputs_of(graph: &Graph, shapes: &[String]) -> Result<Vec<Input>> {
    let input = |&value: &usize| {
        let declared =
            graph.values[value].declared.clone().unwrap_or(Declared { dtype: DType::F32, shape: None });
        Input {
            name: graph.name(value).into(),
            assumed: declared.shape.clone(),
            grid: graph.static_grid(value, &[], declared.dtype),
            declared,
        }
    };
    let mut inputs: Vec<Input> = graph.inputs.iter().map(input).collect();
    for text in shapes {
        let (name, sizes) =
            text.rsplit_once('=').map_or((None, &**text), |(name, sizes)| (Some(name.trim()), sizes));
        let dim = |size: &str| match size.trim().parse::<i64>() {
            Ok(-1) => Ok(Dim::Dynamic(String::new())),
            Ok(size @ 1..) => shape::size(size).map(Dim::Fixed),
            _ => Err(invalid!("the shape \"{text}\" cannot be read. Write it like NAME=1,3,224,224.")),
        };
        let dims = sizes
            .trim_matches(['[', ']', '(', ')', ' '])
            .split([',', 'x'])
            .map(dim)
            .collect::<Result<Vec<_>>>()?;
        let known = name.is_none_or(|name| inputs.iter().any(|input| input.name == name));
        ensure!(known, "the shape \"{text}\" names no input. The model has {}.", list_names(&inputs));
        for input in inputs.iter_mut().filter(|input| name.is_none_or(|name| name == input.name)) {
            let declared = input.declared.shape.as_ref().unwrap_or(&dims);
            let merged = declared.iter().zip(&dims).map(|pair| match pair {
                (Dim::Fixed(own), Dim::Fixed(given)) if own != given => None,
                (own, Dim::Dynamic(_)) => Some(own.clone()),
                (_, given) => Some(given.clone()),
            });
            input.assumed = merged.collect::<Option<_>>().filter(|_| declared.len() == dims.len());
            ensure!(
                input.assumed.is_some(),
                "the shape \"{text}\" does not fit input \"{}\", which is {}",
                input.name,
                input.declared
            );
        }
    }
    Ok(inputs)
}

impl Input {
    /// Floats convert to floats or codes, and integers to integers. Anything else is likely the wrong file, or unnormalized data.
    pub fn accept_type(&self, dtype: DType) -> Result<()> {
        let (name, wanted) = (&self.name, self.declared.dtype);
        ensure!(
            dtype.is_float() == wanted.is_float() || dtype == DType::Bool || self.grid.is_some(),
            "it is {dtype}, but input \"{name}\" is {}. Save it as {wanted}, preprocessed as the model expects.",
            self.declared
        );
        Ok(())
    }

    pub fn convert(&self, tensor: Tensor) -> Result<Tensor> {
        let wanted = self.declared.dtype;
        if let Some(grid) = self.grid.as_ref().filter(|_| tensor.dtype().is_float()) {
            return grid.quantize(&tensor);
        }
        if !wanted.is_float() && tensor.dtype() != wanted {
            let (low, high) = wanted.range();
            if let Some(value) =
                tensor.to_vec::<i64>()?.into_iter().find(|value| !(low..=high).contains(value))
            {
                return Err(invalid!(
                    "it holds {value}, which input \"{}\" cannot take as {wanted}",
                    self.name
                ));
            }
        }
        tensor.cast(wanted)
    }
}
