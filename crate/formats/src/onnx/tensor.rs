//! ONNX tensors: their types, and the three places where their values can be.

use super::outline::StoredTensor;
use super::proto::TensorProto;
use crate::error::Result;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Tensor, shape};

/// Opens an external-data file by its path from the model's folder. The path has no `..` and no root.
pub type Neighbours<'a> = &'a dyn Fn(&str) -> Result<File>;

const TYPES: [(i32, DType); 23] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (16, DType::Bf16),
    (17, DType::F8E4M3),
    (18, DType::F8E4M3Uz),
    (19, DType::F8E5M2),
    (20, DType::F8E5M2Uz),
    (21, DType::U4),
    (22, DType::I4),
    (23, DType::F4E2M1),
    (24, DType::F8E8M0),
    (25, DType::U2),
    (26, DType::I2),
];

pub fn type_code(dtype: DType) -> i32 {
    TYPES
        .iter()
        .find(|(_, known)| *known == dtype)
        .map_or(0, |&(code, _)| code)
}

pub fn data_type(code: i64) -> Result<DType> {
    let found = TYPES.iter().find(|&&(known, _)| i64::from(known) == code);
    found.map(|&(_, dtype)| dtype).ok_or_else(|| {
        let name = match code {
            8 => "string",
            14 | 15 => "complex",

            _ => &format!("number {code}"),
        };
        unsupported!("the type {name} is not supported")
    })
}

/// The path with `/` between its parts, if it stays inside the model's folder.
fn confined(location: &str) -> Result<String> {
    let parts: Vec<&str> = location
        .split(['/', '\\'])
        .filter(|&part| part != ".")
        .collect();
    let escapes = parts
        .first()
        .is_none_or(|first| first.is_empty() || first.get(1..2) == Some(":"))
        || parts.contains(&"..");
    if escapes {
        let error = invalid!("its external data \"{location}\" is outside the model's folder");
        return Err(error.advise("Save the model again with its data beside it."));
    }
    Ok(parts.join("/"))
}

fn read_external(
    proto: &TensorProto,
    dtype: DType,
    shape: &[usize],
    neighbours: Neighbours,
) -> Result<Tensor> {
    let entry = |key: &str| {
        proto
            .external
            .iter()
            .find(|entry| entry.key == key)
            .map(|entry| entry.value.as_str())
    };
    let number = |key: &str| {
        entry(key).map(|text| {
            text.parse::<u64>()
                .map_err(|_| invalid!("its {key} \"{text}\" is not a number"))
        })
    };
    let location = confined(entry("location").unwrap_or_default())?;
    let file = neighbours(&location).map_err(|error| {
        error
            .within(format_args!("its external data \"{location}\""))
            .advise("Keep that file together with the model.")
    })?;
    let offset = number("offset").transpose()?.unwrap_or(0);
    let length = number("length")
        .transpose()?
        .filter(|&length| length > 0)
        .unwrap_or(dtype.stored_bytes(shape::count(shape)?));
    let tensor = file
        .part(offset, length)
        .and_then(|part| Tensor::read(&part, dtype, shape, ByteOrder::Little));
    tensor.map_err(|error| {
        error
            .within(&file.path)
            .advise("Copy that file again, from the same export as the model.")
    })
}

pub fn read_tensor(
    proto: &TensorProto,
    raw: Option<&File>,
    neighbours: Neighbours,
) -> Result<Tensor> {
    let (dtype, shape) = (
        data_type(proto.data_type.into())?,
        shape::sizes(&proto.dims)?,
    );
    let from_bytes = |bytes: Vec<u8>| {
        Tensor::read(
            &File::from_bytes("", bytes),
            dtype,
            &shape,
            ByteOrder::Little,
        )
    };
    // The typed lists hold each narrow value, or each packed byte, in a wider number.
    let width = dtype.stored_bytes(1) as usize;
    let narrowed = |values: &mut dyn Iterator<Item = u64>| {
        values
            .flat_map(|value| value.to_le_bytes().into_iter().take(width))
            .collect()
    };
    match (raw, &proto.raw, dtype) {
        _ if proto.is_external => read_external(proto, dtype, &shape, neighbours),
        (Some(file), ..) => Tensor::read(file, dtype, &shape, ByteOrder::Little),
        (_, Some(bytes), _) => from_bytes(bytes.clone()),
        (.., DType::F32) => Tensor::new(dtype, &shape, proto.floats.clone()),
        (.., DType::F64) => Tensor::new(dtype, &shape, proto.doubles.clone()),
        (.., DType::I64) => Tensor::new(dtype, &shape, proto.int64s.clone()),
        (.., DType::U32 | DType::U64) => from_bytes(narrowed(&mut proto.uint64s.iter().copied())),
        _ => from_bytes(narrowed(
            &mut proto.int32s.iter().map(|&value| value as u64),
        )),
    }
}

fn no_neighbours(_: &str) -> Result<File> {
    Err(unsupported!("only a model may have external data"))
}

impl TensorProto {
    /// Reads a tensor that holds its own values.
    pub fn values(&self) -> Result<Tensor> {
        read_tensor(self, None, &no_neighbours)
    }
}

impl StoredTensor {
    pub fn dtype(&self) -> Result<DType> {
        data_type(self.proto.data_type.into())
    }

    /// Reads a tensor that is not part of a model.
    pub fn read(&self) -> Result<Tensor> {
        read_tensor(&self.proto, self.raw.as_ref(), &no_neighbours)
    }
}

#[cfg(test)]
mod tests {
    use super::confined;

    #[test]
    fn external_data_stays_in_the_folder() {
        assert_eq!(confined("./weights\\a.bin").unwrap(), "weights/a.bin");
        for location in [
            "",
            "../a",
            "b/../../a",
            "..\\a",
            "/etc/a",
            "\\\\host\\a",
            "C:\\a",
            "c:a",
        ] {
            assert!(confined(location).is_err(), "{location}");
        }
    }
}
