//! HDF5 in visq's layout. Its arrays have no names, and feed the inputs in order.

use super::array::Array;
use super::decoders::{Decoders, ReadArray};
use super::input::{Input, list_names};
use super::raw::open_raw;
use crate::error::Result;
use crate::source::{File, Source};
use crate::tensor::{ByteOrder, DType, Tensor, shape};
use crate::words::Count;
use std::io;
use std::sync::Arc;

pub fn is_hdf5(file: &File) -> bool {
    file.starts_with(b"\x89HDF") || file.has_extension("h5") || file.has_extension("hdf5")
}

struct Member(Arc<ReadArray>, usize, usize);

impl Source for Member {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0(self.1, self.2).map_err(io::Error::other)?.read_at(offset, buffer)
    }
}

fn data_type(code: &str) -> Option<DType> {
    use DType::*;
    let codes = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"];
    Some(
        [F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool]
            [codes.iter().position(|own| *own == code)?],
    )
}

/// A row of arrays for each sample.
pub fn open(file: &File, inputs: &[Input], decoders: &dyn Decoders) -> Result<Vec<Vec<Array>>> {
    let path = &file.path;
    let (contents, read) = decoders.hdf5(file).map_err(|cause| {
        invalid!("{path}: {cause}. Save it as HDF5, with a dataset /value/<sample>/<input> for each.")
    })?;
    let contents: Vec<Vec<(String, Vec<i64>)>> =
        serde_json::from_str(&contents).map_err(|_| invalid!("{path}: it is damaged"))?;
    let read = Arc::new(read);
    let row = |(sample, arrays): (usize, &Vec<(String, Vec<i64>)>)| {
        let (count, names) = (arrays.len(), list_names(inputs));
        ensure!(
            count == inputs.len(),
            "{path}: /value/{sample} has {}, but the model takes {names}",
            Count(count, "input")
        );
        let array = |(index, ((code, sizes), input)): (usize, (&(String, Vec<i64>), &Input))| {
            let label = format!("{path}, array \"/value/{sample}/{index}\"");
            let (shape, count) = shape::sizes(sizes)
                .and_then(|shape| Ok((shape.clone(), shape::count(&shape)?)))
                .map_err(|error| error.within(&label))?;
            if code == "raw" {
                return open_raw(&File::new(label, count as u64, Member(read.clone(), sample, index)), input);
            }
            let (dtype, read) = (
                data_type(code).ok_or_else(|| unsupported!("{label}: its type is not supported"))?,
                read.clone(),
            );
            Ok(Array::whole(label, dtype, shape.clone(), move || {
                let bytes = read(sample, index).map_err(|cause| invalid!("it cannot be read: {cause}"))?;
                Tensor::read(&File::from_bytes("", bytes), dtype, &shape, ByteOrder::Little)
            }))
        };
        arrays.iter().zip(inputs).enumerate().map(array).collect()
    };
    contents.iter().enumerate().map(row).collect()
}
