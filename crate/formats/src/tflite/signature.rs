//! A model's entry points, each a subgraph with names for its inputs and outputs.

use super::schema::{Schema, field};
use crate::error::Result;
use crate::flatbuffers::tflite::{SignatureDefRef, TensorMapRef};

const DEFAULT: &str = "serving_default";

#[derive(Default)]
pub struct Signature<'a> {
    /// Only if the model has others.
    pub key: Option<&'a str>,
    pub subgraph: usize,
    /// Each with its tensor's index.
    pub inputs: Vec<(&'a str, usize)>,
    pub outputs: Vec<(&'a str, usize)>,
}

impl<'a> Signature<'a> {
    /// The wanted one, or else `serving_default` or the only one. A model with none is its first subgraph.
    pub fn choose(schema: &Schema<'a>, wanted: Option<&str>) -> Result<Signature<'a>> {
        let text = |text: planus::Result<Option<&'a str>>| {
            let text = field(text)?.unwrap_or_default();
            schema.budget.spend(text.len() as u64).map(|()| text)
        };
        let definitions = field(schema.model.signature_defs())?
            .into_iter()
            .flatten()
            .map(field);
        let definitions: Vec<SignatureDefRef> = definitions.collect::<Result<_>>()?;
        let keys = definitions
            .iter()
            .map(|definition| text(definition.signature_key()))
            .collect::<Result<Vec<_>>>()?;
        let named = keys
            .iter()
            .position(|key| *key == wanted.unwrap_or(DEFAULT));
        let definition = match (named, wanted, &definitions[..]) {
            (Some(index), ..) => definitions[index],
            (_, None, []) => return Ok(Signature::default()),
            (_, None, [only]) => *only,
            (_, Some(wanted), _) => {
                return Err(invalid!(
                    "it has no signature \"{wanted}\". It has {keys:?}."
                ));
            }
            _ => {
                return Err(invalid!(
                    "it has the signatures {keys:?}, and no {DEFAULT}. Choose one, as with --signature."
                ));
            }
        };
        let named_tensor = |map: planus::Result<TensorMapRef<'a>>| {
            let map = field(map)?;
            Ok((text(map.name())?, field(map.tensor_index())? as usize))
        };
        let [inputs, outputs] = [definition.inputs(), definition.outputs()].map(|maps| {
            field(maps)?
                .into_iter()
                .flatten()
                .map(named_tensor)
                .collect::<Result<_>>()
        });
        Ok(Signature {
            key: field(definition.signature_key())?.filter(|_| definitions.len() > 1),
            subgraph: field(definition.subgraph_index())? as usize,
            inputs: inputs?,
            outputs: outputs?,
        })
    }
}
