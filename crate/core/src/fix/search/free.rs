//! The repairs that cost nothing at run time.

use super::{Oversized, Search};
use crate::engine::SampleSet;
use crate::error::Result;
use crate::fix::aim::sqnr_db;
use crate::fix::candidate::Candidate;
use crate::fix::{Context, Technique};
use crate::quantize::masks;
use crate::recipe::{Calibration, Edits, Recalibration, Recipe};
use crate::report::{Cause, Tool};
use std::collections::HashMap;

/// Two candidates that differ by no more than this are equally good.
const SAME_DB: f64 = 0.1;
/// This far past its aim, a model is left as it is.
const AMPLE_DB: f64 = 3.0;
const MASK_SIZES: [f32; 5] = [32.0, 64.0, 128.0, 256.0, 512.0];
/// A smaller mask must leave the float model this much better than the target.
const MASK_ROOM_DB: f64 = 20.0;
/// A lower target, or one that is not in dB, counts as this.
const MIN_MASK_AIM_DB: f64 = 30.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FreeRepair {
    PerChannel,
    RefittedRanges,
    Equalization,
    LeastErrorRanges,
    BiasCorrection,
}

impl FreeRepair {
    fn name(self) -> &'static str {
        [
            "Weights per channel",
            "Ranges fitted to these samples",
            "Equalized channels",
            "Ranges of least error",
            "Corrected biases",
        ][self as usize]
    }

    /// What fits the samples closely must gain more, to be believed.
    fn min_gain_db(self) -> f64 {
        [SAME_DB, 0.3, 0.3, 1.0, SAME_DB][self as usize]
    }
}

pub fn worth_trying(context: &Context, start: &Recipe) -> Vec<FreeRepair> {
    let (goal, is_edit, has_narrow_weights) = (
        context.goal,
        start.edits.is_some(),
        start.scheme.bits()[1] < 16,
    );
    let has_ranges = start.scheme.needs_calibration();
    let applies = |repair: &FreeRepair| match repair {
        FreeRepair::PerChannel => {
            goal.allows(Technique::PerChannel) && (start.per_tensor || is_edit)
        }
        FreeRepair::RefittedRanges => {
            is_edit && has_ranges && (context.editor.takes_single_edits() || goal.tool == Tool::One)
        }
        FreeRepair::Equalization => {
            !is_edit && has_narrow_weights && goal.allows(Technique::Equalization)
        }
        FreeRepair::LeastErrorRanges => has_ranges && context.editor.takes_single_edits(),
        FreeRepair::BiasCorrection => has_narrow_weights && goal.allows(Technique::BiasCorrection),
    };
    use FreeRepair::*;
    [
        PerChannel,
        RefittedRanges,
        Equalization,
        LeastErrorRanges,
        BiasCorrection,
    ]
    .into_iter()
    .filter(applies)
    .collect()
}

impl Search<'_> {
    pub(super) fn keep_if_better(
        &mut self,
        what: &str,
        best: Candidate,
        next: Candidate,
        min_gain_db: f64,
    ) -> Result<Candidate> {
        match next
            .bytes
            .filter(|_| self.gain_db(&best, &next) > min_gain_db)
        {
            Some(_) if self.fits(&best, &next) => return self.record(what, next),
            Some(bytes) => self.oversized.push(Oversized {
                what: what.into(),
                bytes,
                measured: next.measured,
            }),
            None => {}
        }
        Ok(best)
    }

    /// SQNR is judged before a detector's selection, so only its boxes tell what the quantizers after that do.
    pub(super) async fn unround_selection(&mut self, best: Candidate) -> Result<Candidate> {
        let Context {
            goal,
            aim,
            scheduler,
            ..
        } = self.context;
        let is_wanted = scheduler.engine.comparison()?.has_stand_ins()
            && goal.tool == Tool::Quantscope
            && goal.allows(Technique::Float);
        let Some(edits) = best.recipe.edits.clone().filter(|_| is_wanted) else {
            return Ok(best);
        };
        let (what, edits) = (
            "Left the tensors after the selection in float",
            Some(Edits {
                float_after_selection: true,
                ..edits
            }),
        );
        let next = self
            .attempt(
                what,
                Recipe {
                    edits,
                    ..best.recipe.clone()
                },
            )
            .await?;
        let is_no_worse = aim.recovered(&next.measured) >= aim.recovered(&best.measured)
            && next.bytes != best.bytes;
        self.keep_if_better(
            what,
            best,
            next,
            if is_no_worse { -SAME_DB } else { SAME_DB },
        )
    }

    /// The smallest that still masks, which the float model alone tells.
    pub(super) async fn shrink_masks(&mut self, best: Candidate) -> Result<Candidate> {
        let Context {
            goal,
            scheduler,
            searched,
            ..
        } = self.context;
        let float = &scheduler.engine.comparison()?.float().graph;
        let is_wanted = goal.allows(Technique::SmallerMask)
            && (best.recipe.scheme.needs_calibration() || best.recipe.scheme.bits()[0] == 16);
        let least_db = goal
            .target
            .filter(|_| goal.metric.is_none())
            .unwrap_or(0.0)
            .max(MIN_MASK_AIM_DB)
            + MASK_ROOM_DB;
        for size in MASK_SIZES
            .into_iter()
            .filter(|&size| is_wanted && !masks::constants_beyond(float, size).is_empty())
        {
            let sample_set = SampleSet {
                mask_size: Some(size),
                ..searched.clone()
            };
            let floats = scheduler
                .try_out("Trying a smaller mask", &sample_set, vec![Vec::new()])
                .await?;
            if floats
                .iter()
                .all(|float| float.as_ref().is_ok_and(|float| sqnr_db(float) >= least_db))
            {
                let what = format!("A mask constant of -{size}");
                let next = self
                    .attempt(
                        &what,
                        Recipe {
                            mask_size: Some(size),
                            ..best.recipe.clone()
                        },
                    )
                    .await?;
                // Other faults can hide its gain. Afresh, it may let masks be quantized that stayed in float.
                let has_mask_fault = self
                    .faults
                    .found
                    .iter()
                    .any(|fault| fault.finding.cause == Cause::MaskConstant);
                let min_gain_db =
                    if has_mask_fault || best.leaves_floats || best.recipe.edits.is_none() {
                        -SAME_DB
                    } else {
                        SAME_DB
                    };
                return self.keep_if_better(&what, best, next, min_gain_db);
            }
        }
        Ok(best)
    }

    /// Those that do the most harm come first.
    fn per_tensor_weights(&self) -> Result<Vec<String>> {
        let quantizers = &self.context.scheduler.engine.lifted()?.spec.quantizers;
        let harms = HashMap::<&str, f64>::from_iter(
            quantizers
                .iter()
                .map(|fake_quant| &*fake_quant.tensor)
                .zip(self.faults.harms.iter().copied()),
        );
        let (mut names, harm) = (
            self.context.editor.per_tensor_weights()?,
            |name: &String| harms.get(name.as_str()).copied().unwrap_or(0.0),
        );
        tiny_sort::stable::sort_by(&mut names, |a, b| harm(b).total_cmp(&harm(a)));
        Ok(names)
    }

    /// With a scale for each channel of as many weights as the size allows.
    async fn try_per_channel(&mut self, mut best: Candidate) -> Result<Candidate> {
        let (what, mut names, steps) = (
            FreeRepair::PerChannel.name(),
            self.per_tensor_weights()?,
            self.steps.len(),
        );
        names.retain(|name| {
            best.recipe
                .edits
                .as_ref()
                .is_some_and(|edits| !edits.per_channel.contains(name))
        });
        while !names.is_empty() && self.steps.len() == steps {
            let mut recipe = best.recipe.clone();
            recipe
                .edits
                .iter_mut()
                .for_each(|edits| edits.per_channel.extend(names.iter().cloned()));
            let next = self.attempt(what, recipe).await?;
            let tries_fewer = !self.fits(&best, &next) && self.context.editor.takes_single_edits();
            names.truncate(if tries_fewer { names.len() / 2 } else { 0 });
            best = self.keep_if_better(what, best, next, SAME_DB)?;
        }
        Ok(best)
    }

    async fn try_freely(&mut self, repair: FreeRepair, best: Candidate) -> Result<Candidate> {
        let mut recipe = best.recipe.clone();
        match (repair, &mut recipe.edits) {
            (FreeRepair::PerChannel, Some(_)) => return self.try_per_channel(best).await,
            (FreeRepair::PerChannel, None) => recipe.per_tensor = false,
            (FreeRepair::RefittedRanges, Some(edits))
                if edits.recalibrate == Recalibration::None =>
            {
                edits.recalibrate = Recalibration::Misfits
            }
            (FreeRepair::RefittedRanges, _) => return Ok(best),
            (FreeRepair::Equalization, _) => recipe.equalize = true,
            (FreeRepair::BiasCorrection, _) => recipe.correct_bias = true,
            (FreeRepair::LeastErrorRanges, edits) => {
                edits
                    .iter_mut()
                    .for_each(|edits| edits.recalibrate = Recalibration::All);
                recipe.calibration = Calibration::Mse;
            }
        }
        let next = self.attempt(repair.name(), recipe).await?;
        self.keep_if_better(repair.name(), best, next, repair.min_gain_db())
    }

    pub(super) async fn repair_freely(&mut self, mut best: Candidate) -> Result<Candidate> {
        for repair in std::mem::take(&mut self.untaken) {
            let steps = self.steps.len();
            let is_ample = self.suffices(&best)
                && self
                    .context
                    .aim
                    .missing_db(&best.measured)
                    .is_some_and(|missing| missing < -AMPLE_DB);
            if !is_ample {
                best = self.try_freely(repair, best).await?;
            }
            self.untaken
                .extend((self.steps.len() == steps).then_some(repair));
        }
        Ok(best)
    }
}
