//! A request that is being carried out.

use super::lessons::Lessons;
use super::session::{Scoring, Session};
use super::{Operation, Outcome, Request};
use crate::compare::{Comparison, Lifting};
use crate::diagnose::{DEFAULT_HARM_SAMPLES, diagnose};
use crate::engine::{Engine, Next, Notice, PassRequest, SampleResult, Scheduler, Task};
use crate::error::Result;
use crate::fix::{Fixed, Repair, edit, fix};
use crate::learn::tune::TuneRequest;
use crate::model::Model;
use crate::quantize::GeneratedModel;
use crate::report::Report;
use crate::subgraphs::Opening;
use crate::tune::{tune_afresh, tune_in_place};
use std::num::NonZeroUsize;
use std::sync::Arc;

pub enum Step {
    /// The host has the engine measure each of its samples, and adds the results to the job.
    Pass(Box<PassRequest>),
    /// The comparison that a diagnosis goes on from.
    Compared(Box<Report>),
    Epoch(Box<Notice>),
    Done(Box<Outcome>),
}

/// Workers that share no memory each make the same job. All measure samples, and one also proceeds.
pub struct Job {
    session: Session,
    stage: Stage,
}

struct Stage {
    engine: Arc<Engine>,
    task: Task<Outcome>,
    /// If a diagnosis follows, on so many samples.
    harm_samples: Option<NonZeroUsize>,
    scoring: Option<Scoring>,
}

impl Stage {
    fn new(
        engine: Arc<Engine>,
        work: impl AsyncFnOnce(&Scheduler) -> Result<Outcome> + 'static,
    ) -> Stage {
        Stage {
            task: Task::new(engine.clone(), work),
            engine,
            harm_samples: None,
            scoring: None,
        }
    }

    fn making(
        engine: Engine,
        scoring: Scoring,
        make: impl AsyncFnOnce(&Scheduler) -> Result<GeneratedModel> + 'static,
    ) -> Stage {
        let work = async move |scheduler: &Scheduler| {
            Ok(Outcome {
                model: Some(make(scheduler).await?),
                ..Outcome::default()
            })
        };
        Stage {
            scoring: Some(scoring),
            ..Stage::new(Arc::new(engine), work)
        }
    }

    fn comparing(
        comparison: Arc<Comparison>,
        finish: impl FnOnce(Report) -> Report + 'static,
    ) -> Stage {
        let engine = Arc::new(Engine::new(Some(comparison), None, None));
        Stage::new(engine, async |scheduler| {
            Ok(Outcome::of_report(finish(scheduler.compare().await?)))
        })
    }

    fn of(operation: Operation, session: &mut Session, on_loaded: &dyn Fn()) -> Result<Stage> {
        let location = session.weights_location();
        Ok(match operation {
            Operation::Compare {} => Stage::comparing(
                session.align_opening(Lifting::NotNeeded, Opening::BranchesAndLoops, on_loaded)?,
                |report| report,
            ),
            Operation::Diagnose { samples } => Stage {
                harm_samples: Some(samples.unwrap_or(DEFAULT_HARM_SAMPLES)),
                ..Stage::comparing(
                    session.align_opening(Lifting::Wanted, Opening::BranchesAndLoops, on_loaded)?,
                    |report| report,
                )
            },
            Operation::Quantize { recipe }
                if let Some(model) = recipe.edits.as_ref().map(|edits| edits.model.clone()) =>
            {
                let has_model =
                    session.inputs.quantized.is_some() || session.inputs.encodings.is_some();
                has_model.then_some(()).ok_or_else(|| {
                    missing!("The recipe changes {model}, so give that model too.")
                })?;
                session.settings.options = session.settings.options.clone().with_recipe(&recipe);
                let recipe = session.settings.options.saved_in(*recipe);
                recipe.check()?;
                session.align(on_loaded)?;
                let (engine, scoring, source) = session.engine_to_edit(&recipe)?;
                Stage::making(engine, scoring, async move |scheduler| {
                    edit(scheduler, &source, &recipe).await
                })
            }
            Operation::Quantize { recipe } => {
                let mut recipe = session
                    .settings
                    .options
                    .clone()
                    .with_recipe(&recipe)
                    .saved_in(*recipe);
                let (engine, scoring) = session.engine_to_quantize(&mut recipe)?;
                Stage::making(engine, scoring, async move |scheduler| {
                    scheduler.quantize(&recipe, &location).await
                })
            }
            Operation::Tune {
                recipe,
                tuning,
                checkpoints,
            } => {
                tuning.check()?;
                let recipe = session
                    .settings
                    .options
                    .clone()
                    .with_recipe(&recipe)
                    .saved_in(*recipe);
                let Lessons {
                    engine,
                    scoring,
                    recipe,
                    source,
                    seen,
                } = session.lessons(recipe, tuning.learn_from, on_loaded)?;
                let request = TuneRequest {
                    tuning,
                    resume: session.inputs.checkpoint.clone(),
                    wants_checkpoints: checkpoints,
                };
                Stage::making(engine, scoring, async move |scheduler| match source {
                    Some(source) => tune_in_place(scheduler, &source, recipe, &request, seen).await,
                    None => tune_afresh(scheduler, recipe, &request, seen, &location).await,
                })
            }
            Operation::Fix { goal } => {
                session.inputs.check_goal(&goal)?;
                session.align(on_loaded)?;
                let (engine, request) = session.engine_to_fix(goal)?;
                Stage::new(Arc::new(engine), async move |scheduler| {
                    let Fixed { fix, repair } = fix(scheduler, &request).await?;
                    let outcome = Outcome {
                        fix: Some(fix),
                        ..Outcome::default()
                    };
                    Ok(match repair {
                        Repair::Model(model) => Outcome {
                            model: Some(*model),
                            ..outcome
                        },
                        Repair::Export(export) => Outcome {
                            export: Some(export),
                            ..outcome
                        },
                    })
                })
            }
        })
    }
}

impl Job {
    /// Loads the files. `on_loaded` is called once two models are, before they are aligned.
    pub fn new(
        Request {
            inputs,
            operation,
            settings,
        }: Request,
        on_loaded: &dyn Fn(),
    ) -> Result<Job> {
        let mut session = Session::new(inputs, settings);
        Ok(Job {
            stage: Stage::of(operation, &mut session, on_loaded)?,
            session,
        })
    }

    /// Starts another operation on the models as they are loaded and aligned, such as a repair after a diagnosis.
    pub fn continue_with(&mut self, operation: Operation) -> Result<()> {
        self.stage = Stage::of(operation, &mut self.session, &|| {})?;
        Ok(())
    }

    /// Goes on from quantizing or repairing, to a report of the result on samples that it was not made from.
    pub fn score(self, Outcome { model, fix, .. }: Outcome) -> Result<Job> {
        let Job {
            mut session,
            stage:
                Stage {
                    engine,
                    scoring,
                    task,
                    ..
                },
        } = self;
        drop(task);
        let finish = move |report: Report| match fix {
            Some(fix) => report.with_fix(fix),
            None => report,
        };
        let Some(GeneratedModel { encoded, summary }) = model else {
            let comparison = session
                .comparison()?
                .with_dataset(engine.dataset(true)?.clone())?;
            return Ok(Job {
                session,
                stage: Stage::comparing(Arc::new(comparison), finish),
            });
        };
        let Scoring { float, data } = match scoring {
            Some(scoring) => scoring,
            None => Scoring {
                float: engine.comparison()?.float().clone(),
                data: engine.dataset(true)?.clone(),
            },
        };
        // First, so that the old quantized model and the new one are never held together.
        drop(engine);
        session.unload();
        let generated = Model::from_encoded(
            &session.settings.output_path,
            encoded,
            session.settings.options.loading(),
        )?;
        let comparison = Comparison::of_generated([float, generated], &data, summary)?;
        Ok(Job {
            session,
            stage: Stage::comparing(Arc::new(comparison), finish),
        })
    }

    /// Every result of the pass before must have been added.
    pub fn proceed(&mut self) -> Result<Step> {
        let mut outcome = match self.stage.task.proceed()? {
            Next::Pass(pass) => return Ok(Step::Pass(pass)),
            Next::Notice(notice) => return Ok(Step::Epoch(notice)),
            Next::Done(outcome) => outcome,
        };
        let Some((samples, report)) = self
            .stage
            .harm_samples
            .and_then(|samples| Some((samples, outcome.report.take()?)))
        else {
            return Ok(Step::Done(Box::new(outcome)));
        };
        let compared = Box::new(report.clone());
        self.stage = Stage::new(self.engine(), async move |scheduler| {
            diagnose(scheduler, report, samples)
                .await
                .map(Outcome::of_report)
        });
        Ok(Step::Compared(compared))
    }

    /// While a comparison is under way: the report of its first samples.
    pub fn provisional(&self) -> Option<Report> {
        self.stage.task.provisional(&self.stage.engine)
    }

    /// It measures the samples of a pass, on any number of threads.
    pub fn engine(&self) -> Arc<Engine> {
        self.stage.engine.clone()
    }

    /// `index` is the sample's place in the pass. Results may come in any order.
    pub fn add(&mut self, index: usize, result: SampleResult) {
        self.stage.task.add(index, result);
    }

    /// The request's two models on its data, whatever the job has gone on to.
    pub fn comparison(&self) -> Result<&Comparison> {
        Ok(self.session.comparison()?)
    }

    /// A zip with the smallest pair of models that shows a finding of this job's report, and an input for them. `finding` counts from 0.
    pub fn reproducer(&self, report: &Report, finding: usize) -> Result<Vec<u8>> {
        self.session.reproducer(report, finding)
    }

    /// Measures every sample on the calling thread.
    pub fn finish(&mut self) -> Result<Outcome> {
        loop {
            match self.proceed()? {
                Step::Pass(pass) => {
                    let (engine, samples) = (self.engine(), pass.sample_set.samples);
                    let prepared = engine.begin(*pass)?;
                    (0..samples).try_for_each(|index| {
                        engine
                            .measure(&prepared, index)
                            .map(|result| self.add(index, result))
                    })?;
                }
                Step::Compared(_) | Step::Epoch(_) => {}
                Step::Done(outcome) => return Ok(*outcome),
            }
        }
    }
}
