//! A run on onnxruntime-web, all but the runtime itself, which has a worker of its own.

use crate::error::Thrown;
use crate::inputs::Inputs;
use crate::{from_js, to_js};
use quantscope_core::api::{Manifest, NamedTensors, RunArchive, RunWarnings, Workload};
use quantscope_exec::error::Result;
use quantscope_exec::source::File;
use quantscope_exec::tensor::{ByteOrder, DType, Tensor};
use quantscope_exec::{error, unsupported};
use serde::{Deserialize, Serialize};
use std::io::Write;
use tsify::Tsify;
use wasm_bindgen::prelude::*;

/// Those that the runtime exchanges. It has our names for them.
const DTYPES: [DType; 12] = {
    use DType::*;
    [F64, F32, F16, I64, I32, I16, I8, U64, U32, U16, U8, Bool]
};

#[derive(Serialize, Deserialize, Tsify)]
struct RuntimeTensor {
    name: String,
    dtype: String,
    shape: Vec<usize>,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    #[tsify(type = "Uint8Array<ArrayBuffer>")]
    bytes: js_sys::Uint8Array,
}

/// Whatever is no tensor of numbers is left out.
fn read(results: JsValue) -> Result<NamedTensors, Thrown> {
    let tensor = |RuntimeTensor {
                      name,
                      dtype,
                      shape,
                      bytes,
                  }| {
        let dtype = DTYPES
            .into_iter()
            .find(|known| known.to_string() == dtype)?;
        let read = Tensor::read(
            &File::from_bytes(&name, bytes.to_vec()),
            dtype,
            &shape,
            ByteOrder::Little,
        );
        Some(read.map(|tensor| (name, tensor)))
    };
    Ok(from_js::<Vec<_>>(results)?
        .into_iter()
        .filter_map(tensor)
        .collect::<Result<_>>()?)
}

/// Puts what is written outside of wasm's memory.
struct Parts(js_sys::Array);

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.push(&js_sys::Uint8Array::from(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[wasm_bindgen]
pub struct DeviceRun {
    workload: Workload,
    archive: RunArchive<Parts>,
    warnings: RunWarnings,
}

#[wasm_bindgen]
impl DeviceRun {
    /// Takes its `RequestSettings` as JSON. The dump's zip is added to `parts`, which the caller may empty at any time.
    #[wasm_bindgen(constructor)]
    pub fn new(
        inputs: &Inputs,
        settings: &str,
        #[wasm_bindgen(unchecked_param_type = "Uint8Array<ArrayBuffer>[]")] parts: js_sys::Array,
    ) -> Result<DeviceRun, Thrown> {
        Ok(DeviceRun {
            workload: inputs.0.workload(&serde_json::from_str(settings)?)?,
            archive: RunArchive::new(Parts(parts)),
            warnings: RunWarnings::default(),
        })
    }

    pub fn name(&self) -> String {
        self.workload.program.file.path.clone()
    }

    pub fn samples(&self) -> usize {
        self.workload.dataset.count
    }

    #[wasm_bindgen(js_name = hasNarrowFloats)]
    pub fn has_narrow_floats(&self) -> bool {
        self.workload.model.has_narrow_floats()
    }

    /// With its weights inside. A tapped one also outputs its layers.
    #[wasm_bindgen(unchecked_return_type = "Uint8Array<ArrayBuffer>")]
    pub fn model(&self, is_tapped: bool) -> Result<JsValue, Thrown> {
        let encoded = match is_tapped {
            true => self.workload.tapped()?.encode(""),
            false => self.workload.program.onnx()?.encode(""),
        }?;
        if encoded.external.is_some() {
            let name = self.name();
            Err(error!(
                TooLarge,
                "{name}: it is past 2 GiB, which is too large for a runtime in the tab. Use a device of `quantscope serve`."
            ))?;
        }
        Ok(js_sys::Uint8Array::from(&encoded.model[..]).into())
    }

    /// Also records them.
    #[wasm_bindgen(unchecked_return_type = "RuntimeTensor[]")]
    pub fn inputs(&mut self, sample: usize) -> Result<JsValue, Thrown> {
        let (workload, inputs) = (&self.workload, self.workload.inputs(sample)?);
        self.archive.add_inputs(workload, sample, &inputs)?;
        let graph = &workload.model.graph;
        let feed = |(index, input): (usize, Tensor)| {
            let (name, dtype) = (graph.name(graph.inputs[index]), input.dtype());
            if !DTYPES.contains(&dtype) {
                return Err(unsupported!(
                    "{}: onnxruntime-web takes no input of type {dtype}, as \"{name}\" is.",
                    self.name()
                ));
            }
            Ok(RuntimeTensor {
                name: name.into(),
                dtype: dtype.to_string(),
                shape: input.shape().into(),
                bytes: workload.packed(index, input)?[..].into(),
            })
        };
        to_js(
            &inputs
                .into_iter()
                .enumerate()
                .map(feed)
                .collect::<Result<Vec<_>>>()?,
        )
    }

    pub fn record(
        &mut self,
        sample: usize,
        #[wasm_bindgen(unchecked_param_type = "RuntimeTensor[]")] plain: JsValue,
        #[wasm_bindgen(unchecked_param_type = "RuntimeTensor[] | undefined")] tapped: JsValue,
    ) -> Result<(), Thrown> {
        let (plain, tapped) = (
            read(plain)?,
            (!tapped.is_undefined()).then(|| read(tapped)).transpose()?,
        );
        tapped
            .iter()
            .for_each(|tapped| self.warnings.compare(&plain, tapped));
        Ok(self.archive.add_results(sample, &tapped.unwrap_or(plain))?)
    }

    /// `declining` is the provider, if that left nodes to the CPU.
    pub fn finish(
        mut self,
        device: String,
        declining: Option<String>,
        mut warnings: Vec<String>,
    ) -> Result<(), Thrown> {
        self.warnings.declining = declining;
        warnings.extend(self.warnings.sentences());
        Ok(self.archive.finish(&Manifest::new(device, warnings))?)
    }
}
