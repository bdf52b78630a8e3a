//! Everything that decides how a model is quantized. Its JSON is a stored format: see `docs/quantizing.md`.

use crate::error::Result;
use crate::limits::MAX_RECIPE_BYTES;
use crate::preprocessing::{ImageOptions, TaskKind, TextOptions};
use crate::source::File;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

choices! {
    pub enum Scheme {
        #[default]
        A8W8 = "8a8w",
        A8W4 = "8a4w",
        A16W8 = "16a8w",
        A16W16 = "16a16w",
        A16W4 = "16a4w",
        Fp16 = "fp16",
        /// Activations are symmetric too.
        Int8 = "int8",
        W8 = "w8",
        W4 = "w4",
        /// 8-bit weights. The inputs of MatMul and Gemm get their ranges as the model runs.
        Dynamic = "dynamic",
        Float = "float",
    }

    pub enum Placement {
        #[default]
        Auto = "auto",
        EveryTensor = "every-tensor",
        /// The input edges of Conv and MatMul.
        Inputs = "inputs",
    }

    pub enum Calibration {
        #[default]
        MinMax = "min-max",
        MovingAverage = "moving-average",
        Percentile = "percentile",
        Mse = "mse",
    }

    pub enum Rounding {
        /// Optimized if there are 4-bit weights and data.
        #[default]
        Auto = "auto",
        Nearest = "nearest",
        Optimized = "optimized",
    }

    /// How some rows are chosen from all.
    pub enum Sampling {
        /// By a seeded shuffle, and from each class in proportion where there are labels.
        #[default]
        Shuffled = "shuffled",
        First = "first",
    }

    /// Which of a quantized model's activations are calibrated again.
    pub enum Recalibration {
        #[default]
        None = "none",
        /// Those that clip, or leave half of their range unused.
        Misfits = "misfits",
        All = "all",
    }

    /// Which activations count as fused into the layer before them.
    pub enum Fusion {
        #[default]
        Activations = "activations",
        /// Relu and Clip.
        Clamps = "clamps",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(deny_unknown_fields)]
pub struct Override {
    /// A node's or tensor's name, a pattern with `*` and `?`, or `op:` and an operator.
    pub nodes: String,
    pub scheme: Scheme,
}

/// A choice for one layer of the prepared model. It wins over any override.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(deny_unknown_fields)]
pub struct LayerChoice {
    /// The exact name of a tensor that the layer makes.
    pub tensor: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheme: Option<Scheme>,
    /// The scheme whose activations its result is like, if not its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Scheme>,
}

/// An activation's new range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(deny_unknown_fields)]
pub struct RangeEdit {
    pub tensor: String,
    /// With none, it is calibrated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<[f32; 2]>,
}

/// Changes to a model that is already quantized. Tensors go by the float model's names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(default, deny_unknown_fields)]
pub struct Edits {
    /// The name of its file.
    pub model: String,
    pub recalibrate: Recalibration,
    pub ranges: Vec<RangeEdit>,
    /// Weights and biases that are rounded again from the float ones.
    pub requantized: Vec<String>,
    /// Weights that are also given a scale for each channel.
    pub per_channel: Vec<String>,
    /// Layers that get the float model's operators and attributes back.
    pub restored: Vec<String>,
    /// Tensors after non-maximum suppression, or another selection by value, are left in float.
    pub float_after_selection: bool,
    /// Layers whose weights take a scheme's bits, as does their result if that has fewer, whatever their neighbours have.
    pub schemes: Vec<LayerChoice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    pub quantscope_recipe: u32,
    /// With these, it changes a quantized model and does not make one from the float model alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edits: Option<Edits>,
    pub scheme: Scheme,
    pub per_tensor: bool,
    /// How many 4-bit weights share a scale in `w4`.
    pub block_size: usize,
    /// Each of those blocks has a zero point.
    pub zero_points: bool,
    /// They are written as onnxruntime's MatMulNBits.
    pub matmul_nbits: bool,
    /// 4-bit weights go from -7, and not from -8.
    pub narrow_range: bool,
    pub rounding: Rounding,
    /// In MB. The most harmful 4-bit weights get 8 bits, as far as the file then has no more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<f64>,
    pub placement: Placement,
    pub fuse: Fusion,
    pub calibration: Calibration,
    pub percentile: f64,
    /// Calibrates on so many, and scores on the others.
    pub calibration_samples: Option<usize>,
    /// How those are chosen. With `First` and no number, all calibrate.
    pub split: Sampling,
    pub float_embeddings: bool,
    /// Masks, and outputs that join unlike ranges, are quantized too.
    pub quantize_all: bool,
    /// Ranges leave room for samples that go further than those seen.
    pub headroom: bool,
    /// The constants that mask a softmax's scores are cut to this size.
    pub mask_size: Option<f32>,
    pub equalize: bool,
    pub correct_bias: bool,
    /// The same values are stored as uint8, whose products do not saturate on x86 without VNNI.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub int8_to_uint8: bool,
    pub layers: Vec<LayerChoice>,
    /// Later ones win.
    pub overrides: Vec<Override>,
    /// Each like `batch=1`.
    pub pin_dims: Vec<String>,
    /// Each like `use_cache=0`.
    pub pin_inputs: Vec<String>,
    /// These say how the data is read, as the options of the same names do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub whole: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dtypes: Vec<String>,
    pub images: ImageOptions,
    pub text: TextOptions,
    pub task: TaskKind,
}

impl Default for Recipe {
    fn default() -> Recipe {
        Recipe {
            quantscope_recipe: FORMAT,
            edits: None,
            scheme: Scheme::default(),
            per_tensor: false,
            block_size: 32,
            zero_points: false,
            matmul_nbits: false,
            narrow_range: false,
            rounding: Rounding::default(),
            max_size: None,
            placement: Placement::default(),
            fuse: Fusion::default(),
            calibration: Calibration::default(),
            percentile: 99.99,
            calibration_samples: None,
            split: Sampling::default(),
            float_embeddings: false,
            quantize_all: false,
            headroom: false,
            mask_size: None,
            equalize: false,
            correct_bias: false,
            int8_to_uint8: false,
            layers: Vec::new(),
            overrides: Vec::new(),
            pin_dims: Vec::new(),
            pin_inputs: Vec::new(),
            samples: None,
            whole: false,
            shapes: Vec::new(),
            dtypes: Vec::new(),
            images: ImageOptions::default(),
            text: TextOptions::default(),
            task: TaskKind::default(),
        }
    }
}

impl Scheme {
    /// Of activations and of weights.
    pub fn bits(self) -> [u32; 2] {
        match self {
            Scheme::A8W8 | Scheme::Int8 | Scheme::Dynamic => [8, 8],
            Scheme::A8W4 => [8, 4],
            Scheme::A16W8 => [16, 8],
            Scheme::A16W16 | Scheme::Fp16 => [16, 16],
            Scheme::A16W4 => [16, 4],
            Scheme::W8 => [32, 8],
            Scheme::W4 => [32, 4],
            Scheme::Float => [32, 32],
        }
    }

    pub fn needs_calibration(self) -> bool {
        matches!(
            self,
            Scheme::A8W8
                | Scheme::A8W4
                | Scheme::A16W8
                | Scheme::A16W16
                | Scheme::A16W4
                | Scheme::Int8
        )
    }
}

impl Recipe {
    pub fn read(file: &File) -> Result<Recipe> {
        file.read_text(MAX_RECIPE_BYTES)
            .and_then(|json| Recipe::from_json(&json))
            .map_err(|error| error.within(&file.path))
    }

    pub fn from_json(json: &str) -> Result<Recipe> {
        #[derive(Deserialize)]
        struct Version {
            quantscope_recipe: u32,
        }
        let misread = |error: serde_json::Error| invalid!("it cannot be read as a recipe: {error}");
        // First, since a later format may have fields that this release does not know.
        let format = serde_json::from_str::<Version>(json)
            .map_err(misread)?
            .quantscope_recipe;
        supported!(
            format == FORMAT,
            "it is a recipe of format {format}, and this release reads {FORMAT}. Update Quantscope."
        );
        let mut recipe: Recipe = serde_json::from_str(json).map_err(misread)?;
        // Recipes that were saved before there was a choice must make the same model again.
        let fields: serde_json::Value = serde_json::from_str(json).map_err(misread)?;
        if fields.get("calibration_samples").is_some() && fields.get("split").is_none() {
            recipe.split = Sampling::First;
        }
        if fields.get("rounding").is_none() {
            (recipe.rounding, recipe.narrow_range) = (
                Rounding::Nearest,
                fields.get("narrow_range").is_none() || recipe.narrow_range,
            );
        }
        recipe.check().map(|()| recipe)
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string_pretty(self)
            .map(|json| json + "\n")
            .map_err(|error| invalid!("{error}"))
    }

    pub fn check(&self) -> Result<()> {
        let Recipe {
            percentile,
            block_size,
            ..
        } = *self;
        ensure!(
            percentile > 50.0 && percentile <= 100.0,
            "the percentile is {percentile}, but must be above 50 and at most 100"
        );
        ensure!(
            block_size.is_power_of_two() && (16..=4096).contains(&block_size),
            "the block size is {block_size}, but must be a power of two from 16 to 4096"
        );
        ensure!(
            self.calibration_samples != Some(0),
            "the number of calibration samples must be at least 1"
        );
        ensure!(
            self.mask_size.is_none_or(|size| size >= 1.0),
            "the size of a mask's constant must be at least 1"
        );
        ensure!(
            self.max_size.is_none_or(|size| size > 0.0),
            "the largest size must be above 0 MB"
        );
        ensure!(
            self.max_size.is_none() || self.scheme.bits()[1] == 4,
            "a largest size needs a scheme with 4-bit weights, of which some then get 8"
        );
        ensure!(
            !(self.zero_points || self.matmul_nbits)
                || !self.per_tensor && self.schemes().any(|scheme| scheme == Scheme::W4),
            "zero points and MatMulNBits are for the blocks of the scheme w4"
        );
        for RangeEdit { tensor, range } in self.edits.iter().flat_map(|edits| &edits.ranges) {
            ensure!(
                range.is_none_or(|[low, high]| low <= 0.0
                    && high >= 0.0
                    && (high - low).is_finite()),
                "the range of \"{tensor}\" must be finite, and hold 0"
            );
        }
        Ok(())
    }

    fn schemes(&self) -> impl Iterator<Item = Scheme> {
        let chosen = self.layers.iter().flat_map(|layer| layer.scheme);
        self.overrides
            .iter()
            .map(|rule| rule.scheme)
            .chain(chosen)
            .chain([self.scheme])
    }

    pub fn needs_calibration(&self) -> bool {
        self.schemes().any(Scheme::needs_calibration)
    }

    /// With its rounding decided.
    pub fn settled(self, has_data: bool) -> Recipe {
        let rounding = match self.rounding {
            Rounding::Auto
                if has_data
                    && self.edits.is_none()
                    && self.schemes().any(|scheme| scheme.bits()[1] == 4) =>
            {
                Rounding::Optimized
            }
            Rounding::Auto => Rounding::Nearest,
            chosen => chosen,
        };
        Recipe { rounding, ..self }
    }

    /// Whether the model that it makes depends on the data.
    pub fn uses_samples(&self) -> bool {
        self.needs_calibration()
            || self.rounding == Rounding::Optimized
            || self.max_size.is_some()
            || self.edits.is_some()
            || self.correct_bias
            || self.equalize
            || self.schemes().any(|scheme| scheme == Scheme::Fp16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipe_that_counts_its_samples_and_names_no_split_takes_the_first() {
        let split = |fields: &str| {
            Recipe::from_json(&format!(r#"{{"quantscope_recipe": 1{fields}}}"#))
                .unwrap()
                .split
        };
        assert_eq!(split(r#", "calibration_samples": 8"#), Sampling::First);
        assert_eq!(split(r#", "calibration_samples": null"#), Sampling::First);
        assert_eq!(
            split(r#", "calibration_samples": 8, "split": "shuffled""#),
            Sampling::Shuffled
        );
        assert_eq!(split(""), Sampling::Shuffled);
    }
}
