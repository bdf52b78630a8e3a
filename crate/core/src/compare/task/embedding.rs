//! Embeddings: the cosine to the float model's.

use super::super::objective;
use super::super::score::{Score, Scoring};
use super::{Answer, Answers};
use crate::error::Result;
use crate::tensor::{DType, Tensor};

/// A vector as it is, or the sum of the tokens that count, which has the direction of their mean.
fn pooled(output: &Tensor, mask: Option<&[f32]>) -> Result<Tensor> {
    let &[_, _, width @ (2..)] = output.shape() else {
        return Ok(output.clone());
    };
    let counted = mask.map(|mask| mask.iter().map(|&value| value != 0.0).collect());
    let sums = objective::pooled(output, width, &counted)?.swap_remove(0);
    Tensor::new(DType::F64, &[width], sums)
}

pub fn judge(mask: Option<&[f32]>, sides: &[Vec<Tensor>]) -> Result<Answers> {
    let reference = pooled(&sides[0][0], mask)?;
    let answer = |(side, outputs): (usize, &Vec<Tensor>)| {
        let cosine = Score::of(&reference, &pooled(&outputs[0], mask)?, Scoring::NUMBERS)?
            .metrics(Scoring::NUMBERS)
            .cosine
            .0;
        let words = if side == 0 {
            String::new()
        } else {
            format!("cosine {cosine:.5}")
        };
        Ok(Answer::new(words, vec![cosine]))
    };
    Ok(Answers::Whole {
        class: None,
        sides: sides
            .iter()
            .enumerate()
            .map(answer)
            .collect::<Result<_>>()?,
    })
}
