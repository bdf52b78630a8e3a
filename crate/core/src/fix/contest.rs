//! Chooses among the user's model, that model edited, and the float model quantized afresh. Each is judged by its written bytes.

use super::candidate::{Candidate, unusable};
use super::finalist::Finalist;
use super::limits::{self, Usage};
use super::search::{Oversized, Search};
use super::verdict::Outcome;
use super::verify::Verified;
use super::{Context, Fixed, Repair, Technique};
use crate::choice::Choice;
use crate::diagnose::Faults;
use crate::edit::{Form, SourceFile};
use crate::engine::Measured;
use crate::error::Result;
use crate::model::Model;
use crate::quantize::Statistics;
use crate::recipe::{Recipe, Scheme};
use crate::report::goal::Backend;
use crate::report::render::fix::size_words;
use crate::report::{Cause, Fix, FixStep, Remedy};
use std::collections::HashMap;

/// What quantizing afresh must gain over the user's own quantizers, and what a file of another form must.
const AFRESH_GAIN_DB: f64 = 1.0;
const OTHER_FORM_GAIN_DB: f64 = 6.0;
/// Of two models that suffice, a later one wins only with this share of the cost.
const CLEARLY_CHEAPER: f64 = 0.97;

struct Contest<'a> {
    context: &'a Context<'a>,
    usage: Usage,
    work: f64,
    /// The best so far.
    leader: Option<Finalist>,
    oversized: Vec<Oversized>,
}

impl<'a> Contest<'a> {
    fn new(context: &'a Context<'a>) -> Result<Contest<'a>> {
        let (engine, source) = (&context.scheduler.engine, context.request.source.as_ref());
        let (float, quantized) = (
            &engine.comparison()?.float().graph,
            &engine.comparison()?.quantized().graph,
        );
        let bytes = source.map_or(Ok(context.their_step()?.cost.weight_bytes), |source| {
            source.unchanged().map(|encoded| encoded.size())
        })?;
        Ok(Contest {
            context,
            usage: Usage::of(quantized, bytes),
            work: engine.lifted()?.spec.work(float),
            leader: None,
            oversized: Vec::new(),
        })
    }

    fn unchanged(&self, source: &SourceFile) -> Result<Finalist> {
        let context = self.context;
        Ok(Finalist {
            model: context
                .editor
                .generate(source, &context.no_edits()?, &Statistics::default())?
                .0,
            remedy: Remedy::Unchanged,
            renamed: Some(HashMap::new()),
            form: context.editor.form,
            saturation: context.saturation_of(context.scheduler.engine.comparison()?.quantized()),
            usage: self.usage,
            breaches: self.usage.breaches(context.goal, &self.usage),
            work: self.work,
            measured: context.theirs[0].clone(),
            steps: Vec::new(),
            notes: Vec::new(),
        })
    }

    /// Writes a search's result, and reads it again.
    async fn finalist(&self, mut search: Search<'a>, best: Candidate) -> Result<Finalist> {
        let Context {
            scheduler,
            goal,
            searched,
            aim,
            ..
        } = self.context;
        let (comparison, (model, names)) = (
            scheduler.engine.comparison()?,
            search.builder.generate(&best.recipe).await?,
        );
        let changed = names.iter().flat_map(|names| &names.changed_interface);
        let notes = Vec::from_iter(changed.map(|name| {
            format!("The scale of \"{name}\" has changed, so your app must read it from the model.")
        }));
        let renamed = names.map(|names| names.renamed);
        let read = Model::from_encoded(
            &comparison.quantized().path,
            model.encoded.clone(),
            comparison.dataset().options.loading(),
        )?;
        let usage = Usage::of(&read.graph, model.encoded.size());
        let mut breaches = usage.breaches(goal, &self.usage);
        let leaves_floats = best.leaves_floats && goal.rules_out(Technique::Float);
        breaches.extend(leaves_floats.then(|| "has tensors that cannot be quantized".into()));
        let mut finalist = Finalist {
            model,
            remedy: if renamed.is_some() {
                Remedy::Edited
            } else {
                Remedy::Requantized
            },
            renamed,
            form: Form::of(&read),
            saturation: self.context.saturation_of(&read),
            usage,
            breaches,
            work: best
                .spec
                .work(scheduler.engine.graph(best.prepared.as_deref())?),
            measured: best.measured,
            steps: search.steps,
            notes,
        };
        if finalist.remedy == Remedy::Requantized {
            let measured = scheduler
                .measure_written("Running the written model", searched, finalist.file(), &[])
                .await?
                .pop();
            finalist.measured = Measured {
                optimism_db: finalist.measured.optimism_db,
                ..measured.and_then(Result::ok).unwrap_or_else(unusable)
            };
            finalist
                .steps
                .last_mut()
                .into_iter()
                .for_each(|step| step.quality = aim.quality(&finalist.measured));
        }
        Ok(finalist)
    }

    /// Of its size and of its work, each against the user's model.
    fn cost(&self, finalist: &Finalist) -> f64 {
        finalist.usage.bytes as f64 / self.usage.bytes.max(1) as f64
            + finalist.work / self.work.max(1.0)
    }

    fn is_admitted(&self, finalist: &Finalist) -> bool {
        let Context {
            goal,
            aim,
            theirs,
            request,
            ..
        } = self.context;
        let costs_no_more = finalist.usage.bytes <= limits::max_bytes(goal, self.usage.bytes)
            && finalist.work <= self.work * (1.0 + limits::MAX_GROWTH);
        let can_give_back =
            request.source.is_some() && self.usage.breaches(goal, &self.usage).is_empty();
        !can_give_back
            || aim.beats(&finalist.measured, &theirs[0]) && (goal.target.is_some() || costs_no_more)
    }

    fn is_better(&self, new: &Finalist, old: &Finalist) -> bool {
        let aim = &self.context.aim;
        let (gain_db, keeps_form) = (
            aim.gain_db(&old.measured, &new.measured) - new.measured.optimism_db
                + old.measured.optimism_db,
            new.form == self.context.editor.form || new.form == old.form,
        );
        match [new, old].map(|finalist| {
            (
                finalist.breaches.is_empty(),
                aim.suffices(&finalist.measured),
            )
        }) {
            [(complies, _), (old_complies, _)] if complies != old_complies => complies,
            _ if new.remedy == Remedy::Edited => true,
            [(_, true), (_, true)] if keeps_form => {
                self.cost(new) < CLEARLY_CHEAPER * self.cost(old)
            }
            [(_, true), (_, true)] => {
                new.usage.bytes <= old.usage.bytes
                    && new.work <= old.work
                    && self.cost(new) < CLEARLY_CHEAPER * self.cost(old)
            }
            [(_, suffices), (_, old_suffices)] if suffices != old_suffices => suffices,
            _ if old.remedy == Remedy::Requantized && keeps_form => gain_db > 0.0,
            _ => {
                gain_db
                    > if keeps_form {
                        AFRESH_GAIN_DB
                    } else {
                        OTHER_FORM_GAIN_DB
                    }
            }
        }
    }

    fn enter(&mut self, finalist: Finalist) {
        if finalist.usage.bytes > limits::max_bytes(self.context.goal, self.usage.bytes)
            && finalist.form == self.context.editor.form
        {
            let (what, measured) = ("Quantized afresh".into(), finalist.measured.clone());
            self.oversized.push(Oversized {
                what,
                bytes: finalist.usage.bytes,
                measured,
            });
        }
        if self.is_admitted(&finalist)
            && self
                .leader
                .as_ref()
                .is_none_or(|leader| self.is_better(&finalist, leader))
        {
            self.leader = Some(finalist);
        }
    }

    async fn edit(&mut self, faults: &'a Faults) -> Result<()> {
        let (context, recipe) = (self.context, self.context.no_edits()?);
        let mut search = Search::new(context, faults, &recipe, Some(self.usage.bytes))?;
        let spec = context.scheduler.engine.lifted()?.spec.clone();
        let theirs = Candidate {
            recipe,
            spec,
            prepared: None,
            bytes: Some(self.usage.bytes),
            leaves_floats: false,
            measured: context.theirs[0].clone(),
        };
        let best = search.improve(theirs).await?;
        self.oversized.append(&mut search.oversized);
        if !search.steps.is_empty() {
            self.enter(self.finalist(search, best).await?);
        }
        Ok(())
    }

    async fn requantize(
        &mut self,
        faults: &'a Faults,
        what: &str,
        recipe: Recipe,
        is_plain: bool,
    ) -> Result<()> {
        let mut search = Search::new(self.context, faults, &recipe, Some(self.usage.bytes))?;
        let start = search.attempt(what, recipe).await?;
        let least_share =
            self.context.goal.keep * self.context.their_step()?.cost.eight_bit_share.0;
        if is_plain && self.context.cost(&start)?.eight_bit_share.0 < least_share {
            return Ok(());
        }
        let start = search.record(what, start)?;
        let best = if is_plain {
            start
        } else {
            search.improve(start).await?
        };
        self.enter(self.finalist(search, best).await?);
        Ok(())
    }

    /// The recipes to quantize afresh by, each with whether it is taken as it is.
    fn challengers(&self, faults: &Faults) -> Result<Vec<(Recipe, bool)>> {
        let (context, goal) = (self.context, self.context.goal);
        let like = context
            .census()?
            .recipe(goal, context.request.recipe.clone());
        let (complies, suffices, has_grown) =
            self.leader.as_ref().map_or((false, false, true), |leader| {
                (
                    leader.breaches.is_empty(),
                    context.aim.suffices(&leader.measured),
                    !leader.model.summary.recipe.layers.is_empty(),
                )
            });
        if complies && suffices && !has_grown {
            return Ok(Vec::new());
        }
        let keeps_form = matches!(context.editor.form, Form::Qdq | Form::Dynamic);
        let has_mismatch = faults.found.iter().any(|fault| {
            matches!(
                fault.finding.cause,
                Cause::GraphMismatch | Cause::WeightMismatch
            )
        });
        let is_searched = keeps_form
            || !complies
            || !suffices && (goal.target.is_some() && like.scheme != Scheme::Fp16 || has_mismatch);
        let plain: &[Scheme] = match like.scheme {
            _ if goal.target.is_none() && complies => &[],
            scheme if scheme.needs_calibration() => &[Scheme::A8W8, Scheme::A16W8],
            Scheme::Fp16 if complies => &[],
            _ if complies && context.census()?.bits()[0] > 8 => &[Scheme::W8],
            _ if complies => &[Scheme::Dynamic, Scheme::W8],
            _ => &[Scheme::Dynamic, Scheme::W8],
        };
        let is_new = |&&scheme: &&Scheme| {
            let is_allowed =
                scheme != Scheme::A16W8 || goal.allows(Technique::Bits16) && goal.keep == 0.0;
            is_allowed && (scheme != like.scheme || !is_searched || like.float_embeddings)
        };
        let plainly = |&scheme: &Scheme| {
            (
                Recipe {
                    scheme,
                    per_tensor: !goal.allows(Technique::PerChannel),
                    float_embeddings: false,
                    zero_points: false,
                    ..like.clone()
                },
                true,
            )
        };
        // Promotions then fill the size again.
        let narrower = match like.scheme.bits() {
            _ if goal.max_bytes().is_none_or(|most| self.usage.bytes <= most)
                || !goal.allows(Technique::PerChannel) =>
            {
                None
            }
            [_, 4] => None,
            [8, _] if like.scheme.needs_calibration() => Some(Scheme::A8W4),
            _ => Some(if like.scheme.needs_calibration() {
                Scheme::A16W4
            } else {
                Scheme::W4
            }),
        };
        let narrower = narrower.map(|scheme| (plainly(&scheme).0, false));
        Ok(is_searched
            .then(|| (like.clone(), false))
            .into_iter()
            .chain(narrower)
            .chain(plain.iter().filter(is_new).map(plainly))
            .collect())
    }

    async fn search(&mut self, faults: &'a Faults) -> Result<()> {
        if self.context.request.source.is_some() {
            self.edit(faults).await?;
        }
        if self.context.scheduler.engine.quantizer().is_err() {
            return Ok(());
        }
        for (recipe, is_plain) in self.challengers(faults)? {
            let what = format!("Quantized afresh as {}", recipe.scheme.key());
            match self.requantize(faults, &what, recipe, is_plain).await {
                // A float model that our quantizer refuses still has the other candidates.
                Err(error) if self.leader.is_some() && !error.is_too_large() => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// What a larger file would gain.
    fn size_note(&self, winner: &Finalist) -> Option<String> {
        let gains = self.oversized.iter().map(|larger| {
            (
                larger,
                self.context.aim.gain_db(&winner.measured, &larger.measured),
            )
        });
        let (Oversized { what, bytes, .. }, gain_db) = gains
            .filter(|(_, gain_db)| *gain_db > AFRESH_GAIN_DB)
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        let words = || {
            format!(
                "The step \"{what}\" would gain {gain_db:.1} dB more, in a file of {}. Allow that size to take it.",
                size_words(*bytes)
            )
        };
        (!self.context.aim.suffices(&winner.measured)).then(words)
    }

    /// Other hardware may need int8. So unless the result is for onnxruntime's CPU, that stays in a model that would come back
    /// unchanged, and in a Q/DQ one that meets its target regardless.
    fn needs_uint8(&self, finalist: &Finalist, verified: &Verified) -> bool {
        let (context, Some(saturated)) = (self.context, &verified.saturated) else {
            return false;
        };
        let loses = context.loses_to_saturation(verified);
        let can_afford = finalist.form == Form::Qdq && context.supports_target(verified.all());
        let falls_short = loses && !can_afford || !context.aim.beats(saturated, &context.theirs[1]);
        context.misses_by_saturation(verified)
            || loses && context.goal.backend == Backend::OnnxruntimeCpu
            || falls_short && finalist.remedy != Remedy::Unchanged
    }

    /// It may get uint8 codes. Those have the same values, so the held-out samples still judge a model that they did not shape.
    async fn verify(&self, finalist: Finalist) -> Result<(Finalist, Verified)> {
        let context = self.context;
        let verified = context.verify(finalist.file(), finalist.saturation).await?;
        if !self.needs_uint8(&finalist, &verified) || context.out_of_reach().is_some() {
            return Ok((finalist, verified));
        }
        let most_bytes = limits::max_bytes(context.goal, self.usage.bytes);
        let unsigned = finalist.unsigned(context, &verified, most_bytes).await?;
        Ok(unsigned.unwrap_or((finalist, verified)))
    }

    /// On the held-out samples, with exact sums and, if it can saturate, where both models do.
    async fn beats_theirs(&self, finalist: &Finalist, verified: &Verified) -> Result<bool> {
        let Context {
            scheduler,
            held_out,
            aim,
            theirs,
            ..
        } = self.context;
        let beats_exactly = aim.beats(verified.exact(), &theirs[1]);
        match finalist.saturation.zip(verified.saturated.as_ref()) {
            Some((emulation, own)) if beats_exactly && !aim.beats(own, &theirs[1]) => {
                let theirs = scheduler.emulate(held_out, &[emulation]).await?.pop();
                Ok(theirs
                    .transpose()?
                    .is_some_and(|theirs| aim.beats(own, &theirs)))
            }
            _ => Ok(beats_exactly),
        }
    }
}

pub async fn best_model(context: &Context<'_>) -> Result<Fixed> {
    let (source, out_of_reach) = (context.request.source.as_ref(), context.out_of_reach());
    let is_settled = out_of_reach.is_some() && source.is_some();
    let faults = if is_settled {
        Faults::default()
    } else {
        context.find_faults().await?
    };
    let mut contest = Contest::new(context)?;
    contest.leader = source.map(|source| contest.unchanged(source)).transpose()?;
    if !is_settled {
        contest.search(&faults).await?;
    }
    let leader = contest
        .leader
        .take()
        .ok_or_else(|| invalid!("no model could be made"))?;
    let is_changed = leader.remedy != Remedy::Unchanged;
    let (mut winner, mut verified) = contest.verify(leader).await?;
    let mut notes = Vec::from_iter(out_of_reach);
    let their_breaches = contest.usage.breaches(context.goal, &contest.usage);
    if is_changed && !contest.beats_theirs(&winner, &verified).await? {
        match source.filter(|_| their_breaches.is_empty() || !winner.breaches.is_empty()) {
            Some(source) => {
                notes.push(context.rejection(&verified));
                let steps = [
                    winner.steps,
                    vec![FixStep {
                        what: "Your model, given back".into(),
                        ..context.their_step()?
                    }],
                ]
                .concat();
                let theirs = Finalist {
                    steps,
                    ..contest.unchanged(source)?
                };
                (winner, verified) = contest.verify(theirs).await?;
            }
            None if source.is_none() => {
                notes.push("It does not beat your model, which is in another format.".into())
            }
            None => notes.push(format!(
                "It does not beat your model, but that {}.",
                their_breaches.join(", and ")
            )),
        }
    } else if winner.remedy == Remedy::Unchanged
        && !is_settled
        && !context.aim.suffices(&winner.measured)
    {
        notes.push("Nothing that was tried within the limits beats your model.".into());
    }
    notes.extend(
        winner
            .breaches
            .iter()
            .map(|breach| format!("The result breaks a limit: it {breach}.")),
    );
    let restored = winner
        .model
        .summary
        .recipe
        .edits
        .as_ref()
        .map(|edits| &edits.restored);
    notes.extend(
        restored
            .into_iter()
            .flat_map(|restored| context.unrepaired(&faults, restored)),
    );
    notes.extend(contest.size_note(&winner));
    notes.append(&mut winner.notes);
    // The search has used its samples, whether the recipe does or not.
    winner.model.summary.fingerprints = context
        .scheduler
        .engine
        .comparison()?
        .dataset()
        .fingerprints()?;
    let fix = context.conclude(Outcome {
        recipe: &winner.model.summary.recipe,
        remedy: winner.remedy,
        on_search: &winner.measured,
        verified: &verified,
        steps: winner.steps,
        breaks_a_limit: !winner.breaches.is_empty(),
        is_out_of_reach: context.out_of_reach().is_some(),
        notes,
    })?;
    let bytes = source.map(|_| [contest.usage.bytes, winner.usage.bytes]);
    Ok(Fixed {
        fix: Fix { bytes, ..fix },
        repair: Repair::Model(Box::new(winner.model)),
    })
}
