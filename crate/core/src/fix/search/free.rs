//! The repairs that cost nothing at run time.

use super::{Attempt, Search};
use crate::compare::decibels;
use crate::engine::SampleSet;
use crate::error::Result;
use crate::fix::candidate::Choices;
use crate::fix::{Goal, Technique};
use crate::quantize::Preparation;
use crate::recipe::Recipe;
use crate::report::Tool;

/// Two candidates that differ by no more than this are equally good.
const SAME_SQNR_DB: f64 = 0.1;
const MASK_SIZES: [f32; 5] = [32.0, 64.0, 128.0, 256.0, 512.0];
/// A smaller mask must leave the float model this much better than the target.
const MASK_ROOM_DB: f64 = 20.0;
/// A lower target, or one that is not in dB, counts as this.
const MIN_MASK_AIM_DB: f64 = 30.0;

/// A repair that costs nothing at run time.
#[derive(Clone, Copy)]
pub struct FreeRepair {
    name: &'static str,
    /// It is kept only if it gains more.
    min_gain_db: f64,
    choose: fn(&mut Choices),
}

pub fn worth_trying(start: &Recipe, goal: &Goal) -> Vec<FreeRepair> {
    let (is_planned, has_narrow_weights) =
        (goal.tool == Tool::Quantscope, start.scheme.bits()[1] < 16);
    let mut repairs = Vec::new();
    let mut offer =
        |applies: bool, name: &'static str, min_gain_db: f64, choose: fn(&mut Choices)| {
            repairs.extend(applies.then_some(FreeRepair {
                name,
                min_gain_db,
                choose,
            }));
        };
    offer(
        goal.allows(Technique::PerChannel) && (start.per_tensor || !is_planned),
        "Weights per channel",
        if is_planned { f64::NEG_INFINITY } else { 0.1 },
        |choices| choices.per_channel = true,
    );
    offer(
        !is_planned,
        "Ranges fitted to these samples",
        0.3,
        |choices| choices.refit_ranges = true,
    );
    offer(
        goal.allows(Technique::Equalization) && has_narrow_weights,
        "Equalized channels",
        0.3,
        |choices| choices.equalize = true,
    );
    offer(
        goal.allows(Technique::BiasCorrection) && has_narrow_weights,
        "Corrected biases",
        0.1,
        |choices| choices.correct_bias = true,
    );
    offer(
        is_planned && start.scheme.needs_calibration(),
        "Ranges of least error",
        1.0,
        |choices| choices.least_error_ranges = true,
    );
    repairs
}

impl Search<'_> {
    /// The smallest that still masks, which the float model alone tells.
    pub(super) async fn shrink_masks(&mut self, best: Attempt) -> Result<Attempt> {
        let is_wanted =
            self.goal.allows(Technique::SmallerMask) && self.builder.start.scheme.bits()[0] < 32;
        for size in MASK_SIZES.into_iter().filter(|&size| {
            is_wanted
                && best
                    .candidate
                    .prepared
                    .as_ref()
                    .is_some_and(|prepared| prepared.has_mask_beyond(size))
        }) {
            let choices = Choices {
                mask_size: Some(size),
                ..best.candidate.choices.clone()
            };
            let preparation = Some(Preparation {
                recipe: choices.applied_to(&self.builder.start),
                factors: Vec::new(),
            });
            let floats = self
                .scheduler
                .try_out(
                    "Trying a smaller mask",
                    &SampleSet {
                        preparation,
                        ..self.sample_set.clone()
                    },
                    vec![Vec::new()],
                )
                .await?;
            if floats.iter().all(|float| {
                float.as_ref().is_ok_and(|float| {
                    decibels(float.loss.gate)
                        >= self.aim_db(&best).max(MIN_MASK_AIM_DB) + MASK_ROOM_DB
                })
            }) {
                let what = format!("A mask constant of -{size}");
                let next = self.attempt(&what, choices).await?;
                return if next.sqnr_db() >= best.sqnr_db() - SAME_SQNR_DB
                    && next.candidate.spec.quantizers.len() >= best.candidate.spec.quantizers.len()
                {
                    self.record(&what, next)
                } else {
                    Ok(best)
                };
            }
        }
        Ok(best)
    }

    pub(super) async fn repair_freely(&mut self, mut best: Attempt) -> Result<Attempt> {
        for repair in std::mem::take(&mut self.untaken) {
            let mut choices = best.candidate.choices.clone();
            (repair.choose)(&mut choices);
            let next = self.attempt(repair.name, choices).await?;
            if next.sqnr_db() > best.sqnr_db() + repair.min_gain_db {
                best = self.record(repair.name, next)?;
            } else {
                self.untaken.push(repair);
            }
        }
        Ok(best)
    }
}
