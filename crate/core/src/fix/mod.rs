//! Repairs the user's quantized model. It is the first candidate, edits to it come next, and then the float model quantized afresh.

mod aim;
mod candidate;
mod contest;
mod export;
mod finalist;
mod limits;
mod promote;
mod saturation;
mod search;
mod start;
#[cfg(test)]
mod tests;
mod unsimulated;
mod verdict;
mod verify;

pub use crate::report::goal::{Goal, Technique};
pub use export::Export;

use crate::choice::Choice;
use crate::data::{Dataset, HeldOut, Sampling};
use crate::diagnose::{Faults, find_faults};
use crate::edit::{Editor, SourceFile};
use crate::engine::{Measured, SampleSet, Scheduler};
use crate::error::Result;
use crate::learn::optimize_rounding;
use crate::quantize::GeneratedModel;
use crate::recipe::{Edits, Recipe, Rounding};
use crate::report::{Fix, FixStep, Tool};
use aim::Aim;
use start::Census;
use std::cell::OnceCell;
use std::num::NonZeroUsize;
use unsimulated::Unsimulated;

/// More would make the search slower, and hardly better.
const MAX_SEARCH_SAMPLES: usize = 48;
const DIAGNOSED_SAMPLES: NonZeroUsize = NonZeroUsize::new(8).expect("it is not zero");

pub enum Repair {
    Model(Box<GeneratedModel>),
    Export(Export),
}

pub struct Fixed {
    pub fix: Fix,
    pub repair: Repair,
}

pub struct FixRequest {
    pub goal: Goal,
    /// From [`split`].
    pub recipe: Recipe,
    /// The user's model, if the result is to be in its format or is for onnxruntime's quantizer.
    pub source: Option<SourceFile>,
    /// Where a model refers to weights that are too large for it.
    pub external_location: String,
}

/// What every part of a repair works from.
struct Context<'a> {
    scheduler: &'a Scheduler,
    request: &'a FixRequest,
    goal: &'a Goal,
    editor: Editor<'a>,
    aim: Aim<'a>,
    searched: SampleSet,
    /// With no unseen samples, these are the search's own.
    held_out: SampleSet,
    /// The user's model on each of the two. The second decides nothing until the search is over.
    theirs: [Measured; 2],
    /// Only where the result is simulated.
    unsimulated: OnceCell<Unsimulated>,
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
    if held_out.is_unseen {
        held_out.dataset = held_out.dataset.distinct()?;
    }
    // The search's own rows are no repeats.
    held_out.seen = if test_data.is_some() {
        held_out.seen
    } else {
        0
    };
    Ok((searched, held_out))
}

impl<'a> Context<'a> {
    async fn open(scheduler: &'a Scheduler, request: &'a FixRequest) -> Result<Context<'a>> {
        let (comparison, goal) = (scheduler.engine.comparison()?, &request.goal);
        let quantized = comparison.quantized();
        ensure!(
            comparison.watched().1 > 0,
            "{}: none of its outputs can be scored, so there is nothing to aim at.",
            quantized.path
        );
        ensure!(
            goal.tool != Tool::Tflite || quantized.graph.channels_last,
            "{}: a list for TFLite needs a model that TFLite has quantized.",
            quantized.path
        );
        let judges_task = goal.metric.is_some() || comparison.has_stand_ins();
        let searched = SampleSet {
            judges_task,
            has_intervals: true,
            ..SampleSet::of_all(comparison.samples())
        };
        let held_out = match scheduler
            .engine
            .held_out
            .as_ref()
            .filter(|held_out| held_out.is_unseen)
        {
            Some(unseen) => SampleSet {
                samples: unseen.dataset.count,
                among: unseen.dataset.count,
                is_held_out: true,
                ..searched.clone()
            },
            None => searched.clone(),
        };
        let on_search = scheduler.measure_quantized_model(&searched).await?;
        let aim = Aim::new(goal, &searched, &held_out);
        if let Some(metric) = goal.metric.filter(|_| aim.score(&on_search).is_none()) {
            let others =
                Vec::from_iter(on_search.task.iter().map(|score| score.metric.key())).join(", ");
            return Err(invalid!(
                "{}: with this data its task has no {}, but only [{others}]. Give labels, or another target.",
                comparison.float().path,
                metric.key()
            ));
        }
        let unseen = scheduler.measure_quantized_model(&held_out).await?;
        if let Some(metric) = goal.metric.filter(|_| aim.score(&unseen).is_none()) {
            return Err(invalid!(
                "the test data has no labels, which {} needs. Give its own, as with --test-labels.",
                metric.key()
            ));
        }
        let editor = Editor::new(comparison, goal.tool)?;
        Ok(Context {
            scheduler,
            request,
            goal,
            editor,
            aim,
            searched,
            held_out,
            theirs: [on_search, unseen],
            unsimulated: OnceCell::new(),
        })
    }

    fn census(&self) -> Result<Census<'a>> {
        let engine = &self.scheduler.engine;
        Ok(Census::of(
            &engine.comparison()?.float().graph,
            &engine.lifted()?.spec,
        ))
    }

    /// The recipe that leaves the user's model as it is.
    fn no_edits(&self) -> Result<Recipe> {
        let edits = Edits {
            model: self
                .scheduler
                .engine
                .comparison()?
                .quantized()
                .name()
                .into(),
            ..Edits::default()
        };
        Ok(Recipe {
            edits: Some(edits),
            ..self
                .census()?
                .recipe(self.goal, self.request.recipe.clone())
        })
    }

    fn their_step(&self) -> Result<FixStep> {
        let engine = &self.scheduler.engine;
        let cost = engine
            .lifted()?
            .spec
            .cost(&engine.comparison()?.float().graph);
        Ok(FixStep {
            what: "Your model".into(),
            quality: self.aim.quality(&self.theirs[0]),
            cost,
        })
    }

    async fn find_faults(&self) -> Result<Faults> {
        find_faults(
            self.scheduler,
            &self.scheduler.compare().await?,
            DIAGNOSED_SAMPLES,
        )
        .await
    }
}

pub async fn fix(scheduler: &Scheduler, request: &FixRequest) -> Result<Fixed> {
    let context = Context::open(scheduler, request).await?;
    match request.goal.tool {
        Tool::Quantscope => contest::best_model(&context).await,
        _ => export::best_settings(&context).await,
    }
}

/// Applies a recipe's edits, as a repair did, with the comparison's samples to calibrate on.
pub async fn edit(
    scheduler: &Scheduler,
    source: &SourceFile,
    recipe: &Recipe,
) -> Result<GeneratedModel> {
    let comparison = scheduler.engine.comparison()?;
    let editor = Editor::new(comparison, Tool::Quantscope)?;
    let sample_set = SampleSet {
        mask_size: recipe.mask_size,
        ..SampleSet::of_all(comparison.samples())
    };
    let mut statistics = scheduler.observe_on(&sample_set, editor.request()).await;
    editor
        .check_last_scheme(recipe, &statistics)
        .map_err(|error| error.within(&comparison.quantized().path))?;
    if recipe.rounding == Rounding::Optimized {
        statistics.learned = optimize_rounding(
            scheduler,
            editor.subject(&editor.apply(recipe, &statistics)?),
            comparison.dataset(),
        )
        .await?;
    }
    editor
        .generate(source, recipe, &statistics)
        .map(|(model, _)| model)
}
