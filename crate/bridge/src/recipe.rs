//! The flags that make a recipe.

use crate::choice::{finite, one_of};
use crate::files;
use anyhow::{Result, ensure};
use quantscope_core::api::DataOptions;
use quantscope_exec::choice::Choice;
use quantscope_report::preprocessing::TaskKind;
use quantscope_report::recipe::{
    Calibration, Fusion, Override, Placement, Recipe, Rounding, Sampling, Scheme,
};
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Recipe")]
pub struct RecipeArguments {
    /// Start from a saved recipe. Other flags change it
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Bits of activations and weights. int8 is symmetric, dynamic needs no calibration, w8 and w4 are weight-only, and float only prepares [default: 8a8w]
    #[arg(long, value_parser = one_of::<Scheme>())]
    scheme: Option<Scheme>,
    /// One scale for each weight tensor, and not one per channel
    #[arg(long)]
    per_tensor: bool,
    /// How many weights share a scale in w4 [default: 32]
    #[arg(long, value_name = "N")]
    block_size: Option<usize>,
    /// Give each of those blocks a zero point
    #[arg(long)]
    zero_points: bool,
    /// Write those blocks as onnxruntime's MatMulNBits
    #[arg(long)]
    matmul_nbits: bool,
    /// 4-bit weights go from -7, and not from -8
    #[arg(long)]
    narrow_range: bool,
    /// How the weights' codes are chosen [default: optimized if there are 4-bit weights and data]
    #[arg(long, value_parser = one_of::<Rounding>())]
    rounding: Option<Rounding>,
    /// Give the most harmful 4-bit weights 8 bits, up to this size
    #[arg(long, value_name = "MB", value_parser = finite)]
    max_size: Option<f64>,
    /// Quantize every tensor (NPUs), or only the inputs of Conv and MatMul (CPUs) [default: inputs if the model has attention]
    #[arg(long, value_parser = one_of::<Placement>())]
    placement: Option<Placement>,
    /// What is fused with the layer before it: any activation, or only Relu and Clip [default: activations]
    #[arg(long, value_parser = one_of::<Fusion>())]
    fuse: Option<Fusion>,
    /// How ranges are found [default: min-max]
    #[arg(long, value_name = "METHOD", value_parser = one_of::<Calibration>())]
    calibration: Option<Calibration>,
    /// Calibrate by this percentile [default: 99.99]
    #[arg(long, value_name = "P", value_parser = finite)]
    percentile: Option<f64>,
    /// Calibrate on N samples, and score on the others [default: three quarters, or all with --test-data]
    #[arg(long, value_name = "N")]
    calibration_samples: Option<NonZeroUsize>,
    /// How those are chosen. With first and no number, all calibrate [default: shuffled]
    #[arg(long, value_parser = one_of::<Sampling>())]
    split: Option<Sampling>,
    /// Leave embedding tables in float
    #[arg(long)]
    float_embeddings: bool,
    /// Quantize masks too, and outputs that join unlike ranges
    #[arg(long)]
    quantize_all: bool,
    /// Leave room in the ranges for samples that go further than those seen
    #[arg(long)]
    headroom: bool,
    /// Cut the constants that mask a softmax's scores to this size
    #[arg(long, value_name = "SIZE")]
    mask_size: Option<f32>,
    /// Give channels like ranges, by moving factors between neighbouring layers
    #[arg(long)]
    equalize: bool,
    /// Take the mean of each weight's error out through its bias
    #[arg(long)]
    correct_bias: bool,
    /// Store int8 codes as uint8: the same values, which do not saturate on x86 without VNNI
    #[arg(long)]
    int8_to_uint8: bool,
    /// Give nodes another scheme. NODES is a name, a pattern with * and ?, or op:TYPE. May be repeated, and the last wins
    #[arg(long = "override", value_name = "NODES=SCHEME", value_parser = parse_override)]
    overrides: Vec<Override>,
    /// Leave nodes as they are, in float. May be repeated, and wins over --override
    #[arg(long, value_name = "NODES")]
    exclude: Vec<String>,
    /// Fix a dynamic size, by its name or as INPUT:AXIS. May be repeated
    #[arg(long, value_name = "NAME=SIZE")]
    pin_dim: Vec<String>,
    /// Turn an input into a constant. May be repeated
    #[arg(long, value_name = "NAME=VALUES")]
    pin_input: Vec<String>,
}

fn parse_override(text: &str) -> Result<Override, String> {
    let parsed = text.rsplit_once('=').and_then(|(nodes, key)| {
        Some(Override {
            nodes: nodes.into(),
            scheme: Scheme::from_key(key.trim())?,
        })
    });
    let keys = || {
        Scheme::ALL
            .iter()
            .map(|scheme| scheme.key())
            .collect::<Vec<_>>()
            .join(", ")
    };
    parsed.ok_or_else(|| format!("write it like op:Conv=16a8w, with one of {}", keys()))
}

impl RecipeArguments {
    pub fn states_scheme(&self) -> bool {
        self.recipe.is_some() || self.scheme.is_some()
    }

    pub fn recipe(&self, data: DataOptions, task: Option<TaskKind>) -> Result<Recipe> {
        let saved = self.recipe.as_ref().map_or(Ok(Recipe::default()), |path| {
            anyhow::Ok(Recipe::read(&files::open(path)?)?)
        })?;
        let calibration = self
            .calibration
            .or(self.percentile.map(|_| Calibration::Percentile))
            .unwrap_or(saved.calibration);
        ensure!(
            self.percentile.is_none() || calibration == Calibration::Percentile,
            "--percentile does not apply to --calibration {}",
            calibration.key()
        );
        let excluded = self.exclude.iter().map(|nodes| Override {
            nodes: nodes.clone(),
            scheme: Scheme::Float,
        });
        Ok(Recipe {
            scheme: self.scheme.unwrap_or(saved.scheme),
            per_tensor: self.per_tensor || saved.per_tensor,
            block_size: self.block_size.unwrap_or(saved.block_size),
            zero_points: self.zero_points || saved.zero_points,
            matmul_nbits: self.matmul_nbits || saved.matmul_nbits,
            narrow_range: self.narrow_range || saved.narrow_range,
            rounding: self.rounding.unwrap_or(saved.rounding),
            max_size: self.max_size.or(saved.max_size),
            placement: self.placement.unwrap_or(saved.placement),
            fuse: self.fuse.unwrap_or(saved.fuse),
            calibration,
            percentile: self.percentile.unwrap_or(saved.percentile),
            calibration_samples: self
                .calibration_samples
                .map(usize::from)
                .or(saved.calibration_samples),
            split: self.split.unwrap_or(saved.split),
            float_embeddings: self.float_embeddings || saved.float_embeddings,
            headroom: self.headroom || saved.headroom,
            quantize_all: self.quantize_all || saved.quantize_all,
            mask_size: self.mask_size.or(saved.mask_size),
            equalize: self.equalize || saved.equalize,
            correct_bias: self.correct_bias || saved.correct_bias,
            int8_to_uint8: self.int8_to_uint8 || saved.int8_to_uint8,
            overrides: saved
                .overrides
                .iter()
                .chain(&self.overrides)
                .cloned()
                .chain(excluded)
                .collect(),
            pin_dims: [&saved.pin_dims[..], &self.pin_dim].concat(),
            pin_inputs: [&saved.pin_inputs[..], &self.pin_input].concat(),
            images: data.images.or(saved.images),
            text: data.text.or(saved.text),
            task: task.unwrap_or(saved.task),
            ..saved
        })
    }
}
