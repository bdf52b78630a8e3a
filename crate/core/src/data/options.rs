//! How the user wants the data read.

use crate::error::Result;
use crate::formats::tflite::Arithmetic;
use crate::limits::MAX_SAMPLES;
use crate::model::LoadOptions;
use crate::recipe::Recipe;
pub use crate::report::preprocessing::*;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct DataOptions {
    /// Only the first so many.
    pub samples: Option<usize>,
    /// Feeds the arrays exactly as they are.
    pub whole: bool,
    /// Shapes for raw files and random inputs, each like `NAME=1,3,224,224`.
    pub shapes: Vec<String>,
    /// What raw files hold, each like `float16` or `NAME=int32`.
    #[serde(default)]
    pub dtypes: Vec<String>,
    /// Which input a file or a folder feeds, each like `NAME=PATH`.
    #[serde(default)]
    pub inputs: Vec<String>,
    pub images: ImageOptions,
    pub text: TextOptions,
    pub task: TaskKind,
    /// The outputs that are judged. With none, all but a model's caches are.
    #[serde(default)]
    pub outputs: Vec<String>,
    /// The least that a detector's box counts at.
    #[serde(default)]
    pub confidence: Option<f64>,
    /// How a TFLite or Circle model computes on it.
    #[serde(default)]
    pub arithmetic: Arithmetic,
    /// Which of a TFLite model's signatures is run.
    #[serde(default)]
    pub signature: Option<String>,
}

impl DataOptions {
    pub fn loading(&self) -> LoadOptions<'_> {
        LoadOptions {
            arithmetic: self.arithmetic,
            signature: self.signature.as_deref(),
        }
    }

    /// With the recipe's way of reading images and text, and with its other options where these state none.
    pub fn with_recipe(self, recipe: &Recipe) -> DataOptions {
        let or = |own: Vec<String>, saved: &Vec<String>| {
            if own.is_empty() { saved.clone() } else { own }
        };
        DataOptions {
            samples: self.samples.or(recipe.samples),
            whole: self.whole || recipe.whole,
            shapes: or(self.shapes, &recipe.shapes),
            dtypes: or(self.dtypes, &recipe.dtypes),
            images: recipe.images.clone(),
            text: recipe.text.clone(),
            task: recipe.task,
            ..self
        }
    }

    /// So that the recipe makes the same model from the same files.
    pub fn saved_in(&self, recipe: Recipe) -> Recipe {
        let DataOptions {
            samples,
            whole,
            shapes,
            dtypes,
            images,
            text,
            task,
            ..
        } = self.clone();
        Recipe {
            samples,
            whole,
            shapes,
            dtypes,
            images,
            text,
            task,
            ..recipe
        }
    }

    /// How many of so many rows to use.
    pub(super) fn row_count(&self, total: usize) -> Result<usize> {
        match total.min(self.samples.unwrap_or(total)) {
            count @ ..=MAX_SAMPLES => Ok(count),
            count => Err(error!(
                TooLarge,
                "{count} samples are past the limit of {MAX_SAMPLES}. Use fewer."
            )),
        }
    }
}
