//! Each task's smooth loss, which harm is ranked by.

use super::choose::Ending;
use super::language::LanguageModel;
use super::{Judge, Kind};
use crate::compare::objective::Term;
use crate::data::Dataset;
use crate::error::Result;
use crate::report::TaskLoss;
use crate::tensor::Tensor;

impl Judge {
    /// If the task's outputs are known to be logits.
    pub fn class_axis(&self) -> Option<usize> {
        match &self.kind {
            Kind::Classes(_, Some(Ending::Linear)) | Kind::Spans { .. } => Some(1),
            Kind::Tokens(_) => Some(2),
            Kind::Speech(recognizer) if recognizer.is_ctc() => Some(2),
            Kind::Segmentation(segmenter)
                if segmenter.has_distributions() && segmenter.ending == Ending::Linear =>
            {
                segmenter.class_axis
            }
            _ => None,
        }
    }

    pub fn loss(&self) -> Option<TaskLoss> {
        match &self.kind {
            Kind::Classes(_, Some(Ending::Softmax)) => Some(TaskLoss::Kl),
            Kind::Segmentation(segmenter) if segmenter.has_distributions() => Some(TaskLoss::Kl),
            Kind::Embedding => Some(TaskLoss::CosineDistance),
            Kind::Detection(detector) if detector.has_objective() => Some(TaskLoss::BoxError),
            _ => self.class_axis().map(|_| TaskLoss::Kl),
        }
    }

    /// One for each of the task's outputs, and what their sum is a mean over. The task must have a loss.
    pub fn terms(
        &self,
        (dataset, sample): (&Dataset, usize),
        inputs: &[Tensor],
        float: &[Tensor],
    ) -> Result<(Vec<Term>, usize)> {
        let (rows, shape) = (self.rows(float), float[0].shape());
        let mask = self
            .mask
            .map(|input| inputs[input].to_vec::<f32>())
            .transpose()?;
        let counted = mask.map(|mask| Vec::from_iter(mask.iter().map(|&value| value != 0.0)));
        Ok(match &self.kind {
            Kind::Classes(_, Some(Ending::Softmax)) => {
                (vec![Term::probabilities(&float[0])?], rows)
            }
            Kind::Spans { .. } => {
                let term = |_| Term::Logits {
                    axis: 1,
                    counted_rows: None,
                    counted_classes: counted.clone(),
                };
                (float.iter().map(term).collect(), 2 * rows)
            }
            Kind::Embedding => match *shape {
                [_, _, width @ (2..)] => (vec![Term::Pooled { width, counted }], rows),
                _ => (
                    vec![Term::Pooled {
                        width: (float[0].count() / rows.max(1)).max(1),
                        counted: None,
                    }],
                    rows,
                ),
            },
            Kind::Tokens(model) => {
                let (mut counted, length) = (Vec::new(), shape.get(1).copied().unwrap_or(1));
                for (row, item) in dataset.items(sample, rows)?.iter().take(rows).enumerate() {
                    counted.extend(LanguageModel::counted(
                        &model.tokens(inputs, row, item)?,
                        length,
                    ));
                }
                // The repeats that fill a last batch have no item.
                counted.resize(rows * length, false);
                let count = counted.iter().filter(|&&counts| counts).count();
                (vec![Term::logits(2, Some(counted))], count)
            }
            Kind::Detection(detector) => detector.terms(float)?,
            Kind::Segmentation(segmenter) => segmenter
                .term(&float[0])
                .map(|(term, count)| (vec![term], count))?,
            Kind::Speech(_) => (vec![Term::logits(2, None)], shape.iter().take(2).product()),
            Kind::Classes(..) | Kind::Unknown => (vec![Term::logits(1, None)], rows),
        })
    }
}
