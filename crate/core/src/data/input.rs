//! What a model asks of each input.

use super::array::Array;
use super::options::{DataOptions, ImageLayout};
use crate::error::Result;
use crate::graph::{Channels, Declared, Dim, Graph};
use crate::tensor::{DType, QuantParams, Tensor, shape};

#[derive(Clone)]
pub struct Input {
    /// As the model's signature has it, if there is one.
    pub name: String,
    tensor_name: String,
    pub declared: Declared,
    /// The shape to assume where no file states one: the declared shape, or the user's.
    pub assumed: Option<Vec<Dim>>,
    /// If it takes codes that stand for real numbers.
    pub params: Option<QuantParams>,
    /// What the user says that its raw files hold.
    pub raw_type: Option<DType>,
    /// Where it has its channels, if the user says that the files have them in the other place.
    pub moves_channels: Option<Channels>,
}

pub fn fits(dims: &[Dim], shape: &[usize]) -> bool {
    dims.len() == shape.len()
        && dims
            .iter()
            .zip(shape)
            .all(|(dim, size)| !matches!(dim, Dim::Fixed(fixed) if fixed != size))
}

pub fn list_names(inputs: &[Input]) -> String {
    inputs
        .iter()
        .map(|input| format!("\"{}\"", input.name))
        .collect::<Vec<_>>()
        .join(", ")
}

/// The one input that is not a mask. `what` is the kind of data.
pub fn main_input(inputs: &[Input], what: &str) -> Result<usize> {
    let is_main =
        |index: &usize| inputs.len() == 1 || !inputs[*index].name.to_lowercase().contains("mask");
    match Vec::from_iter((0..inputs.len()).filter(is_main))[..] {
        [main] => Ok(main),
        _ => Err(invalid!(
            "{what} feed a model with one input, and this one has {}. Pin the others, or save all inputs as .npz.",
            list_names(inputs)
        )),
    }
}

/// All inputs, where each mask says that nothing is padding. `sizes` are for the axes that a mask leaves open.
pub fn with_full_masks(
    inputs: &[Input],
    main: usize,
    values: Tensor,
    sizes: &[usize],
) -> Result<Vec<Tensor>> {
    let tensor = |(index, input): (usize, &Input)| {
        if index == main {
            return Ok(values.clone());
        }
        let dims = input
            .assumed
            .as_ref()
            .filter(|dims| dims.len() == sizes.len());
        let dims = dims.ok_or_else(|| {
            invalid!(
                "the mask \"{}\" is {}, and cannot be filled in. Save all inputs as .npz.",
                input.name,
                input.declared
            )
        })?;
        let shape = Vec::from_iter(
            dims.iter()
                .zip(sizes)
                .map(|(dim, &size)| dim.fixed().unwrap_or(size)),
        );
        Tensor::scalar(input.declared.dtype, 1.0).broadcast_to(&shape)
    };
    inputs.iter().enumerate().map(tensor).collect()
}

/// As its convolutions tell, or else its shape.
fn channel_place(known: Option<Channels>, declared: &Declared) -> Option<Channels> {
    let is_channels = |dim: &Dim| matches!(dim, Dim::Fixed(1..=4));
    match declared.shape.as_deref()? {
        [_, _, _, ..] if known.is_some() => known,
        [_, first, _, .., last] if is_channels(first) != is_channels(last) => {
            Some(if is_channels(first) {
                Channels::First
            } else {
                Channels::Last
            })
        }
        _ => None,
    }
}

/// A setting like `NAME=VALUE`, or a value alone for every input: the value, and the inputs that it is for.
fn addressed<'a>(
    inputs: &'a mut [Input],
    what: &str,
    text: &'a str,
) -> Result<(&'a str, Vec<&'a mut Input>)> {
    let (name, value) = text
        .rsplit_once('=')
        .map_or((None, text), |(name, value)| (Some(name.trim()), value));
    let is_meant = |input: &Input| name.is_none_or(|name| input.is_named(name));
    let known = name.is_none() || inputs.iter().any(is_meant);
    ensure!(
        known,
        "the {what} \"{text}\" names no input. The model has {}.",
        list_names(inputs)
    );
    Ok((
        value,
        inputs.iter_mut().filter(|input| is_meant(input)).collect(),
    ))
}

fn state_type(inputs: &mut [Input], text: &str) -> Result<()> {
    use DType::*;
    const TYPES: [DType; 13] = [
        F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool,
    ];
    let (name, meant) = addressed(inputs, "type", text)?;
    let names = TYPES.map(|dtype| dtype.to_string());
    let index = names
        .iter()
        .position(|known| known.eq_ignore_ascii_case(name.trim()));
    let index =
        index.ok_or_else(|| invalid!("the type \"{text}\" is not one of {}", names.join(", ")))?;
    meant
        .into_iter()
        .for_each(|input| input.raw_type = Some(TYPES[index]));
    Ok(())
}

/// In the user's shapes, a size of -1 stays open.
pub fn inputs_of(graph: &Graph, options: &DataOptions) -> Result<Vec<Input>> {
    let stated = options.images.layout.map(|layout| {
        if layout == ImageLayout::Nchw {
            Channels::First
        } else {
            Channels::Last
        }
    });
    let places = stated.map_or(Vec::new(), |_| graph.channel_places());
    let input = |&value: &usize| {
        let declared = graph.values[value].declared.clone().unwrap_or(Declared {
            dtype: DType::F32,
            shape: None,
        });
        Input {
            name: graph.public_name(value).into(),
            tensor_name: graph.name(value).into(),
            raw_type: None,
            moves_channels: places
                .get(value)
                .and_then(|&channels| channel_place(channels, &declared))
                .filter(|&channels| Some(channels) != stated),
            assumed: declared.shape.clone(),
            params: graph.static_params(value, &[], declared.dtype),
            declared,
        }
    };
    let mut inputs: Vec<Input> = graph.inputs.iter().map(input).collect();
    options
        .dtypes
        .iter()
        .try_for_each(|text| state_type(&mut inputs, text))?;
    for text in &options.shapes {
        let (sizes, meant) = addressed(&mut inputs, "shape", text)?;
        let dim = |size: &str| match size.trim().parse::<i64>() {
            Ok(-1) => Ok(Dim::Dynamic(String::new())),
            Ok(size @ 1..) => shape::size(size).map(Dim::Fixed),
            _ => Err(invalid!(
                "the shape \"{text}\" cannot be read. Write it like NAME=1,3,224,224."
            )),
        };
        let dims = sizes
            .trim_matches(['[', ']', '(', ')', ' '])
            .split([',', 'x'])
            .map(dim)
            .collect::<Result<Vec<_>>>()?;
        for input in meant {
            let declared = input.declared.shape.as_ref().unwrap_or(&dims);
            let merged = declared.iter().zip(&dims).map(|pair| match pair {
                (Dim::Fixed(own), Dim::Fixed(given)) if own != given => None,
                (own, Dim::Dynamic(_)) => Some(own.clone()),
                (_, given) => Some(given.clone()),
            });
            input.assumed = merged
                .collect::<Option<_>>()
                .filter(|_| declared.len() == dims.len());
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
    pub fn names(&self) -> [&str; 2] {
        [&self.name, &self.tensor_name]
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.names().contains(&name)
    }

    /// The array with its channels where this input has them, if the user says that they are elsewhere and that fits.
    pub fn laid_out(&self, array: Array) -> Array {
        let (Some(to), Some(dims)) = (self.moves_channels, &self.declared.shape) else {
            return array;
        };
        // It may have an axis of samples too, or no batch axis.
        let Some(leading) = array.shape.len().checked_sub(dims.len() - 1) else {
            return array;
        };
        let moved = to
            .order(dims.len())
            .into_iter()
            .skip(1)
            .map(|axis| axis + leading - 1);
        let order = Vec::from_iter((0..leading).chain(moved));
        let shape = Vec::from_iter(order.iter().map(|&axis| array.shape[axis]));
        if !fits(&dims[1..], &shape[leading..]) {
            return array;
        }
        let (dtype, change) = (
            array.dtype,
            if to == Channels::First {
                "from NHWC"
            } else {
                "from NCHW"
            },
        );
        array.mapped((dtype, shape), change.into(), move |tensor| {
            tensor.transpose(&order)
        })
    }

    /// Floats convert to floats or codes, and integers to integers. Anything else is likely the wrong file, or unnormalized data.
    pub fn accept_type(&self, dtype: DType) -> Result<()> {
        let (name, wanted) = (&self.name, self.declared.dtype);
        ensure!(
            dtype.is_float() == wanted.is_float() || dtype == DType::Bool || self.params.is_some(),
            "it is {dtype}, but input \"{name}\" is {}. Save it as {wanted}, preprocessed as the model expects.",
            self.declared
        );
        Ok(())
    }

    pub fn convert(&self, tensor: Tensor) -> Result<Tensor> {
        let wanted = self.declared.dtype;
        if let Some(params) = self.params.as_ref().filter(|_| tensor.dtype().is_float()) {
            return params.quantize(&tensor);
        }
        if !wanted.is_float() && tensor.dtype() != wanted {
            let (low, high) = wanted.range();
            if let Some(value) = tensor
                .to_vec::<i64>()?
                .into_iter()
                .find(|value| !(low..=high).contains(value))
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
