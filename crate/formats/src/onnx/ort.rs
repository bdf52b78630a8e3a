//! onnxruntime's `.ort` files, which hold an ONNX model as a FlatBuffer.

use super::outline::{Outline, StoredTensor};
use super::proto::{
    AttributeFields, AttributeProto, DimFields, DimProto, GraphProto, ModelProto, NodeFields,
    NodeProto, OpsetFields, ShapeFields, TensorFields, TensorProto, TensorTypeFields, TypeFields,
    ValueFields, ValueProto, attribute_kind as kind,
};
use crate::error::{Error, Result};
use crate::flatbuffers::ReadBudget;
use crate::flatbuffers::ort::{
    AttributeRef, DimensionRef, GraphRef, NodeRef, SessionRef, TensorRef, TypeKindRef, ValueRef,
};
use crate::limits::MAX_NESTING;
use crate::source::File;
use planus::{ReadAsRoot, Vector, VectorRead};
use std::collections::HashMap;

/// A FlatBuffer's offsets reach no further.
const MAX_BYTES: u64 = 1 << 31;

pub fn is_one(file: &File) -> bool {
    file.part(4, 4).is_ok_and(|mark| mark.starts_with(b"ORTM"))
}

fn damaged() -> Error {
    invalid!("it is in onnxruntime's format, but cut short or damaged")
}

fn field<T>(read: planus::Result<T>) -> Result<T> {
    read.map_err(|_| damaged())
}

type Tables<'a, T> = planus::Result<Option<Vector<'a, planus::Result<T>>>>;

struct Reader(ReadBudget);

impl Reader {
    fn text(&self, text: planus::Result<Option<&str>>) -> Result<String> {
        Ok(self.0.text(field(text)?)?.unwrap_or_default())
    }

    fn each<'a, T, U>(
        &self,
        tables: Tables<'a, T>,
        mut read: impl FnMut(T) -> Result<U>,
    ) -> Result<Vec<U>>
    where
        planus::Result<T>: VectorRead<'a>,
    {
        self.0
            .items(field(tables)?)?
            .into_iter()
            .map(|table| read(field(table)?))
            .collect()
    }

    fn names<'a>(&self, names: Tables<'a, &'a str>) -> Result<Vec<String>> {
        self.each(names, |name| self.text(Ok(Some(name))))
    }

    fn bytes(&self, bytes: planus::Result<Option<&[u8]>>) -> Result<Vec<u8>> {
        let bytes = field(bytes)?.unwrap_or_default();
        self.0.spend(bytes.len() as u64).map(|_| bytes.into())
    }

    fn tensor(&self, tensor: TensorRef) -> Result<TensorProto> {
        let fields = TensorFields {
            name: self.text(tensor.name())?,
            dims: self.0.items(field(tensor.dims())?)?,
            data_type: field(tensor.data_type())?,
            raw: Some(self.bytes(tensor.raw())?),
            ..Default::default()
        };
        Ok(fields.into())
    }

    fn dimension(&self, dimension: DimensionRef) -> Result<DimProto> {
        let Some(extent) = field(dimension.extent())? else {
            return Ok(DimProto::default());
        };
        let size = (field(extent.kind())? == 1).then_some(field(extent.size())?);
        Ok(DimFields {
            size,
            name: self.text(extent.name())?,
        }
        .into())
    }

    fn value(&self, value: ValueRef) -> Result<ValueProto> {
        let kind = match field(value.info())?
            .map(|info| field(info.kind()))
            .transpose()?
            .flatten()
        {
            Some(TypeKindRef::TensorType(tensor)) => {
                let dims = field(tensor.shape())?
                    .map(|shape| self.each(shape.dims(), |dim| self.dimension(dim)))
                    .transpose()?;
                let tensor = TensorTypeFields {
                    data_type: field(tensor.data_type())?,
                    shape: dims.map(|dims| ShapeFields { dims }.into()),
                };
                Some(
                    TypeFields {
                        tensor: Some(tensor.into()),
                    }
                    .into(),
                )
            }
            other => other.map(|_| TypeFields::default().into()),
        };
        Ok(ValueFields {
            name: self.text(value.name())?,
            kind,
        }
        .into())
    }

    fn attribute(&self, attribute: AttributeRef, depth: usize) -> Result<AttributeProto> {
        let own = field(attribute.kind())?;
        let fields = AttributeFields {
            name: self.text(attribute.name())?,
            kind: own,
            float: (own == kind::FLOAT).then_some(field(attribute.real())?),
            int: (own == kind::INT).then_some(field(attribute.integer())?),
            text: (own == kind::TEXT).then_some(self.bytes(attribute.text())?),
            tensor: field(attribute.tensor())?
                .map(|tensor| self.tensor(tensor))
                .transpose()?,
            graph: field(attribute.graph())?
                .map(|graph| self.graph(graph, depth + 1))
                .transpose()?,
            floats: self.0.items(field(attribute.reals())?)?,
            ints: self.0.items(field(attribute.integers())?)?,
            texts: self
                .names(attribute.texts())?
                .into_iter()
                .map(String::into_bytes)
                .collect(),
            reference: String::new(),
        };
        Ok(fields.into())
    }

    fn node(&self, node: NodeRef, depth: usize) -> Result<NodeProto> {
        let fields = NodeFields {
            name: self.text(node.name())?,
            op_type: self.text(node.op_type())?,
            domain: self.text(node.domain())?,
            inputs: self.names(node.inputs())?,
            outputs: self.names(node.outputs())?,
            attributes: self.each(node.attributes(), |attribute| {
                self.attribute(attribute, depth)
            })?,
            overload: String::new(),
        };
        Ok(fields.into())
    }

    fn graph(&self, table: GraphRef, depth: usize) -> Result<GraphProto> {
        if depth > MAX_NESTING {
            return Err(error!(
                TooLarge,
                "its subgraphs nest past the limit of {MAX_NESTING}"
            ));
        }
        let values = self.each(table.values(), |value| self.value(value))?;
        let by_name: HashMap<&str, &ValueProto> =
            values.iter().map(|value| (&*value.name, value)).collect();
        let typed = |name: &str| {
            let value = by_name.get(name).ok_or_else(damaged)?;
            self.0
                .spend(prost::Message::encoded_len(*value) as u64)
                .map(|_| (*value).clone())
        };
        let mut graph = GraphProto::default();
        graph.name = "graph".into();
        graph.inputs = self.each(table.inputs(), typed)?;
        graph.outputs = self.each(table.outputs(), typed)?;
        graph.nodes = self.each(table.nodes(), |node| self.node(node, depth))?;
        graph.initializers = self.each(table.initializers(), |tensor| self.tensor(tensor))?;
        graph.sparse_initializers = self.each(table.sparse_initializers(), |_| Ok(Vec::new()))?;
        Ok(graph)
    }
}

pub fn read(file: &File) -> Result<Outline> {
    ensure!(
        file.size() < MAX_BYTES,
        "it is larger than onnxruntime's format allows"
    );
    let (bytes, reader) = (
        file.read_all()?,
        Reader(ReadBudget::for_file_of(file.size())),
    );
    let table = field(SessionRef::read_as_root(&bytes).and_then(|session| session.model()))?
        .ok_or_else(damaged)?;
    let mut model = ModelProto::default();
    model.ir_version = field(table.ir_version())?;
    model.opsets = reader.each(table.opsets(), |opset| {
        Ok(OpsetFields {
            domain: reader.text(opset.domain())?,
            version: field(opset.version())?,
        }
        .into())
    })?;
    let mut graph = reader.graph(field(table.graph())?.ok_or_else(damaged)?, 0)?;
    if graph.outputs.is_empty() {
        return Err(damaged());
    }
    let initializers = graph
        .initializers
        .drain(..)
        .map(|proto| StoredTensor { proto, raw: None })
        .collect();
    Ok(Outline {
        model,
        graph,
        initializers,
    })
}
