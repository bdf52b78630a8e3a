//! The two ways in which a recipe becomes a candidate, and how that is measured.

use super::unsimulated::Unsimulated;
use super::{Context, Technique};
use crate::compare::{Loss, WrittenFile};
use crate::edit::{EditedNames, SourceFile};
use crate::engine::{Calibrated, Measured, SampleSet};
use crate::error::Result;
use crate::learn::optimize_rounding;
use crate::quantize::{GeneratedModel, Preparation, Prepared, Statistics};
use crate::recipe::{Calibration, Recipe, Rounding};
use crate::report::Tool;
use crate::spec::QuantSpec;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone)]
pub struct Candidate {
    /// With edits, it changes the user's model. Otherwise it quantizes the float one afresh.
    pub recipe: Recipe,
    pub spec: QuantSpec,
    /// Without one, the spec is of the float model as it is.
    pub prepared: Option<Arc<Prepared>>,
    /// Of its file, or an estimate if none was written. `None` if the user's file cannot hold it.
    pub bytes: Option<u64>,
    /// Some tensors stay in float, though nothing chose that.
    pub leaves_floats: bool,
    pub measured: Measured,
}

pub struct CandidateBuilder<'a> {
    context: &'a Context<'a>,
    /// What a file has besides its weights.
    overhead: u64,
    /// The last two, so that a preparation that is turned down costs no second calibration.
    calibrations: Vec<Calibrated>,
    /// For edits, by the size of the masks.
    observations: Vec<(Option<f32>, Rc<Statistics>)>,
    /// The last optimized rounding, with its recipe. It takes long, so it stands in for that of other promotions.
    rounding: Option<(Recipe, Rc<Statistics>)>,
}

/// Promotions may yet get a candidate to run, so a search goes on from it as from the worst.
pub fn unusable() -> Measured {
    let loss = Loss {
        whole: f64::INFINITY,
        worst: f64::INFINITY,
        gate: f64::INFINITY,
        task: None,
    };
    Measured {
        loss,
        ..Measured::default()
    }
}

impl Candidate {
    /// The same samples, for the graph that its spec is of.
    pub fn on(&self, sample_set: &SampleSet) -> SampleSet {
        let preparation: Option<Preparation> = self
            .prepared
            .as_ref()
            .map(|prepared| prepared.preparation.clone());
        SampleSet {
            preparation,
            mask_size: self.recipe.mask_size,
            ..sample_set.clone()
        }
    }

    pub async fn simulate(
        &self,
        context: &Context<'_>,
        doing: &str,
        sample_set: &SampleSet,
    ) -> Result<Measured> {
        let none = Unsimulated::default();
        context
            .unsimulated
            .get()
            .unwrap_or(&none)
            .simulate(
                context,
                doing,
                &self.on(sample_set),
                &self.spec,
                &self.recipe.layers,
            )
            .await
    }
}

impl<'a> CandidateBuilder<'a> {
    pub fn new(context: &'a Context<'a>, overhead: u64) -> CandidateBuilder<'a> {
        CandidateBuilder {
            context,
            overhead,
            calibrations: Vec::new(),
            observations: Vec::new(),
            rounding: None,
        }
    }

    /// Says whether the rounding that is kept was for other promotions than these, and is now gone.
    pub fn forget_other_rounding(&mut self, recipe: &Recipe) -> bool {
        recipe.rounding == Rounding::Optimized
            && self
                .rounding
                .take_if(|(known, _)| known != recipe)
                .is_some()
    }

    /// All that the samples tell for this recipe.
    pub async fn statistics(&mut self, recipe: &Recipe) -> Result<Rc<Statistics>> {
        let is_alike = |(known, _): &&(Recipe, _)| {
            *known
                == Recipe {
                    layers: known.layers.clone(),
                    ..recipe.clone()
                }
        };
        if let Some((_, known)) = self.rounding.as_ref().filter(is_alike) {
            return Ok(known.clone());
        }
        let Context {
            scheduler, editor, ..
        } = self.context;
        let (prepared, mut statistics) = match recipe.edits {
            Some(_) => (None, self.observed(recipe.mask_size).await),
            None => self.calibrated(recipe).await.map(
                |Calibrated {
                     prepared,
                     statistics,
                 }| (Some(prepared.clone()), Rc::new(statistics.clone())),
            )?,
        };
        if recipe.rounding == Rounding::Optimized {
            Rc::make_mut(&mut statistics).learned = match prepared {
                Some(prepared) => scheduler.round(&prepared, recipe, &statistics).await?,
                None => {
                    optimize_rounding(
                        scheduler,
                        editor.subject(&editor.apply(recipe, &statistics)?),
                        scheduler.engine.dataset(false)?,
                    )
                    .await?
                }
            };
            self.rounding = Some((recipe.clone(), statistics.clone()));
        }
        Ok(statistics)
    }

    /// With the names that have changed, if it is the user's model edited.
    pub async fn generate(
        &mut self,
        recipe: &Recipe,
    ) -> Result<(GeneratedModel, Option<EditedNames>)> {
        let Context {
            scheduler,
            editor,
            request,
            ..
        } = self.context;
        match (
            request.source.as_ref().filter(|_| recipe.edits.is_some()),
            recipe.rounding,
        ) {
            (Some(source), _) => editor
                .generate(source, recipe, &*self.statistics(recipe).await?)
                .map(|(model, names)| (model, Some(names))),
            (None, Rounding::Optimized) => {
                let statistics = self.statistics(recipe).await?;
                let prepared = scheduler.engine.quantizer()?.prepare(&Preparation {
                    recipe: recipe.clone(),
                    ..self.calibrated(recipe).await?.prepared.preparation.clone()
                })?;
                Ok((
                    scheduler.engine.quantizer()?.write(
                        &prepared,
                        recipe,
                        &statistics,
                        &request.external_location,
                    )?,
                    None,
                ))
            }
            (None, _) => Ok((
                scheduler
                    .quantize(recipe, &request.external_location)
                    .await?,
                None,
            )),
        }
    }

    /// Measured on the search's samples. An edit to a file is written and run, and anything else is simulated.
    pub async fn build(&mut self, doing: &str, recipe: Recipe) -> Result<Candidate> {
        let context = self.context;
        let source = context
            .request
            .source
            .as_ref()
            .filter(|_| context.goal.tool == Tool::Quantscope);
        let (spec, prepared, leaves_floats) = match (&recipe.edits, source) {
            (Some(_), Some(source)) => return self.written(doing, recipe, source).await,
            (Some(_), None) => (
                context
                    .editor
                    .apply(&recipe, &*self.observed(recipe.mask_size).await)?
                    .spec,
                None,
                false,
            ),
            (None, _) => {
                let Calibrated {
                    prepared,
                    statistics,
                } = self.calibrated(&recipe).await?;
                let planned = prepared.plan(&recipe, statistics)?;
                (
                    planned.spec,
                    Some(prepared.clone()),
                    planned.changes.leaves_floats,
                )
            }
        };
        let bytes = Some(
            spec.cost(context.scheduler.engine.graph(prepared.as_deref())?)
                .weight_bytes
                + self.overhead,
        );
        let mut candidate = Candidate {
            recipe,
            spec,
            prepared,
            bytes,
            leaves_floats,
            measured: unusable(),
        };
        // Learned codes are too many to send with a simulation.
        if candidate.recipe.rounding == Rounding::Optimized {
            let encoded = self.generate(&candidate.recipe).await?.0.encoded;
            candidate.bytes = Some(encoded.size());
            let measured = context
                .scheduler
                .measure_written(
                    doing,
                    &context.searched,
                    WrittenFile {
                        encoded,
                        renamed: None,
                    },
                    &[],
                )
                .await?;
            candidate.measured = measured
                .into_iter()
                .next()
                .and_then(Result::ok)
                .unwrap_or_else(unusable);
            return Ok(candidate);
        }
        candidate.measured = candidate
            .simulate(context, doing, &context.searched)
            .await?;
        Ok(candidate)
    }

    async fn written(
        &mut self,
        doing: &str,
        recipe: Recipe,
        source: &SourceFile,
    ) -> Result<Candidate> {
        let Context {
            scheduler,
            editor,
            searched,
            ..
        } = self.context;
        let edited = editor.apply(&recipe, &*self.statistics(&recipe).await?)?;
        let (bytes, measured) = match editor.write(source, &edited) {
            Err(error) if !error.is_too_large() => (None, unusable()),
            written => {
                let written = written?;
                let (bytes, file) = (
                    written.encoded.size(),
                    WrittenFile {
                        encoded: written.encoded,
                        renamed: Some(written.renamed),
                    },
                );
                let measured = scheduler
                    .measure_written(doing, searched, file, &[])
                    .await?
                    .pop()
                    .and_then(Result::ok);
                (
                    measured.as_ref().map(|_| bytes),
                    measured.unwrap_or_else(unusable),
                )
            }
        };
        Ok(Candidate {
            recipe,
            spec: edited.spec,
            prepared: None,
            bytes,
            leaves_floats: false,
            measured,
        })
    }

    async fn observed(&mut self, mask_size: Option<f32>) -> Rc<Statistics> {
        if let Some((_, known)) = self
            .observations
            .iter()
            .find(|(size, _)| *size == mask_size)
        {
            return known.clone();
        }
        let Context {
            scheduler,
            editor,
            searched,
            ..
        } = self.context;
        let statistics = Rc::new(
            scheduler
                .observe_on(
                    &SampleSet {
                        mask_size,
                        ..searched.clone()
                    },
                    editor.request(),
                )
                .await,
        );
        self.observations.push((mask_size, statistics.clone()));
        statistics
    }

    /// It observes enough for every recipe that prepares the float model in the same way.
    async fn calibrated(&mut self, recipe: &Recipe) -> Result<&Calibrated> {
        let widest = Recipe {
            per_tensor: recipe.per_tensor && recipe.equalize,
            calibration: Calibration::Mse,
            rounding: Rounding::Nearest,
            correct_bias: self.context.goal.allows(Technique::BiasCorrection),
            layers: Vec::new(),
            ..recipe.clone()
        };
        let known = self
            .calibrations
            .iter()
            .position(|known| known.prepared.preparation.recipe == widest);
        let calibrated = match known {
            Some(known) => self.calibrations.remove(known),
            None => self.context.scheduler.calibrate(&widest).await?,
        };
        self.calibrations.truncate(1);
        self.calibrations.insert(0, calibrated);
        Ok(&self.calibrations[0])
    }
}
