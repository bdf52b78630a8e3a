//! Einsum, as a chain of batched matrix products.

use super::{matmul::matmul, reduce::reduce};
use crate::error::Result;
use crate::graph::Reduce;
use crate::tensor::{Tensor, shape};

/// A letter's code, or a small number for an axis of the ellipsis, counted from the right.
type Label = u32;

struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

fn parse(text: &str, ellipsis_axes: usize) -> Result<Vec<Label>> {
    let (before, after, dots) = text
        .split_once("...")
        .map_or((text, "", 0), |(a, b)| (a, b, ellipsis_axes));
    ensure!(
        before
            .chars()
            .chain(after.chars())
            .all(|c| c.is_ascii_alphabetic()),
        "\"{text}\" is not an einsum term"
    );
    Ok(before
        .chars()
        .map(Label::from)
        .chain((0..dots as Label).rev())
        .chain(after.chars().map(Label::from))
        .collect())
}

impl Term {
    /// A repeated label takes the diagonal.
    fn new(tensor: Tensor, text: &str) -> Result<Term> {
        let written = parse(
            text,
            tensor.rank().saturating_sub(text.replace('.', "").len()),
        )?;
        ensure!(
            written.len() == tensor.rank(),
            "\"{text}\" does not fit shape {:?}",
            tensor.shape()
        );
        let (mut labels, mut sizes, mut strides) = (Vec::new(), Vec::new(), Vec::<isize>::new());
        for ((label, &size), stride) in written
            .into_iter()
            .zip(tensor.shape())
            .zip(shape::strides(tensor.shape()))
        {
            if let Some(first) = labels.iter().position(|&seen| seen == label) {
                ensure!(
                    sizes[first] == size,
                    "\"{text}\" repeats a label on axes of different sizes"
                );
                strides[first] += stride as isize;
            } else {
                labels.push(label);
                sizes.push(size);
                strides.push(stride as isize);
            }
        }
        Ok(Term {
            tensor: tensor.view(0, &sizes, &strides)?.real()?,
            labels,
        })
    }

    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&known| known == label)
    }

    fn sizes(&self, labels: &[Label]) -> Vec<usize> {
        labels
            .iter()
            .filter_map(|&label| self.axis(label))
            .map(|axis| self.tensor.shape()[axis])
            .collect()
    }

    fn labels_where(&self, keep: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(keep).collect()
    }

    /// Puts `labels` in order, and sums over the other axes.
    fn arrange(&self, labels: &[Label]) -> Result<Tensor> {
        let rest = self.labels_where(|label| !labels.contains(label));
        let order: Vec<usize> = labels
            .iter()
            .chain(&rest)
            .filter_map(|&label| self.axis(label))
            .collect();
        ensure!(
            order.len() == self.labels.len() && order.len() == labels.len() + rest.len(),
            "its output labels do not fit its inputs"
        );
        let summed: Vec<i64> = (labels.len() as i64..order.len() as i64).collect();
        let ordered = self.tensor.transpose(&order)?;
        if summed.is_empty() {
            Ok(ordered)
        } else {
            reduce(Reduce::Sum, &ordered, &summed, false, true)
        }
    }

    fn multiply(&self, other: &Term, needed: &[Label]) -> Result<Term> {
        let batch =
            self.labels_where(|label| other.labels.contains(label) && needed.contains(label));
        let summed =
            self.labels_where(|label| other.labels.contains(label) && !needed.contains(label));
        let rows =
            self.labels_where(|label| !other.labels.contains(label) && needed.contains(label));
        let columns =
            other.labels_where(|label| !self.labels.contains(label) && needed.contains(label));
        let as_matrices = |term: &Term, first: &[Label], second: &[Label]| {
            let matrix = [first, second].map(|labels| term.sizes(labels).iter().product());
            term.arrange(&[&batch, first, second].concat())?
                .reshape(&[&term.sizes(&batch)[..], &matrix].concat())
        };
        let product = matmul(
            as_matrices(self, &rows, &summed)?,
            as_matrices(other, &summed, &columns)?,
            false,
            false,
        )?;
        let shape = [
            &product.shape()[..batch.len()],
            &self.sizes(&rows),
            &other.sizes(&columns),
        ]
        .concat();
        Ok(Term {
            tensor: product.reshape(&shape)?,
            labels: [batch, rows, columns].concat(),
        })
    }
}

/// The terms of the inputs, and that of the output, which an equation may leave out.
pub fn sides(equation: &str) -> (String, String) {
    let equation = equation.replace(' ', "");
    let used_once = ('A'..='z').filter(|&letter| equation.matches(letter).count() == 1);
    let implied = format!("...{}", String::from_iter(used_once));
    let (left, right) = equation.split_once("->").unwrap_or((&equation, &implied));
    (left.into(), right.into())
}

pub fn einsum(equation: &str, inputs: Vec<Tensor>) -> Result<Tensor> {
    let (left, right) = sides(equation);
    ensure!(
        left.split(',').count() == inputs.len(),
        "\"{equation}\" does not fit {} inputs",
        inputs.len()
    );
    let terms = inputs
        .into_iter()
        .zip(left.split(','))
        .map(|(tensor, text)| Term::new(tensor, text));
    let mut terms = terms.collect::<Result<Vec<_>>>()?;
    let all = terms.iter().flat_map(|term| &term.labels);
    let ellipsis_axes = all
        .filter(|&&label| label < 'A'.into())
        .max()
        .map_or(0, |&last| last as usize + 1);
    let output = parse(&right, ellipsis_axes)?;
    let mut product = terms.remove(0);
    for (index, term) in terms.iter().enumerate() {
        let later = terms[index + 1..].iter().flat_map(|term| &term.labels);
        product = product.multiply(term, &later.chain(&output).copied().collect::<Vec<_>>())?;
    }
    product.arrange(&output)
}
