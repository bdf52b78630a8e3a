//! The fields of ONNX's protobuf schema that we read or change.

use super::unknown_fields::{Fields, WithUnknownFields};

macro_rules! messages {
    ($($name:ident($fields:ident) {
        $($(#[$doc:meta])* $field:ident: $type:ty = $tag:tt [$($kind:tt)+],)+
    })+) => {$(
        pub type $name = WithUnknownFields<$fields>;

        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $fields {
            $($(#[$doc])* #[prost($($kind)+, tag = $tag)] pub $field: $type,)+
        }

        impl Fields for $fields {
            const TAGS: &[u32] = &[$($tag),+];
        }
    )+};
}

pub const MODEL_GRAPH: u32 = 7;
pub const GRAPH_INITIALIZER: u32 = 5;
pub const TENSOR_RAW: u32 = 9;

pub mod attribute_kind {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const TEXT: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const TEXTS: i32 = 8;
}

messages! {
    ModelProto(ModelFields) {
        ir_version: i64 = 1 [int64],
        opsets: Vec<OpsetProto> = 8 [message, repeated],
        functions: Vec<FunctionProto> = 25 [message, repeated],
    }

    OpsetProto(OpsetFields) {
        domain: String = 1 [string],
        version: i64 = 2 [int64],
    }

    GraphProto(GraphFields) {
        nodes: Vec<NodeProto> = 1 [message, repeated],
        name: String = 2 [string],
        initializers: Vec<TensorProto> = 5 [message, repeated],
        inputs: Vec<ValueProto> = 11 [message, repeated],
        outputs: Vec<ValueProto> = 12 [message, repeated],
        inner_values: Vec<ValueProto> = 13 [message, repeated],
        sparse_initializers: Vec<Vec<u8>> = 15 [bytes = "vec", repeated],
    }

    NodeProto(NodeFields) {
        inputs: Vec<String> = 1 [string, repeated],
        outputs: Vec<String> = 2 [string, repeated],
        name: String = 3 [string],
        op_type: String = 4 [string],
        attributes: Vec<AttributeProto> = 5 [message, repeated],
        domain: String = 7 [string],
        overload: String = 8 [string],
    }

    FunctionProto(FunctionFields) {
        name: String = 1 [string],
        inputs: Vec<String> = 4 [string, repeated],
        outputs: Vec<String> = 5 [string, repeated],
        nodes: Vec<NodeProto> = 7 [message, repeated],
        opsets: Vec<OpsetProto> = 9 [message, repeated],
        domain: String = 10 [string],
        defaults: Vec<AttributeProto> = 11 [message, repeated],
        overload: String = 13 [string],
    }

    // Single values are optional, since ONNX tells a stated zero from an absent one.
    AttributeProto(AttributeFields) {
        name: String = 1 [string],
        float: Option<f32> = 2 [float, optional],
        int: Option<i64> = 3 [int64, optional],
        text: Option<Vec<u8>> = 4 [bytes = "vec", optional],
        tensor: Option<TensorProto> = 5 [message, optional],
        graph: Option<GraphProto> = 6 [message, optional],
        floats: Vec<f32> = 7 [float, repeated],
        ints: Vec<i64> = 8 [int64, repeated],
        texts: Vec<Vec<u8>> = 9 [bytes = "vec", repeated],
        /// One of [`attribute_kind`].
        kind: i32 = 20 [int32],
        /// In a function: the caller's attribute that gives the value.
        reference: String = 21 [string],
    }

    TensorProto(TensorFields) {
        dims: Vec<i64> = 1 [int64, repeated, packed = "false"],
        data_type: i32 = 2 [int32],
        floats: Vec<f32> = 4 [float, repeated],
        int32s: Vec<i32> = 5 [int32, repeated],
        int64s: Vec<i64> = 7 [int64, repeated],
        name: String = 8 [string],
        raw: Option<Vec<u8>> = 9 [bytes = "vec", optional],
        doubles: Vec<f64> = 10 [double, repeated],
        uint64s: Vec<u64> = 11 [uint64, repeated],
        external: Vec<EntryProto> = 13 [message, repeated],
        is_external: bool = 14 [bool],
    }

    EntryProto(EntryFields) {
        key: String = 1 [string],
        value: String = 2 [string],
    }

    ValueProto(ValueFields) {
        name: String = 1 [string],
        kind: Option<TypeProto> = 2 [message, optional],
    }

    TypeProto(TypeFields) {
        /// Absent for sequences, maps and optionals.
        tensor: Option<TensorTypeProto> = 1 [message, optional],
    }

    TensorTypeProto(TensorTypeFields) {
        data_type: i32 = 1 [int32],
        shape: Option<ShapeProto> = 2 [message, optional],
    }

    ShapeProto(ShapeFields) {
        dims: Vec<DimProto> = 1 [message, repeated],
    }

    DimProto(DimFields) {
        size: Option<i64> = 1 [int64, optional],
        name: String = 2 [string],
    }
}

/// A node's metadata, which is read but never changed.
#[derive(Clone, PartialEq, prost::Message)]
pub struct NodeNotes {
    #[prost(message, repeated, tag = 9)]
    pub entries: Vec<EntryProto>,
}
