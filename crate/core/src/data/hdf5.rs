//! HDF5: named datasets, or visq's layout, whose arrays have no names and feed the inputs in order.

use super::array::Array;
use super::array::array_label;
use super::bundle::{Bundle, positional_key};
use super::decoders::{Decoders, ReadArray};
use super::input::{Input, list_names};
use super::options::ImageOptions;
use super::raw::{open_raw, stored_type};
use crate::error::Result;
use crate::source::{File, Source};
use crate::tensor::{ByteOrder, DType, Tensor, shape};
use crate::words::Count;
use serde::Deserialize;
use std::io;
use std::sync::Arc;

pub fn is_hdf5(file: &File) -> bool {
    file.starts_with(b"\x89HDF") || file.has_extension("h5") || file.has_extension("hdf5")
}

struct Member(Arc<ReadArray>, usize, usize);

impl Source for Member {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0(self.1, self.2)
            .map_err(io::Error::other)?
            .read_at(offset, buffer)
    }
}

fn data_type(code: &str) -> Option<DType> {
    use DType::*;
    let codes = [
        "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1",
    ];
    Some(
        [F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool]
            [codes.iter().position(|known| *known == code)?],
    )
}

#[derive(Deserialize)]
struct Contents {
    is_visq: bool,
    /// For each sample and array: its path, type and shape.
    samples: Vec<Vec<(String, String, Vec<i64>)>>,
}

pub fn open(
    file: &File,
    inputs: &[Input],
    options: &ImageOptions,
    decoders: &dyn Decoders,
) -> Result<Vec<Bundle>> {
    let path = &file.path;
    let (contents, read) = decoders.hdf5(file).map_err(|cause| {
        invalid!("{path}: {cause}. Save it as HDF5, with a dataset for each input, or /value/<sample>/<input> for each.")
    })?;
    let Contents { is_visq, samples } =
        serde_json::from_str(&contents).map_err(|_| invalid!("{path}: it is damaged"))?;
    let (read, shared) = (Arc::new(read), Arc::new((inputs.to_vec(), options.clone())));
    let bundle = |(sample, arrays): (usize, Vec<(String, String, Vec<i64>)>)| {
        ensure!(
            !is_visq || arrays.len() == inputs.len(),
            "{path}: /value/{sample} has {}, but the model takes {}",
            Count(arrays.len(), "input"),
            list_names(inputs)
        );
        let key = |(index, (name, ..)): (usize, &(String, _, _))| {
            if is_visq {
                positional_key(index)
            } else {
                name.clone()
            }
        };
        let (keys, file, read, shared) = (
            arrays.iter().enumerate().map(key).collect(),
            file.clone(),
            read.clone(),
            shared.clone(),
        );
        let open = move |index: usize| {
            let ((name, code, sizes), read) = (&arrays[index], read.clone());
            let label = array_label(&file.path, name);
            let (shape, count) = shape::sizes(sizes)
                .and_then(|shape| Ok((shape.clone(), shape::count(&shape)?)))
                .map_err(|error| error.within(&label))?;
            if let ("raw", Some(input)) = (&**code, shared.0.get(index)) {
                let bytes = File::new(label, count as u64, Member(read, sample, index));
                return open_raw(
                    &bytes,
                    input,
                    stored_type(&bytes, input)?.unwrap_or(input.declared.dtype),
                    &shared.1,
                );
            }
            let dtype = data_type(code)
                .ok_or_else(|| unsupported!("{label}: it holds something other than numbers"))?;
            Ok(Array::whole(label, dtype, shape.clone(), move || {
                let bytes =
                    read(sample, index).map_err(|cause| invalid!("it cannot be read: {cause}"))?;
                Tensor::read(
                    &File::from_bytes("", bytes),
                    dtype,
                    &shape,
                    ByteOrder::Little,
                )
            }))
        };
        Ok(Bundle {
            keys,
            open: Box::new(open),
        })
    };
    samples.into_iter().enumerate().map(bundle).collect()
}
