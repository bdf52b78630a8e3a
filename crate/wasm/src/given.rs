//! Dropped files, each with the role that the user has confirmed.

use crate::decoders::Loaded;
use crate::files::{self, NamedBlob};
use crate::{from_js, to_js};
use quantscope_core::data::{DataFile, DataOptions, Dataset};
use quantscope_core::import::onnx::Neighbours;
use quantscope_core::intake::{self, FileRole};
use quantscope_core::model::Model;
use quantscope_core::quantize::{Source, with_encodings};
use quantscope_core::recipe::Recipe;
use quantscope_core::source::File;
use quantscope_core::{Error, ErrorKind};
use std::collections::HashMap;
use std::sync::Arc;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(unchecked_return_type = "Identified[]")]
pub fn identify(files: Vec<NamedBlob>) -> Result<JsValue, JsError> {
    to_js(&intake::identify(&files::open(&files)))
}

#[wasm_bindgen]
pub struct Given {
    files: Vec<File>,
    roles: Vec<FileRole>,
    pub(crate) options: DataOptions,
}

#[wasm_bindgen]
impl Given {
    #[wasm_bindgen(constructor)]
    pub fn new(
        files: Vec<NamedBlob>,
        #[wasm_bindgen(unchecked_param_type = "FileRole[]")] roles: JsValue,
        #[wasm_bindgen(unchecked_param_type = "DataOptions | undefined")] options: JsValue,
    ) -> Result<Given, JsError> {
        let options = from_js::<Option<DataOptions>>(options)?.unwrap_or_default();
        Ok(Given { files: files::open(&files), roles: from_js(roles)?, options })
    }

    /// The file with the role of a recipe, checked and with every field filled in.
    #[wasm_bindgen(unchecked_return_type = "Recipe")]
    pub fn recipe(&self) -> Result<JsValue, JsError> {
        to_js(&self.read(FileRole::Recipe, |file, _| Recipe::read(file))?)
    }
}

impl Given {
    fn read<T>(
        &self,
        role: FileRole,
        read: impl FnOnce(&File, Neighbours) -> Result<T, Error>,
    ) -> Result<T, JsError> {
        let file =
            &self.with_role(role).into_iter().next().ok_or_else(|| JsError::new("a file is missing"))?;
        let missing = || Error { kind: ErrorKind::Invalid, message: "it is missing".into() };
        read(file, &|location| {
            intake::find_neighbour(file, location, &self.files).cloned().ok_or_else(missing)
        })
        .map_err(explain)
    }

    pub fn model(&self, role: FileRole) -> Result<Model, JsError> {
        self.read(role, Model::load)
    }

    /// The float model and the quantized one, of which either may have to be made from the other.
    pub fn models(&self) -> Result<[Model; 2], JsError> {
        match (
            self.with_role(FileRole::Float).first(),
            self.with_role(FileRole::Quantized).first(),
            self.with_role(FileRole::Encodings).first(),
        ) {
            (Some(_), None, Some(encodings)) => {
                self.read(FileRole::Float, |file, neighbours| with_encodings(file, neighbours, encodings))
            }
            (Some(_), Some(_), _) => Ok([self.model(FileRole::Float)?, self.model(FileRole::Quantized)?]),
            (float, ..) => {
                let only = self.model(if float.is_some() { FileRole::Float } else { FileRole::Quantized })?;
                Ok([only.unrounded()?, only])
            }
        }
    }

    pub fn with_role(&self, wanted: FileRole) -> Vec<File> {
        self.files
            .iter()
            .zip(&self.roles)
            .filter(|(_, role)| **role == wanted)
            .map(|(file, _)| file.clone())
            .collect()
    }

    pub fn data(&self) -> Vec<DataFile> {
        self.files.iter().zip(&self.roles).filter_map(|(file, &role)| intake::as_data(file, role)).collect()
    }

    pub fn source(&self, recipe: &Recipe) -> Result<Source, JsError> {
        self.read(FileRole::Float, |file, neighbours| Source::open(file, neighbours, recipe))
    }

    pub fn dataset(
        &self,
        model: &Model,
        data: &[DataFile],
        options: &DataOptions,
    ) -> Result<Dataset, JsError> {
        let by_path: HashMap<&str, &File> = self.files.iter().map(|file| (&*file.path, file)).collect();
        Dataset::open(model, data, options, &|path| by_path.get(path).copied().cloned(), Arc::new(Loaded))
            .map_err(explain)
    }
}

pub fn explain(error: Error) -> JsError {
    let out_of_memory = error.kind == ErrorKind::TooLarge && error.message.contains("no memory");
    (if out_of_memory {
        error.advise("It is too large for a browser tab: run `quantscope` in a terminal.")
    } else {
        error
    })
    .into()
}
