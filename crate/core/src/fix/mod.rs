//! Searches for the cheapest way to quantize a model that meets a target.

mod candidate;
mod export;
mod promote;
mod search;
mod start;
#[cfg(test)]
mod tests;

pub use crate::report::goal::{Goal, Technique};
pub use export::Export;

use crate::data::{Dataset, HeldOut, Sampling};
use crate::engine::Scheduler;
use crate::error::Result;
use crate::quantize::GeneratedModel;
use crate::recipe::Recipe;
use crate::report::{Fix, Tool};
use search::Search;

/// More would make the search slower, and hardly better.
const MAX_SEARCH_SAMPLES: usize = 48;

pub enum Repair {
    Model(Box<GeneratedModel>),
    Export(Export),
}

pub struct Fixed {
    pub fix: Fix,
    pub repair: Repair,
}

/// The samples to search on, and those to verify on. `recipe` is told how they were chosen.
pub fn split(
    data: &Dataset,
    test_data: Option<&Dataset>,
    recipe: &mut Recipe,
) -> Result<(Dataset, HeldOut)> {
    let available = if test_data.is_some() {
        data.rows.len()
    } else {
        data.default_subset_size()
    };
    (recipe.calibration_samples, recipe.split) =
        (Some(available.min(MAX_SEARCH_SAMPLES)), Sampling::default());
    let searched = data.calibration_set(recipe, test_data.is_some());
    let mut held_out = test_data
        .unwrap_or(data)
        .held_out(&searched.fingerprints()?)?;
    // The search's own rows are no repeats.
    held_out.seen = if test_data.is_some() {
        held_out.seen
    } else {
        0
    };
    Ok((searched, held_out))
}

/// `given` is the recipe from [`split`]. Weights too large for a model are referred to at `external_location`.
pub async fn fix(
    scheduler: &Scheduler,
    goal: &Goal,
    given: Recipe,
    external_location: &str,
) -> Result<Fixed> {
    let mut search = Search::new(scheduler, goal, given)?;
    let (fix, best) = search.run().await?;
    let repair = match goal.tool {
        Tool::Quantscope => {
            let recipe = best.candidate.choices.applied_to(&search.builder.start);
            drop((search, best));
            let mut made = scheduler.quantize(&recipe, external_location).await?;
            // The search has used its samples, whether the recipe does or not.
            made.summary.fingerprints = scheduler.engine.comparison()?.dataset().fingerprints()?;
            Repair::Model(Box::new(made))
        }
        tool => Repair::Export(export::write(
            tool,
            &scheduler.engine,
            &best.candidate,
            search.builder.start.scheme,
        )?),
    };
    Ok(Fixed { fix, repair })
}
