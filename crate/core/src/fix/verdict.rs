//! Whether the target is met. It must be on the search's samples, and on unseen ones with all of its interval.

use super::Context;
use super::verify::Verified;
use crate::choice::Choice;
use crate::diagnose::Faults;
use crate::edit::Form;
use crate::engine::Measured;
use crate::error::Result;
use crate::recipe::{LayerChoice, Recipe};
use crate::report::names::Names;
use crate::report::render::fix::figure_words;
use crate::report::{Cause, Fix, FixStep, Quality, Real, Remedy, Tool};

/// Ties are worth a note once they widen the interval by this share.
const NOTABLE_WIDENING: f64 = 0.5;
/// And once they move an SQNR by this.
const NOTABLE_DB: f64 = 0.5;
/// Two samples can give an interval that is too wide to say anything.
const MAX_INTERVAL_DB: f64 = 40.0;

pub struct Outcome<'a> {
    pub recipe: &'a Recipe,
    pub remedy: Remedy,
    pub on_search: &'a Measured,
    pub verified: &'a Verified,
    /// After the user's model.
    pub steps: Vec<FixStep>,
    pub breaks_a_limit: bool,
    pub is_out_of_reach: bool,
    pub notes: Vec<String>,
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

fn hull(intervals: impl Iterator<Item = Option<[Real; 2]>>) -> Option<[Real; 2]> {
    let join = |a: [Real; 2], b: [Real; 2]| [Real(a[0].0.min(b[0].0)), Real(a[1].0.max(b[1].0))];
    intervals
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .reduce(join)
}

impl Context<'_> {
    fn figure(&self, measured: &Measured) -> Real {
        let Quality { sqnr_db, score } = self.aim.quality(measured);
        score.unwrap_or(sqnr_db)
    }

    fn words(&self, measured: &Measured) -> String {
        figure_words(self.goal.metric, self.figure(measured))
    }

    /// Why, if the float model itself misses the target on all of the samples.
    pub(super) fn out_of_reach(&self) -> Option<String> {
        let [own, unseen] =
            [self.searched.samples, self.held_out.samples].map(|count| count as f64);
        let [on_own, on_unseen] = [
            self.aim.score(&self.theirs[0])?,
            self.aim.score(&self.theirs[1])?,
        ];
        let pooled =
            Real(on_own.float.0 + (on_unseen.float.0 - on_own.float.0) * unseen / (own + unseen));
        let words = || {
            format!(
                "The float model itself scores only {}, so no repair can reach the target.",
                on_own.metric.format(pooled)
            )
        };
        (!self.aim.is_reached_by(pooled) && !pooled.0.is_nan()).then(words)
    }

    pub(super) fn rejection(&self, verified: &Verified) -> String {
        let words = |measured| self.aim.quality(measured).words(self.goal.metric);
        let saturated = verified.saturated.as_ref();
        let saturated = saturated
            .filter(|_| self.aim.beats(verified.exact(), &self.theirs[1]))
            .map(|saturated| words(saturated) + " on x86 without VNNI");
        format!(
            "The search's best does not beat your model on the held-out samples, where it has {}.",
            saturated.unwrap_or_else(|| words(verified.exact()))
        )
    }

    /// The conversion faults that an edited model still has.
    pub(super) fn unrepaired(&self, faults: &Faults, restored: &[String]) -> Vec<String> {
        let left = faults.found.iter().filter(|fault| {
            fault.finding.cause == Cause::GraphMismatch
                && !fault.layers.iter().any(|layer| restored.contains(layer))
        });
        left.map(|fault| {
            format!(
                "Quantizing cannot repair the graph-mismatch at \"{}\". Convert the model again.",
                fault.finding.layer
            )
        })
        .collect()
    }

    fn shortfall(&self, outcome: &Outcome, after: &Measured) -> String {
        let is_lite = self.goal.tool == Tool::Quantscope
            && self.editor.form == Form::Lite
            && outcome.remedy != Remedy::Requantized;
        match self.aim.recovered(after).filter(|_| self.aim.loses_boxes(after)) {
            Some(share) => format!("It recovers only {:.0}% of the float model's boxes.", 100.0 * share),
            None if self.aim.is_reached(after) => format!("On the search's own samples it has only {}.", self.words(outcome.on_search)),
            None if self.aim.is_reached(outcome.on_search) => format!(
                "On the search's own samples it has {}, so the others differ from those. Give the search samples like them.",
                self.words(outcome.on_search)
            ),
            None if is_lite => "A TFLite model keeps its types. The repair for TFLite's converter can also leave layers in float.".into(),
            None => format!("This is the best that was found with what is allowed, and with {:.0}% of the multiply-adds kept as they are.", 100.0 * self.goal.keep),
        }
    }

    /// Whether all of each run's interval reaches it.
    pub(super) fn supports_target<'m>(&self, runs: impl Iterator<Item = &'m Measured>) -> bool {
        hull(runs.map(|run| self.aim.interval(run)))
            .is_some_and(|ends| ends.iter().all(|&end| self.aim.is_reached_by(end)))
    }

    pub(super) fn conclude(&self, outcome: Outcome) -> Result<Fix> {
        let (aim, engine, verified) = (&self.aim, &self.scheduler.engine, outcome.verified);
        let (after, runs) = (verified.exact(), || verified.runs.iter());
        let (is_unseen, interval) = (
            self.held_out.is_held_out,
            hull(verified.all().map(|run| aim.interval(run))),
        );
        let is_reached =
            aim.is_reached(outcome.on_search) && aim.is_reached(after) && !outcome.is_out_of_reach;
        let is_supported = is_unseen && self.supports_target(verified.all());
        let (has_target, mut notes) = (self.goal.target.is_some(), outcome.notes.clone());
        let unconfirmed = is_reached && !is_supported && !outcome.breaks_a_limit;
        notes.extend(
            (has_target && !is_reached && !outcome.is_out_of_reach)
                .then(|| self.shortfall(&outcome, after)),
        );
        let width = |ends: Option<[Real; 2]>| ends.map_or(0.0, |[low, high]| high.0 - low.0);
        let with_ties = hull(runs().map(|run| aim.interval(run)));
        if let Some(ends) = hull(runs().map(|run| Some([self.figure(run); 2])))
            && (self.goal.metric.is_some() || width(Some(ends)) > NOTABLE_DB)
            && width(with_ties) > (1.0 + NOTABLE_WIDENING) * width(aim.interval(after))
        {
            let [low, high] = ends.map(|end| figure_words(self.goal.metric, end));
            notes.push(format!("Rounding ties move its figure from {low} to {high}, so runtimes will differ. The interval allows for that."));
        }
        let saturated = self.notable_saturation(verified);
        notes.extend(self.saturation_note(verified));
        let outline = engine.comparison()?.outline();
        let names = Names::new(&outline);
        Ok(Fix {
            tool: self.goal.tool,
            metric: self.goal.metric,
            target: self.goal.target.map(Real),
            met: !outcome.breaks_a_limit && (!has_target || is_reached && is_supported),
            breaks_a_limit: outcome.breaks_a_limit,
            unconfirmed,
            remedy: outcome.remedy,
            search_samples: self.searched.samples,
            held_out_samples: if is_unseen { self.held_out.samples } else { 0 },
            repeated_samples: engine.held_out.as_ref().map_or(0, |held_out| held_out.seen),
            before: aim.quality(&self.theirs[1]),
            after: aim.quality(after),
            saturated: saturated.map(|saturated| aim.quality(saturated)),
            interval: interval.filter(|_| {
                width(interval).is_finite()
                    && (is_supported
                        || self.goal.metric.is_some()
                        || width(interval) < MAX_INTERVAL_DB)
            }),
            steps: [vec![self.their_step()?], outcome.steps].concat(),
            promoted: outcome
                .recipe
                .layers
                .iter()
                .map(|choice| describe(choice, &names))
                .collect(),
            notes,
            ..Fix::default()
        })
    }
}
