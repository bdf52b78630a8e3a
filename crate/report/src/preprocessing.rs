//! How images and text become tensors, and what the task is. Recipes store these.

use serde::{Deserialize, Serialize};

choices! {
    pub enum Preset {
        #[default]
        ImageNet = "imagenet",
        /// Letterboxed, with pixels from 0 to 1.
        Yolo = "yolo",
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
        LanguageModel = "language-model",
        Detection = "detection",
        Segmentation = "segmentation",
        Speech = "speech",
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
        /// Keeps the image's shape, and fills the rest with grey.
        letterbox: bool,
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
