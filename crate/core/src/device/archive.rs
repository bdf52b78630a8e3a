//! A run's folder as a zip, for a host that has no disk. Its bytes are handed on as they come, so it may outgrow memory.

use super::{NamedTensors, Workload};
use crate::data::{NpzWriter, npy_bytes};
use crate::dump::{Manifest, input_path, result_path};
use crate::error::{Error, Result};
use crate::tensor::Tensor;
use std::io::{Cursor, Write};
use zip::write::{SimpleFileOptions, StreamWriter};
use zip::{CompressionMethod, ZipWriter};

pub struct RunArchive<W: Write>(ZipWriter<StreamWriter<W>>);

fn unwritable(cause: impl std::fmt::Display) -> Error {
    invalid!("the results cannot be stored: {cause}")
}

impl<W: Write> RunArchive<W> {
    pub fn new(writer: W) -> RunArchive<W> {
        RunArchive(ZipWriter::new_stream(writer))
    }

    /// Uncompressed, so that it can be read in place.
    fn add(&mut self, path: &str, bytes: &[u8]) -> Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        self.0.start_file(path, options).map_err(unwritable)?;
        self.0.write_all(bytes).map_err(unwritable)
    }

    pub fn add_inputs(
        &mut self,
        workload: &Workload,
        sample: usize,
        inputs: &[Tensor],
    ) -> Result<()> {
        inputs.iter().enumerate().try_for_each(|(index, input)| {
            self.add(
                &input_path(sample, index),
                &npy_bytes(&workload.decoded(index, input.clone())?)?,
            )
        })
    }

    pub fn add_results(&mut self, sample: usize, results: &NamedTensors) -> Result<()> {
        let mut arrays = NpzWriter::new(Cursor::new(Vec::new()));
        results
            .iter()
            .try_for_each(|(name, tensor)| arrays.add(name, tensor))?;
        self.add(&result_path(sample), arrays.finish("")?.get_ref())
    }

    pub fn finish(mut self, manifest: &Manifest) -> Result<()> {
        self.add(
            Manifest::NAME,
            &serde_json::to_vec_pretty(manifest).map_err(unwritable)?,
        )?;
        self.0.finish().map(drop).map_err(unwritable)
    }
}
