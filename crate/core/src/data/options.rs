//! How the user wants the data read. Recipes store the options for images and text.

use crate::error::Result;
use crate::import::lite::Arithmetic;
use crate::limits::MAX_SAMPLES;
use crate::model::LoadOptions;
use serde::{Deserialize, Serialize};

choices! {
    pub enum Preset {
        #[default]
        ImageNet = "imagenet",
    }

    pub enum Interpolation {
        #[default]
        Bilinear = "bilinear",
        Bicubic = "bicubic",
        Nearest = "nearest",
    }

    pub enum ChannelOrder {
        #[default]
        Rgb = "rgb",
        Bgr = "bgr",
    }

    pub enum ImageLayout {
        #[default]
        Nchw = "nchw",
        Nhwc = "nhwc",
    }

    pub enum TaskKind {
        #[default]
        Auto = "auto",
        Classification = "classification",
        /// Extractive question answering.
        Qa = "qa",
        Embedding = "embedding",
        None = "none",
    }
}

/// Each field is optional, and absent from JSON unless it is stated.
macro_rules! stated {
    ($(pub struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)+ })+) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* #[serde(default, skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)+
        }

        impl $name {
            pub fn or(self, other: $name) -> $name {
                $name { $($field: self.$field.or(other.$field),)+ }
            }
        }
    )+};
}

stated! {
    pub struct ImageOptions {
        preset: Preset,
        /// The shorter side, or the height and width.
        resize: Vec<usize>,
        /// The side, or the height and width, of a crop at the centre.
        crop: Vec<usize>,
        interpolation: Interpolation,
        /// The value of white before the mean is taken off.
        pixel_max: f64,
        /// One for all channels, or one for each in the model's order.
        mean: Vec<f64>,
        std: Vec<f64>,
        channels: ChannelOrder,
        layout: ImageLayout,
    }

    pub struct TextOptions {
        /// One column, or two for a pair.
        columns: Vec<String>,
        label_column: String,
        /// Tokens in every sample.
        length: usize,
        /// Tokens that the windows of a long passage have in common.
        overlap: usize,
    }
}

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
    pub images: ImageOptions,
    pub text: TextOptions,
    pub task: TaskKind,
    /// How a TFLite or Circle model computes on it.
    #[serde(default)]
    pub arithmetic: Arithmetic,
    /// Which of a TFLite model's signatures is run.
    #[serde(default)]
    pub signature: Option<String>,
}

impl DataOptions {
    pub fn loading(&self) -> LoadOptions<'_> {
        LoadOptions { arithmetic: self.arithmetic, signature: self.signature.as_deref() }
    }

    /// How many of so many rows to use.
    pub(super) fn row_count(&self, total: usize) -> Result<usize> {
        match total.min(self.samples.unwrap_or(total)) {
            count @ ..=MAX_SAMPLES => Ok(count),
            count => Err(error!(TooLarge, "{count} samples are past the limit of {MAX_SAMPLES}. Use fewer.")),
        }
    }
}
