//! The repairs that cost nothing at run time.

use super::{Attempt, Search};
use crate::compare::decibels;
use crate::error::Result;
use crate::fix::{Goal, Means};
use crate::lab::Subject;
use crate::quantize::Preparation;
use crate::recipe::{Calibration, Recipe};
use crate::report::Tool;

const MASK_SIZES: [f32; 5] = [32.0, 64.0, 128.0, 256.0, 512.0];
/// A smaller mask must leave the float model this much better than the target.
const MASK_ROOM_DB: f64 = 20.0;

/// What it is called, the least that it must gain in dB, and what it does.
pub type Free = (&'static str, f64, fn(&mut Recipe));

pub fn worth_trying(start: &Recipe, goal: &Goal) -> Vec<Free> {
    let is_own = goal.tool == Tool::Quantscope;
    let is_calibrated = start.scheme.needs_calibration();
    let free: [(bool, Free); 5] = [
        (
            goal.allows(Means::PerChannel) && start.per_tensor,
            ("Weights per channel", if is_own { f64::NEG_INFINITY } else { 0.1 }, |own| {
                own.per_tensor = false
            }),
        ),
        (!is_own, ("Ranges fitted to these samples", 0.3, |own| own.headroom = true)),
        (
            goal.allows(Means::Equalization) && start.scheme.bits()[1] < 16,
            ("Equalized channels", 0.3, |own| own.equalize = true),
        ),
        (
            goal.allows(Means::BiasCorrection) && start.scheme.bits()[1] < 16,
            ("Corrected biases", 0.1, |own| own.correct_bias = true),
        ),
        (is_own && is_calibrated, ("Ranges of least error", 1.0, |own| own.calibration = Calibration::Mse)),
    ];
    free.into_iter().filter_map(|(applies, free)| applies.then_some(free)).collect()
}

impl Search<'_> {
    /// The smallest that still masks, which the float model alone tells.
    pub(super) async fn shrink_masks(&mut self, best: Attempt) -> Result<Attempt> {
        let is_wanted = self.goal.allows(Means::SmallerMask) && best.recipe.scheme.bits()[0] < 32;
        for size in MASK_SIZES.into_iter().filter(|&size| {
            is_wanted && best.design.prepared.as_ref().is_some_and(|own| own.has_mask_beyond(size))
        }) {
            let recipe = Recipe { mask_size: Some(size), ..best.recipe.clone() };
            let preparation = Some(Preparation { recipe: recipe.clone(), factors: Vec::new() });
            let floats = self
                .pool
                .try_out(
                    "Trying a smaller mask",
                    &Subject { preparation, ..self.subject.clone() },
                    vec![Vec::new()],
                )
                .await?;
            if floats
                .iter()
                .all(|own| decibels(own.loss.worst) >= self.aim_db(&best).max(30.0) + MASK_ROOM_DB)
            {
                let what = format!("A mask constant of -{size}");
                let next = self.attempt(&what, recipe).await?;
                return if next.sqnr_db() >= best.sqnr_db() - 0.1
                    && next.design.sites.len() >= best.design.sites.len()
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
        for free @ (what, least_gain_db, apply) in std::mem::take(&mut self.untaken) {
            let mut recipe = best.recipe.clone();
            apply(&mut recipe);
            let next = self.attempt(what, recipe).await?;
            if next.sqnr_db() > best.sqnr_db() + least_gain_db {
                best = self.record(what, next)?;
            } else {
                self.untaken.push(free);
            }
        }
        Ok(best)
    }
}
