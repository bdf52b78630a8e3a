//! A model's entry points, each a subgraph with names for its inputs and outputs.

use crate::error::Result;
use crate::flat::Table;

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
    pub fn choose(definitions: &[Table<'a>], wanted: Option<&str>) -> Result<Signature<'a>> {
        let keys = Vec::from_iter(definitions.iter().map(|own| own.text(2).unwrap_or_default()));
        let named = keys.iter().position(|key| *key == wanted.unwrap_or(DEFAULT));
        let definition = match (named, wanted, definitions) {
            (Some(index), ..) => definitions[index],
            (_, None, []) => return Ok(Signature::default()),
            (_, None, [only]) => *only,
            (_, Some(wanted), _) => {
                return Err(invalid!("it has no signature \"{wanted}\". It has {keys:?}."));
            }
            _ => {
                return Err(invalid!(
                    "it has the signatures {keys:?}, and no {DEFAULT}. Choose one, as with --signature."
                ));
            }
        };
        let index = |table: Table, field: usize| table.int(field).unwrap_or(0) as u32 as usize;
        let names =
            |field| definition.tables(field).filter_map(|map| Some((map.text(0)?, index(map, 1)))).collect();
        let key = definition.text(2).filter(|_| definitions.len() > 1);
        Ok(Signature { key, subgraph: index(definition, 4), inputs: names(0), outputs: names(1) })
    }
}
