//! The JSON of an exported program, as `.pt2` files and ETRecords hold it.

use crate::error::Result;
use crate::limits::MAX_PROGRAM_BYTES;
use crate::source::File;
use crate::tensor::DType;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::HashMap;

#[derive(Deserialize)]
pub struct Program {
    pub graph_module: Module,
}

#[derive(Deserialize)]
pub struct Module {
    pub graph: GraphJson,
    pub signature: Signature,
}

#[derive(Deserialize)]
pub struct Signature {
    /// Each has one key, such as `parameter` or `user_input`.
    pub input_specs: Vec<HashMap<String, Value>>,
    pub output_specs: Vec<HashMap<String, Value>>,
}

#[derive(Deserialize)]
pub struct GraphJson {
    pub nodes: Vec<NodeJson>,
    pub tensor_values: HashMap<String, TensorMeta>,
}

#[derive(Clone, Deserialize)]
pub struct NodeJson {
    #[serde(default)]
    pub name: Option<String>,
    pub target: String,
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Value>,
    #[serde(default)]
    pub metadata: Metadata,
}

#[derive(Clone, Deserialize)]
pub struct Argument {
    pub name: String,
    /// An object with one key, such as `as_int`.
    pub arg: Value,
}

#[derive(Clone, Default, Deserialize)]
pub struct Metadata {
    pub debug_handle: Option<String>,
    /// The node's ancestry through passes, which identifies it in another graph of the same record.
    pub from_node: Option<String>,
    /// The modules around the node, each as `key,path,class`, joined by `;`.
    nn_module_stack: Option<String>,
}

impl Metadata {
    pub fn module(&self) -> Option<&str> {
        self.nn_module_stack.as_ref()?.rsplit(',').nth(1)
    }
}

#[derive(Clone, Deserialize)]
pub struct TensorMeta {
    pub dtype: i64,
    pub sizes: Vec<Value>,
    #[serde(default)]
    pub strides: Vec<Value>,
    #[serde(default)]
    pub storage_offset: Value,
}

#[derive(Deserialize)]
pub struct Payloads {
    pub config: HashMap<String, Payload>,
}

#[derive(Deserialize)]
pub struct Payload {
    pub path_name: String,
    pub use_pickle: bool,
    pub tensor_meta: Option<TensorMeta>,
}

pub fn data_type(code: i64) -> Result<DType> {
    use DType::*;
    let known = [
        (1, U8),
        (2, I8),
        (3, I16),
        (4, I32),
        (5, I64),
        (6, F16),
        (7, F32),
        (8, F64),
        (12, Bool),
        (13, Bf16),
        (14, U16),
        (28, U16),
    ];
    let found = known.into_iter().find(|&(known, _)| known == code);
    found
        .map(|(_, dtype)| dtype)
        .ok_or_else(|| unsupported!("PyTorch's type number {code} is not supported"))
}

/// What an argument holds, without the key that says its kind.
pub fn content(argument: &Value) -> &Value {
    argument
        .as_object()
        .filter(|object| object.len() == 1)
        .and_then(|object| object.values().next())
        .unwrap_or(argument)
}

/// Every place in an argument that names a tensor or a computed size.
fn name_places<'a>(argument: &'a mut Value, places: &mut Vec<&'a mut String>) {
    match argument {
        Value::Array(items) => items.iter_mut().for_each(|item| name_places(item, places)),
        Value::Object(object) => {
            for (key, value) in object.iter_mut().filter(|(key, _)| *key != "as_graph") {
                match value {
                    Value::String(name) => {
                        places.extend((key == "name" || key == "as_name").then_some(name))
                    }
                    other => name_places(other, places),
                }
            }
        }
        _ => {}
    }
}

pub fn names_in(argument: &Value) -> Vec<String> {
    let (mut copy, mut places) = (argument.clone(), Vec::new());
    name_places(&mut copy, &mut places);
    places.into_iter().map(std::mem::take).collect()
}

pub fn rename_in(argument: &mut Value, names: &HashMap<String, String>) {
    let mut places = Vec::new();
    name_places(argument, &mut places);
    places.into_iter().for_each(|name| {
        names
            .get(name)
            .into_iter()
            .for_each(|new| name.clone_from(new))
    });
}

impl NodeJson {
    /// Like `conv2d` and `default`.
    pub fn op_and_overload(&self) -> (&str, &str) {
        let Some((_, path)) = self.target.split_once("ops.") else {
            return (self.target.rsplit('.').next().unwrap_or_default(), "");
        };
        let mut parts = path.split('.').skip(1);
        (
            parts.next().unwrap_or(path),
            parts.next().unwrap_or_default(),
        )
    }

    pub fn op(&self) -> &str {
        self.op_and_overload().0
    }

    pub fn is_quantizer(&self) -> bool {
        let granularity = self
            .op()
            .strip_prefix("de")
            .unwrap_or(self.op())
            .strip_prefix("quantize_");
        matches!(
            granularity,
            Some("per_tensor" | "per_channel" | "per_channel_group" | "per_token" | "affine")
        )
    }

    pub fn argument(&self, name: &str) -> Option<&Value> {
        self.inputs
            .iter()
            .find(|input| input.name == name)
            .map(|input| &input.arg)
            .filter(|arg| arg.get("as_none").is_none())
    }

    pub fn reads(&self) -> Vec<String> {
        self.inputs
            .iter()
            .flat_map(|input| names_in(&input.arg))
            .collect()
    }

    pub fn writes(&self) -> Vec<String> {
        self.outputs.iter().flat_map(names_in).collect()
    }
}

/// Python writes infinities and NaN bare, which JSON does not allow.
fn quote_non_finite(json: &str) -> String {
    let (mut quoted, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(start) = rest.find(['"', 'I', 'N']) {
        let mut length = 1;
        if let Some(word) = ["Infinity", "NaN"]
            .into_iter()
            .find(|word| rest[start..].starts_with(word))
        {
            let before = rest[..start].strip_suffix('-').unwrap_or(&rest[..start]);
            quoted.extend([before, "\"", &rest[before.len()..start + word.len()], "\""]);
            rest = &rest[start + word.len()..];
            continue;
        } else if rest[start..].starts_with('"') {
            let mut is_escaped = false;
            let mut closes = |byte: u8| {
                !std::mem::replace(&mut is_escaped, false) && {
                    is_escaped = byte == b'\\';
                    byte == b'"'
                }
            };
            length = rest
                .bytes()
                .skip(start + 1)
                .position(&mut closes)
                .map_or(rest.len() - start, |inner| inner + 2);
        }
        quoted.push_str(&rest[..start + length]);
        rest = &rest[start + length..];
    }
    quoted + rest
}

pub fn read_json<T: DeserializeOwned>(file: &File) -> Result<T> {
    let parsed = serde_json::from_str(&quote_non_finite(&file.read_text(MAX_PROGRAM_BYTES)?));
    parsed.map_err(|error| invalid!("its entry {} cannot be read: {error}", file.name()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn bare_infinities_are_quoted_outside_strings() {
        let json = r#"{"a\"NaN\\": [-Infinity, NaN], "Infinity": Infinity}"#;
        assert_eq!(
            super::quote_non_finite(json),
            r#"{"a\"NaN\\": ["-Infinity", "NaN"], "Infinity": "Infinity"}"#
        );
    }
}
