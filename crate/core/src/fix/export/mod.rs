//! A repair as settings for the quantizer that the user's model came from. Its figures are simulated.

mod aimet;
mod lists;
mod onnxruntime;

use super::candidate::Candidate;
use super::search::Search;
use super::start::Census;
use super::unsimulated::Unsimulated;
use super::verdict::Outcome;
use super::verify::Verified;
use super::{Context, Fixed, Repair};
use crate::diagnose::Faults;
use crate::edit::Form;
use crate::error::Result;
use crate::graph::{Graph, Node};
use crate::recipe::{Recalibration, Recipe, Scheme};
use crate::report::{Fix, Remedy, Tool};
use crate::spec::{Codes, FakeQuant, Layer, Levels, LiftedSpec, narrower_steps};

/// A simulation and the model itself may differ by this much.
const SAME_DB: f64 = 0.5;

/// A file for another quantizer.
#[derive(serde::Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct Export {
    /// What the name of such a file usually ends in.
    pub ending: &'static str,
    pub text: String,
}

struct Decisions<'a> {
    graph: &'a Graph,
    lifted: &'a LiftedSpec,
    theirs: Census<'a>,
    form: Form,
    best: &'a Candidate,
    levels: Levels,
}

impl Decisions<'_> {
    fn layers_in(&self, scheme: Scheme) -> impl Iterator<Item = &Layer> {
        let layers = self.lifted.spec.layers.list.iter().enumerate();
        layers
            .filter(move |(number, _)| self.levels.scheme(*number) == Some(scheme))
            .map(|(_, layer)| layer)
    }

    fn nodes_of<'a>(
        &'a self,
        layers: impl Iterator<Item = &'a Layer>,
    ) -> impl Iterator<Item = &'a Node> {
        layers
            .flat_map(|layer| &layer.nodes)
            .map(|&id| &self.graph.nodes[id])
    }

    /// If a weight's codes use fewer steps than their type has.
    fn steps_of(&self, fake_quant: &FakeQuant) -> Option<f32> {
        let Codes::Stored(index) = fake_quant.uses[0].codes else {
            return None;
        };
        narrower_steps(&self.lifted.spec.stored_weights[index])
    }

    /// For a tool with one switch for all weights.
    fn is_per_channel(&self) -> bool {
        !self.theirs.is_per_tensor()
            || self
                .best
                .recipe
                .edits
                .as_ref()
                .is_some_and(|edits| !edits.per_channel.is_empty())
    }
}

/// Fails if the tool cannot make a model like the user's.
fn check(context: &Context) -> Result<()> {
    let (engine, tool, form) = (
        &context.scheduler.engine,
        context.goal.tool,
        context.editor.form,
    );
    let (path, census) = (&engine.comparison()?.quantized().path, context.census()?);
    let has_ranges = census
        .activations
        .iter()
        .any(|fake_quant| fake_quant.params().is_some());
    let is_expressible = match tool {
        Tool::Onnxruntime => {
            form == Form::Dynamic || has_ranges && matches!(form, Form::Qdq | Form::QOperator)
        }
        Tool::Tflite | Tool::Executorch | Tool::One => has_ranges,
        Tool::Aimet | Tool::Quantscope => true,
    };
    supported!(
        is_expressible,
        "{path}: settings for {} cannot say how it is quantized. Ask for a repaired model.",
        tool.label()
    );
    supported!(
        tool != Tool::Onnxruntime || engine.lifted()?.foldings.is_empty(),
        "{path}: its weights were folded or rescaled before they were quantized. Give the float model that onnxruntime was given, as after quant_pre_process."
    );
    Ok(())
}

/// What the tool would make with the user's own settings: it rounds the float weights, and may calibrate again.
fn start(context: &Context) -> Result<Recipe> {
    let (mut recipe, tool) = (context.no_edits()?, context.goal.tool);
    let recalibrates = !context.editor.takes_single_edits() && tool != Tool::One;
    if let Some(edits) = recipe.edits.as_mut().filter(|_| tool != Tool::Aimet) {
        edits.requantized = context
            .census()?
            .weights
            .iter()
            .map(|fake_quant| fake_quant.tensor.clone())
            .collect();
        edits.recalibrate = if recalibrates {
            Recalibration::All
        } else {
            Recalibration::None
        };
    }
    Ok(Recipe {
        headroom: !recalibrates,
        ..recipe
    })
}

/// With the Python that applies it.
fn write(context: &Context, best: &Candidate) -> Result<(Export, Option<&'static str>)> {
    let (float, lifted) = (
        context.scheduler.engine.comparison()?.float(),
        context.scheduler.engine.lifted()?,
    );
    let levels = Levels::new(&lifted.spec.layers, &best.recipe.layers);
    let decisions = Decisions {
        graph: &float.graph,
        lifted,
        theirs: context.census()?,
        form: context.editor.form,
        best,
        levels,
    };
    let (ending, value, script) = match context.goal.tool {
        Tool::Aimet => (
            "encodings",
            decisions.aimet()?,
            Some(include_str!("apply_aimet.py")),
        ),
        Tool::One => ("mpq.json", decisions.one(float.name()), None),
        Tool::Executorch => (
            "skip.json",
            decisions.executorch()?,
            Some(include_str!("apply_executorch.py")),
        ),
        Tool::Tflite => (
            "skip.json",
            decisions.tflite(),
            Some(include_str!("apply_tflite.py")),
        ),
        Tool::Onnxruntime | Tool::Quantscope => (
            "overrides.json",
            decisions.onnxruntime()?,
            Some(include_str!("apply_onnxruntime.py")),
        ),
    };
    Ok((
        Export {
            ending,
            text: format!("{value:#}\n"),
        },
        script,
    ))
}

pub async fn best_settings(context: &Context<'_>) -> Result<Fixed> {
    check(context)?;
    let out_of_reach = context.out_of_reach();
    let faults = if out_of_reach.is_some() {
        Faults::default()
    } else {
        context.find_faults().await?
    };
    let unsimulated = Unsimulated::measure(context, &faults).await?;
    let mut notes = Vec::from_iter(out_of_reach.clone().into_iter().chain(unsimulated.note()));
    let is_doubtful = context
        .unsimulated
        .get_or_init(|| unsimulated)
        .note()
        .is_some()
        && context.goal.metric.is_some();
    let (what, recipe) = ("Your settings, simulated", start(context)?);
    let mut search = Search::new(context, &faults, &recipe, None)?;
    let mut best = search.attempt(what, recipe).await?;
    best = search.record(what, best)?;
    if out_of_reach.is_none() {
        best = search.improve(best).await?;
    }
    let simulated = best.simulate(context, "Verifying", &context.held_out);
    let verified = Verified {
        runs: vec![simulated.await?],
        saturated: None,
    };
    let is_worse = context.aim.gain_db(verified.exact(), &context.theirs[1]) > SAME_DB;
    if let Some(note) = context.uint8_for_export(&mut search, &best.recipe).await? {
        best.recipe.int8_to_uint8 = true;
        notes.push(note);
    }
    notes.extend(is_worse.then(|| {
        format!(
            "Nothing that {} can be told beats your model, so keep that.",
            context.goal.tool.label()
        )
    }));
    let (export, script) = write(context, &best)?;
    let fix = context.conclude(Outcome {
        recipe: &best.recipe,
        remedy: Remedy::Requantized,
        on_search: &best.measured,
        verified: &verified,
        steps: search.steps,
        breaks_a_limit: false,
        is_out_of_reach: out_of_reach.is_some(),
        notes,
    })?;
    let fix = Fix {
        met: fix.met && !is_worse && !is_doubtful,
        unconfirmed: (fix.unconfirmed || fix.met && is_doubtful) && !is_worse,
        script: script.map(String::from),
        ..fix
    };
    Ok(Fixed {
        fix,
        repair: Repair::Export(export),
    })
}
