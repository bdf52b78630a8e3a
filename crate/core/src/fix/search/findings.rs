//! Repairs each finding at its source, in the user's own model.

use super::Search;
use crate::choice::Choice;
use crate::diagnose::Repairable;
use crate::error::Result;
use crate::fix::Technique;
use crate::fix::candidate::Candidate;
use crate::quant_type::Range;
use crate::recipe::{Edits, RangeEdit, Recalibration, Recipe};
use crate::report::{Cause, QuantizerKind, Tool};

const MIN_GAIN_DB: f64 = 0.1;
/// A repair is left out if the others do this much better without it.
const HARMFUL_DB: f64 = 0.3;
/// The others are repaired too, but not tried apart.
const MAX_TRIED_APART: usize = 8;

impl Search<'_> {
    fn add_edits(&self, edits: &mut Edits, fault: &Repairable) -> Result<()> {
        let (context, cause) = (self.context, fault.finding.cause);
        let is_written = context.goal.tool == Tool::Quantscope;
        if cause == Cause::GraphMismatch {
            edits
                .restored
                .extend(fault.layers.iter().filter(|_| is_written).cloned());
            return Ok(());
        }
        let quantizers = &context.scheduler.engine.lifted()?.spec.quantizers;
        let is_sound = |index: &&usize| {
            self.faults
                .found
                .iter()
                .flat_map(|fault| &fault.edits)
                .all(|(other, _)| other != *index)
        };
        for (index, replacement) in &fault.edits {
            let fake_quant = &quantizers[*index];
            let (tensor, params) = (
                fake_quant.tensor.clone(),
                replacement.as_ref().and_then(|new| new.params()),
            );
            match (fake_quant.kind, cause) {
                (QuantizerKind::Activation, _) if context.editor.takes_single_edits() => {
                    let refitted = params
                        .filter(|params| params.code.bits() == fake_quant.bits())
                        .map(Range::of_params);
                    // The diagnosis has seen fewer samples, and left no room for others.
                    edits
                        .ranges
                        .extend(refitted.map(|Range { low, high }| RangeEdit {
                            tensor,
                            range: (cause != Cause::Clipping).then_some([low, high]),
                        }));
                    let sources = context.editor.sources_of_range(*index).iter();
                    for &source in sources.filter(|_| refitted.is_some()).filter(is_sound) {
                        let tensor = quantizers[source].tensor.clone();
                        if edits.ranges.iter().all(|edit| edit.tensor != tensor) {
                            edits.ranges.push(RangeEdit {
                                tensor,
                                range: None,
                            });
                        }
                    }
                }
                (QuantizerKind::Weight, Cause::WeightRange)
                    if context.goal.allows(Technique::PerChannel)
                        && context.editor.takes_single_edits() =>
                {
                    edits.per_channel.push(tensor)
                }
                (
                    QuantizerKind::Weight | QuantizerKind::Bias,
                    Cause::WeightRange | Cause::WeightMismatch | Cause::BiasOverflow,
                ) => edits.requantized.push(tensor),
                _ => {}
            }
        }
        Ok(())
    }

    fn with_repairs(&self, recipe: &Recipe, faults: &[&Repairable]) -> Result<Recipe> {
        let mut edits = recipe.edits.clone().unwrap_or_default();
        faults
            .iter()
            .try_for_each(|fault| self.add_edits(&mut edits, fault))?;
        Ok(Recipe {
            edits: Some(edits),
            ..recipe.clone()
        })
    }

    /// Ranges that were calibrated on a faulty graph or on wrong weights may fit the repaired model badly.
    async fn try_repairs(&mut self, start: &Recipe, faults: &[&Repairable]) -> Result<Candidate> {
        let mut recipe = self.with_repairs(start, faults)?;
        let plain = self
            .attempt("repairing the findings", recipe.clone())
            .await?;
        let is_mismatch = |fault: &&Repairable| {
            matches!(
                fault.finding.cause,
                Cause::GraphMismatch | Cause::WeightMismatch
            )
        };
        let Some(edits) = recipe.edits.as_mut().filter(|edits| {
            edits.recalibrate == Recalibration::None && faults.iter().any(is_mismatch)
        }) else {
            return Ok(plain);
        };
        edits.recalibrate = Recalibration::Misfits;
        let refitted = self.attempt("repairing the findings", recipe).await?;
        Ok(if self.gain_db(&plain, &refitted) > 1.0 {
            refitted
        } else {
            plain
        })
    }

    /// All together first, since one fault can hide what repairing another gains.
    pub(super) async fn repair_findings(&mut self, best: Candidate) -> Result<Candidate> {
        let (start, mut faults) = (best.recipe.clone(), Vec::new());
        for fault in self.faults.found.iter().filter(|fault| {
            start.edits.is_some()
                && (fault.finding.cause != Cause::MaskConstant || start.mask_size.is_none())
        }) {
            faults.extend((self.with_repairs(&start, &[fault])? != start).then_some(fault));
        }
        if faults.is_empty() {
            return Ok(best);
        }
        let mut repaired = self.try_repairs(&start, &faults).await?;
        for index in (0..faults.len().min(MAX_TRIED_APART)).rev() {
            if faults.len() > 1 {
                let others = [&faults[..index], &faults[index + 1..]].concat();
                let fewer = self.try_repairs(&start, &others).await?;
                if self.gain_db(&repaired, &fewer) > HARMFUL_DB && self.fits(&best, &fewer)
                    || !self.fits(&best, &repaired)
                {
                    (repaired, faults) = (fewer, others);
                }
            }
        }
        let mut causes = Vec::from_iter(faults.iter().map(|fault| fault.finding.cause.key()));
        tiny_sort::stable::sort(&mut causes);
        causes.dedup();
        self.keep_if_better(
            &format!("Repaired {}", causes.join(", ")),
            best,
            repaired,
            MIN_GAIN_DB,
        )
    }
}
