//! First the repairs that cost nothing at run time, and then promotions. Every step is measured.

mod free;
mod promotions;

use super::candidate::{Candidate, CandidateBuilder, Choices};
use super::promote::{PrecisionLadder, Promotion};
use super::{Goal, Technique, start};
use crate::choice::Choice;
use crate::compare::{Loss, decibels};
use crate::engine::{Measured, SampleSet, Scheduler};
use crate::error::Result;
use crate::recipe::{LayerChoice, Recipe};
use crate::report::names::Names;
use crate::report::{Fix, FixStep, Quality, Real, Tool};
use crate::simulate::perturbations;

/// Other samples do worse than those that were calibrated on. The search aims higher by two standard errors, within these.
const MARGIN_DB: [f64; 2] = [1.0, 3.0];

pub struct Attempt {
    pub candidate: Candidate,
    measured: Measured,
}

pub struct Search<'a> {
    scheduler: &'a Scheduler,
    goal: &'a Goal,
    pub builder: CandidateBuilder<'a>,
    sample_set: SampleSet,
    ladder: PrecisionLadder,
    /// How much better the user's quantizers do in simulation than in their model. The target is raised by that.
    unseen_db: f64,
    promotions: Vec<Promotion>,
    untaken: Vec<free::FreeRepair>,
    steps: Vec<FixStep>,
}

impl Attempt {
    fn sqnr_db(&self) -> f64 {
        decibels(self.measured.loss.gate)
    }
}

fn describe(
    LayerChoice {
        tensor,
        scheme,
        result,
    }: &LayerChoice,
    names: &Names,
) -> String {
    let result = result.map(|result| {
        if result.bits()[0] == 32 {
            "result in float"
        } else {
            "result in 16 bits"
        }
    });
    format!(
        "{}: {}",
        names.of(tensor),
        Vec::from_iter(scheme.map(Choice::key).into_iter().chain(result)).join(", ")
    )
}

impl<'a> Search<'a> {
    pub fn new(scheduler: &'a Scheduler, goal: &'a Goal, given: Recipe) -> Result<Search<'a>> {
        let comparison = scheduler.engine.comparison()?;
        let (graph, quantized) = (&comparison.float().graph, comparison.quantized());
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
        let start = start::recipe_like(graph, scheduler.engine.lifted()?, goal, given);
        // onnxruntime leaves nodes out by their names.
        let can_leave_out_nodes = goal.tool != Tool::Onnxruntime
            || graph
                .nodes
                .iter()
                .all(|node| !node.name.is_empty() || node.reads().count() == 0);
        Ok(Search {
            scheduler,
            goal,
            sample_set: SampleSet {
                judges_task: goal.metric.is_some(),
                ..SampleSet::of_all(comparison.samples())
            },
            ladder: PrecisionLadder::new(start.scheme, goal, can_leave_out_nodes),
            untaken: free::worth_trying(&start, goal),
            builder: CandidateBuilder::new(scheduler, goal, start),
            unseen_db: 0.0,
            promotions: Vec::new(),
            steps: Vec::new(),
        })
    }

    fn quality(&self, measured: &Measured) -> Quality {
        let score = |metric| {
            measured
                .task
                .iter()
                .find(|score| score.metric == metric)
                .map_or(Real(f64::NAN), |score| score.quantized)
        };
        Quality {
            sqnr_db: Real(decibels(measured.loss.gate)),
            score: self.goal.metric.map(score),
        }
    }

    fn reaches(&self, quality: Quality) -> bool {
        let sqnr_db = Real(quality.sqnr_db.0 - self.unseen_db);
        Quality { sqnr_db, ..quality }.reaches(self.goal.metric, self.goal.target)
    }

    fn aim_db(&self, attempt: &Attempt) -> f64 {
        let margin = Real(-2.0 * decibels(1.0 + attempt.measured.uncertainty))
            .nan_lowest()
            .clamp(MARGIN_DB[0], MARGIN_DB[1]);
        match self.goal.metric {
            Some(_) => f64::NEG_INFINITY,
            None => {
                self.goal.target
                    + self.unseen_db
                    + if self.sample_set.is_held_out {
                        MARGIN_DB[0] / 4.0
                    } else {
                        margin
                    }
            }
        }
    }

    fn suffices(&self, attempt: &Attempt) -> bool {
        self.reaches(self.quality(&attempt.measured)) && attempt.sqnr_db() >= self.aim_db(attempt)
    }

    async fn measure(
        &self,
        doing: &str,
        sample_set: &SampleSet,
        candidate: &Candidate,
    ) -> Result<Measured> {
        let sample_set = SampleSet {
            preparation: candidate.preparation(),
            ..sample_set.clone()
        };
        let measured = self
            .scheduler
            .try_out(
                doing,
                &sample_set,
                vec![perturbations(&candidate.spec.quantizers)],
            )
            .await?
            .pop();
        // Promotions may yet get a candidate to run, so the search goes on from it as from the worst.
        let unusable = Measured {
            loss: Loss {
                whole: f64::INFINITY,
                worst: f64::INFINITY,
                gate: f64::INFINITY,
                task: None,
            },
            ..Measured::default()
        };
        Ok(measured.and_then(Result::ok).unwrap_or(unusable))
    }

    async fn attempt(&mut self, what: &str, choices: Choices) -> Result<Attempt> {
        let candidate = self.builder.build(choices, &self.sample_set).await?;
        let measured = self
            .measure(
                &format!("Step {}: {}", self.steps.len(), what.to_lowercase()),
                &self.sample_set,
                &candidate,
            )
            .await?;
        Ok(Attempt {
            candidate,
            measured,
        })
    }

    fn record(&mut self, what: &str, attempt: Attempt) -> Result<Attempt> {
        let cost = attempt.candidate.spec.cost(
            self.scheduler
                .engine
                .graph(attempt.candidate.prepared.as_deref())?,
        );
        self.steps.push(FixStep {
            what: what.into(),
            quality: self.quality(&attempt.measured),
            cost,
        });
        Ok(attempt)
    }

    /// The held-out samples show harm that the others do not, so the search goes on with them. Also returns how they then do.
    async fn learn_from(
        &mut self,
        held_out: &SampleSet,
        missed: Attempt,
    ) -> Result<(Attempt, Measured)> {
        let (own, steps) = (
            std::mem::replace(&mut self.sample_set, held_out.clone()),
            self.steps.len(),
        );
        let Attempt {
            candidate,
            measured: checked,
        } = self.promote(missed).await?;
        self.sample_set = own;
        self.steps.truncate(steps);
        let measured = self
            .measure("Verifying", &self.sample_set, &candidate)
            .await?;
        let what = format!(
            "Promoted {}, for the held-out samples",
            candidate.choices.promotions.len()
        );
        Ok((
            self.record(
                &what,
                Attempt {
                    candidate,
                    measured,
                },
            )?,
            checked,
        ))
    }

    async fn score_theirs(&mut self, held_out: &SampleSet) -> Result<(Quality, Vec<String>)> {
        let (theirs, lifted, float) = (
            self.scheduler
                .measure_quantized_model(&self.sample_set)
                .await?,
            self.scheduler.engine.lifted()?,
            self.scheduler.engine.comparison()?.float(),
        );
        let mut notes = Vec::new();
        if let Some(metric) = self.goal.metric {
            let others =
                Vec::from_iter(theirs.task.iter().map(|score| score.metric.key())).join(", ");
            let score = theirs.task.iter().find(|score| score.metric == metric).ok_or_else(|| {
                invalid!("{}: with this data its task has no {}, but only [{others}]. Give labels, or another target.", float.path, metric.key())
            })?;
            notes.extend(
                (!metric.reaches(score.float, self.goal.target))
                    .then(|| format!("The float model itself scores only {:.4}.", score.float.0)),
            );
        }
        self.steps.push(FixStep {
            what: "Your model".into(),
            quality: self.quality(&theirs),
            cost: lifted.spec.cost(&float.graph),
        });
        let before = self.scheduler.measure_quantized_model(held_out).await?;
        if let Some(metric) = self
            .goal
            .metric
            .filter(|&metric| before.task.iter().all(|score| score.metric != metric))
        {
            return Err(invalid!(
                "the test data has no labels, which {} needs. Give its own, as with --test-labels.",
                metric.key()
            ));
        }
        Ok((self.quality(&before), notes))
    }

    pub async fn run(&mut self) -> Result<(Fix, Attempt)> {
        let unseen = self
            .scheduler
            .engine
            .held_out
            .as_ref()
            .filter(|held_out| held_out.is_unseen);
        let held_out_samples = unseen.map_or(0, |held_out| held_out.dataset.count);
        let samples = if held_out_samples > 0 {
            held_out_samples
        } else {
            self.sample_set.samples
        };
        let held_out = SampleSet {
            samples,
            among: samples,
            is_held_out: held_out_samples > 0,
            ..self.sample_set.clone()
        };
        let (before, mut notes) = self.score_theirs(&held_out).await?;
        let what = if self.goal.tool == Tool::Quantscope {
            "Quantized again, on these samples"
        } else {
            "Your quantizers, simulated"
        };
        let mut best = self.attempt(what, Choices::default()).await?;
        best = self.record(what, best)?;
        let gap_db = best.sqnr_db() - self.steps[0].quality.sqnr_db.0;
        if self.goal.tool != Tool::Quantscope && gap_db.is_finite() && gap_db > MARGIN_DB[0] {
            self.unseen_db = gap_db;
            notes.push(format!("Your model does {gap_db:.1} dB worse than its quantizers do in simulation, from its kernels' own rounding or from unranked quantizers. A target in dB is raised by as much."));
        }
        best = self.shrink_masks(best).await?;
        best = self.repair_freely(best).await?;
        best = self.promote(best).await?;
        best = self.take_back(best).await?;
        let (mut checked, mut first_miss) = (
            self.measure("Verifying", &held_out, &best.candidate)
                .await?,
            None,
        );
        if !self.reaches(self.quality(&checked)) && self.suffices(&best) {
            first_miss = Some(self.quality(&checked));
            (best, checked) = self
                .learn_from(
                    &held_out,
                    Attempt {
                        measured: checked,
                        ..best
                    },
                )
                .await?;
        }
        let after = self.quality(&checked);
        let breaks_a_limit = best.candidate.leaves_floats && !self.goal.allows(Technique::Float);
        notes.extend(breaks_a_limit.then(|| {
            "Some tensors cannot be quantized, so they stay in float although float was ruled out.".into()
        }));
        if !self.reaches(after) {
            let keep = 100.0 * self.goal.keep;
            notes.push(format!("This is the best that was found with what is allowed, and with {keep:.0}% of the multiply-adds kept as they are."));
        }
        let outline = self.scheduler.engine.comparison()?.outline();
        let names = Names::new(&outline);
        let fix = Fix {
            unconfirmed: false,
            tool: self.goal.tool,
            metric: self.goal.metric,
            target: Real(self.goal.target),
            met: self.reaches(after) && !breaks_a_limit,
            breaks_a_limit,
            search_samples: self.sample_set.samples,
            held_out_samples,
            repeated_samples: self
                .scheduler
                .engine
                .held_out
                .as_ref()
                .map_or(0, |held_out| held_out.seen),
            first_miss,
            before,
            after,
            steps: std::mem::take(&mut self.steps),
            promoted: best
                .candidate
                .choices
                .promotions
                .iter()
                .map(|choice| describe(choice, &names))
                .collect(),
            notes,
        };
        Ok((fix, best))
    }
}
