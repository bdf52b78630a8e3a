//! An ONNX model's bytes.

use super::TakenBranch;
use super::model::OnnxModel;
use super::proto::{
    EntryFields, GRAPH_INITIALIZER, MODEL_GRAPH, TENSOR_RAW, TensorFields, TensorProto,
};
use super::tensor::type_code;
use crate::error::Result;
use crate::tensor::{Tensor, allocate};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

/// Protobuf's readers stop at 2 GiB.
const MAX_MODEL_BYTES: u64 = (1 << 31) - 1;
/// Runtimes read shapes and axes only from the model itself.
const MIN_EXTERNAL_BYTES: u64 = 1024;

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Encoded {
    #[serde(with = "serde_bytes")]
    pub model: Vec<u8>,
    /// The weights, if they are too large to be in the model.
    #[serde(with = "serde_bytes")]
    pub external: Option<Vec<u8>>,
    /// The branches that were hoisted, and are to be again when it is read back.
    pub hoisted: Vec<TakenBranch>,
}

impl Encoded {
    pub fn size(&self) -> u64 {
        (self.model.len() + self.external.as_ref().map_or(0, Vec::len)) as u64
    }
}

impl TensorProto {
    /// Gives it this tensor's type and shape, and no values.
    fn describe(&mut self, name: String, tensor: &Tensor) {
        let dims = tensor.shape().iter().map(|&size| size as i64).collect();
        **self = TensorFields {
            name,
            dims,
            data_type: type_code(tensor.dtype()),
            ..Default::default()
        };
    }

    pub fn fill(&mut self, tensor: &Tensor) -> Result<()> {
        self.describe(self.name.clone(), tensor);
        tensor.pack(self.raw.insert(allocate(size_of_values(tensor) as usize)?))
    }
}

fn size_of_values(tensor: &Tensor) -> u64 {
    tensor.dtype().stored_bytes(tensor.count())
}

fn field_head(tag: u32, length: u64) -> Vec<u8> {
    let mut head = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut head);
    encode_varint(length, &mut head);
    head
}

/// Bytes, each run followed by the values of a tensor, which are not packed until they are written.
#[derive(Default)]
struct Pieces<'a>(Vec<(Vec<u8>, Option<&'a Tensor>)>);

impl Pieces<'_> {
    fn size(&self) -> u64 {
        self.0
            .iter()
            .map(|(bytes, tensor)| bytes.len() as u64 + tensor.map_or(0, size_of_values))
            .sum()
    }

    fn joined(&self) -> Result<Vec<u8>> {
        let mut joined = allocate(usize::try_from(self.size()).unwrap_or(usize::MAX))?;
        for (bytes, tensor) in &self.0 {
            joined.extend(bytes);
            tensor
                .iter()
                .try_for_each(|tensor| tensor.pack(&mut joined))?;
        }
        Ok(joined)
    }
}

impl OnnxModel {
    /// Weights that do not fit are referred to at `external_location`.
    pub fn encode(&self, external_location: &str) -> Result<Encoded> {
        match self.sunk()? {
            Some((model, hoisted)) => Ok(Encoded {
                hoisted,
                ..model.encode_within(MAX_MODEL_BYTES, external_location)?
            }),
            None => self.encode_within(MAX_MODEL_BYTES, external_location),
        }
    }

    fn encode_within(&self, limit: u64, external_location: &str) -> Result<Encoded> {
        let [model, _] = self.lay_out(None);
        if model.size() <= limit {
            return Ok(Encoded {
                model: model.joined()?,
                external: None,
                hoisted: Vec::new(),
            });
        }
        let [model, external] = self.lay_out(Some(external_location));
        Ok(Encoded {
            model: model.joined()?,
            external: Some(external.joined()?),
            hoisted: Vec::new(),
        })
    }

    fn lay_out(&self, location: Option<&str>) -> [Pieces<'_>; 2] {
        let (mut model, mut external) = (
            Pieces(vec![(self.graph.encode_to_vec(), None)]),
            Pieces::default(),
        );
        let mut offset = 0;
        for (name, (tensor, record)) in &self.initializers {
            let (mut proto, size) = (record.clone(), size_of_values(tensor));
            proto.describe(name.clone(), tensor);
            let (bytes, values) = match location.filter(|_| size >= MIN_EXTERNAL_BYTES) {
                Some(location) => {
                    let entries = [
                        ("location", location.into()),
                        ("offset", format!("{offset}")),
                        ("length", format!("{size}")),
                    ];
                    proto.external = entries
                        .map(|(key, value)| {
                            EntryFields {
                                key: key.into(),
                                value,
                            }
                            .into()
                        })
                        .into();
                    proto.is_external = true;
                    // Runtimes map the file into memory, where values must be aligned.
                    let padding = size.next_multiple_of(64) - size;
                    external.0.extend([
                        (Vec::new(), Some(tensor)),
                        (vec![0; padding as usize], None),
                    ]);
                    offset += size + padding;
                    (proto.encode_to_vec(), None)
                }
                None => (
                    [proto.encode_to_vec(), field_head(TENSOR_RAW, size)].concat(),
                    Some(tensor),
                ),
            };
            let length = bytes.len() as u64 + values.map_or(0, size_of_values);
            model.0.push((
                [field_head(GRAPH_INITIALIZER, length), bytes].concat(),
                values,
            ));
        }
        let head = [
            self.model.encode_to_vec(),
            field_head(MODEL_GRAPH, model.size()),
        ]
        .concat();
        model.0.insert(0, (head, None));
        [model, external]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::File;

    #[test]
    fn weights_past_the_limit_go_in_a_second_file() {
        let source = File::from_bytes(
            "",
            include_bytes!("../../../../www/demo/digits.onnx").to_vec(),
        );
        let onnx = OnnxModel::read(&source, &|_| Err(invalid!("none"))).unwrap();
        assert!(onnx.encode("w").unwrap().external.is_none());

        let Encoded {
            model, external, ..
        } = onnx.encode_within(source.size() - 1000, "w").unwrap();
        assert!((model.len() as u64) < source.size() - 1000);
        let external = File::from_bytes("w", external.unwrap());
        let again =
            OnnxModel::read(&File::from_bytes("", model), &|_| Ok(external.clone())).unwrap();
        assert_eq!(
            (again.initializers, again.graph),
            (onnx.initializers, onnx.graph)
        );
    }
}
