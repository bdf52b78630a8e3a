//! Searches for the cheapest way to quantize a model that meets a target.

mod export;
mod promote;
mod search;
mod space;
mod start;

pub use crate::report::goal::{Goal, Means};

use crate::compare::Comparison;
use crate::data::{Dataset, Sampling};
use crate::error::Result;
use crate::lab::{Lab, Pool};
use crate::model::Model;
use crate::quantize::{Quantized, Quantizer, Source};
use crate::recipe::Recipe;
use crate::report::{Fix, Tool};
use search::Search;
use std::sync::Arc;

/// More would make the search slower, and hardly better.
const MOST_SEARCH_SAMPLES: usize = 48;

pub enum Repair {
    Model(Box<Quantized>),
    /// For another quantizer: a file's usual ending, and its text.
    Export(&'static str, String),
}

pub struct Fixed {
    pub fix: Fix,
    pub repair: Repair,
}

/// The float model, and what a model is written from if one is wanted.
pub enum Original {
    Editable(Box<Source>),
    Other(Box<Model>),
}

impl Original {
    /// `open` reads the same model as a source, which is needed only to write a model.
    pub fn new<E>(float: Model, tool: Tool, open: impl FnOnce() -> Result<Source, E>) -> Result<Original, E> {
        if tool != Tool::Quantscope || float.is_unrounded {
            return Ok(Original::Other(Box::new(float)));
        }
        // First, so that the weights are never held twice.
        drop(float);
        Ok(Original::Editable(Box::new(open()?)))
    }
}

/// Divides the data, unless there is `test_data`. `recipe` says how the data is read, and comes back with how it was divided.
pub fn open(
    (original, quantized): (Original, Model),
    mut recipe: Recipe,
    read: impl Fn(&Model) -> Result<Dataset>,
    test_data: Option<&Dataset>,
) -> Result<(Arc<Lab>, Recipe)> {
    let float = match &original {
        Original::Editable(source) => &source.model,
        Original::Other(model) => model,
    };
    ensure!(
        !float.is_unrounded,
        "{}: a repair needs the float model that it was made from. Give that too.",
        quantized.path
    );
    float.check_is_reference_for(&quantized)?;
    let all = read(float)?;
    ensure!(
        !all.is_random(),
        "{}: it cannot be repaired on random inputs. Give some real ones.",
        quantized.path
    );
    let searched = if test_data.is_some() { all.rows.len() } else { all.default_subset_size() };
    (recipe.calibration_samples, recipe.split) =
        (Some(searched.min(MOST_SEARCH_SAMPLES)), Sampling::default());
    let data = all.calibration_set(&recipe, test_data.is_some());
    let mut held_out = test_data.unwrap_or(&all).held_out(&data.fingerprints()?)?;
    // The search's own rows are no repeats.
    held_out.seen = if test_data.is_some() { held_out.seen } else { 0 };
    let (float, quantizer) = match original {
        Original::Editable(source) => {
            let quantizer = Quantizer::new(&source, &recipe, data.clone())?;
            (source.model, Some(quantizer))
        }
        Original::Other(model) => (*model, None),
    };
    let comparison = Comparison::new(float, quantized, data, None)?;
    comparison.check_whole()?;
    Ok((Lab::new(Some(comparison), quantizer, Some(held_out)), recipe))
}

/// `given` is the recipe from [`open`]. Weights too large for a model are referred to at `external_location`.
pub async fn fix(pool: &Pool, goal: &Goal, given: Recipe, external_location: &str) -> Result<Fixed> {
    let mut search = Search::new(pool, goal, given)?;
    let (fix, best) = search.run().await?;
    let repair = match goal.tool {
        Tool::Quantscope => {
            let recipe = best.recipe.clone();
            drop((search, best));
            let mut made = pool.quantize(&recipe, external_location).await?;
            // The search has used its samples, whether the recipe does or not.
            made.summary.fingerprints = pool.lab.comparison()?.dataset().fingerprints()?;
            Repair::Model(Box::new(made))
        }
        tool => {
            let (ending, text) = export::write(tool, &pool.lab, &best)?;
            Repair::Export(ending, text)
        }
    };
    Ok(Fixed { fix, repair })
}
