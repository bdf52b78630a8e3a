//! Scores what the gate judges: each output as a whole, and by its parts.

use super::parts::Parts;
use super::score::{Score, Scoring};
use super::selection::{Matching, Table};
use super::sums::Sums;
use super::tap::Tap;
use super::totals::Sum;
use crate::align::Skeleton;
use crate::error::Result;
use crate::graph::{Dim, Graph, Primitive, Role};
use crate::logits::centred_moments;
use crate::report::{Output, Part};
use crate::tensor::Tensor;
use quantscope_kernels::Moments;

/// A wider last axis is one of features or classes, unless it is a selection's.
const MAX_COLUMNS: usize = 16;
const MAX_SELECTION_COLUMNS: usize = 128;
/// Fewer rows do not show how large a column is.
const MIN_ROWS: usize = 8;
/// Columns mean different things if their sizes are this far apart, with none in between.
const UNLIKE_SIZES: f64 = 10.0;

/// An output of the float model, or a float tensor that stands in for a discrete one.
pub struct Judged {
    pub tap: Tap,
    pub parts: Parts,
    /// If the graph shows no parts, each of so many columns is scored, in case the values do.
    columns: usize,
    /// If it holds logits.
    pub class_axis: Option<usize>,
}

/// A judged tensor on one sample.
#[derive(Clone)]
pub struct Sampled {
    pub reference: Tensor,
    pub other: Tensor,
    /// See [`Parts::numbers`].
    pub numbers: Vec<Option<u32>>,
}

fn column_count(float: &Skeleton, tap: &Tap) -> Option<usize> {
    let value = &float.graph.values[tap.values[0]];
    let shape = &float.probe.facts[tap.values[0]]
        .as_ref()
        .filter(|_| float.is_real(tap.values[0]))?
        .shape;
    let declared = value
        .declared
        .as_ref()
        .and_then(|declared| declared.shape.as_ref()?.last());
    let maker = float.signal_of[tap.values[0]].and_then(|signal| float.signals[signal].producer);
    // A class or a channel may well be near zero on all of the data.
    let may_vanish = maker.map(|op| float.node(op)).is_some_and(|node| {
        node.role == Role::Clamp
            || node
                .primitives()
                .any(|step| matches!(step, Primitive::Softmax { .. }))
    });
    let most = match tap.scoring {
        Scoring::Selection { entries, .. } if entries.axis + 2 == shape.len() => {
            MAX_SELECTION_COLUMNS
        }
        Scoring::Numbers { .. } if !may_vanish && !matches!(declared, Some(Dim::Dynamic(_))) => {
            MAX_COLUMNS
        }
        _ => 0,
    };
    shape
        .last()
        .copied()
        .filter(|width| (2..=most).contains(width))
}

/// The columns of each size, if there are several sizes. All that stay within 1, as probabilities do, are of one.
fn unlike_columns(columns: &[Sums]) -> Vec<Vec<usize>> {
    let mut sized = Vec::from_iter(
        columns
            .iter()
            .map(Sums::root_mean_square)
            .zip(0..)
            .filter(|(size, _)| *size > 0.0),
    );
    tiny_sort::stable::sort_by(&mut sized, |a, b| a.0.total_cmp(&b.0));
    let groups =
        sized.chunk_by(|(smaller, _), (larger, _)| *larger <= (UNLIKE_SIZES * smaller).max(1.0));
    let mut groups =
        Vec::from_iter(groups.map(|group| Vec::from_iter(group.iter().map(|(_, column)| *column))));
    groups
        .iter_mut()
        .for_each(|group| tiny_sort::stable::sort(group));
    tiny_sort::stable::sort(&mut groups);
    if groups.len() > 1 { groups } else { Vec::new() }
}

fn column_name(tensor: &str, columns: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}:{}", last + 1),
        _ => run[0].to_string(),
    };
    format!(
        "{tensor}[..., {}]",
        Vec::from_iter(columns.chunk_by(|a, b| a + 1 == *b).map(run)).join(", ")
    )
}

impl Judged {
    pub fn new(float: &Skeleton, joined: &[[bool; 2]], tap: Tap) -> Judged {
        let parts = if float.is_real(tap.values[0]) {
            Parts::find(float, joined, tap.values[0])
        } else {
            Parts::default()
        };
        let columns = column_count(float, &tap)
            .filter(|_| parts.leaves.len() < 2)
            .unwrap_or(0);
        let (name, shape) = (
            float.graph.public_name(tap.values[0]),
            float.probe.facts[tap.values[0]]
                .as_ref()
                .map(|facts| &facts.shape[..]),
        );
        let class_axis = match shape {
            Some(shape @ ([_, (2..)] | [_, _, (2..)]))
                if name.to_lowercase().contains("logit") && tap.scoring.is_numbers() =>
            {
                Some(shape.len() - 1)
            }
            _ => None,
        };
        Judged {
            tap,
            parts,
            columns,
            class_axis,
        }
    }

    /// The whole, each part, each column, and logits with their means removed.
    pub fn score_count(&self) -> usize {
        1 + self.parts.leaves.len() + self.columns + usize::from(self.class_axis.is_some())
    }

    fn table(
        &self,
        Sampled {
            reference,
            other,
            numbers,
        }: &Sampled,
    ) -> Result<Option<Table>> {
        let Scoring::Selection { entries, .. } = self.tap.scoring else {
            return Ok(None);
        };
        let is_discrete = |place: usize| {
            numbers
                .get(place)
                .copied()
                .flatten()
                .is_some_and(|part| self.parts.leaves[part as usize].is_discrete)
        };
        Table::new([reference, other], entries, is_discrete)
    }

    /// `values` has each place of the reference that counts, with what the two sides hold there.
    fn score_pieces(
        &self,
        sampled: &Sampled,
        values: impl Iterator<Item = (usize, [f64; 2])>,
    ) -> Vec<Score> {
        let (parts, has_columns) = (
            self.parts.leaves.len(),
            sampled.reference.shape().last() == Some(&self.columns),
        );
        let mut pieces = vec![(Moments::default(), 0, 0); parts + self.columns];
        for (place, [reference, other]) in values {
            let part = sampled
                .numbers
                .get(place)
                .map(|part| part.map(|part| part as usize));
            let column = (has_columns && part != Some(None)).then(|| parts + place % self.columns);
            for piece in part.flatten().into_iter().chain(column) {
                let (moments, agreed, count) = &mut pieces[piece];
                moments.add(reference, other);
                (*agreed, *count) = (
                    *agreed + usize::from(reference.round() == other.round()),
                    *count + 1,
                );
            }
        }
        let score = |(moments, agreed, count): &(Moments, usize, usize)| {
            Score::of_sums(Sums::new(moments, *count)).with_agreement(*agreed, *count)
        };
        pieces.iter().map(score).collect()
    }

    fn score_by_place(&self, sampled: &Sampled) -> Result<Vec<Score>> {
        let Sampled {
            reference, other, ..
        } = sampled;
        let mut scores = vec![Score::of(reference, other, self.tap.scoring)?];
        if reference.count() != other.count() {
            return Ok(scores);
        }
        if self.parts.leaves.len() + self.columns > 0 {
            let mask = self.tap.scoring.mask(reference)?;
            let values = reference
                .to_vec::<f64>()?
                .into_iter()
                .zip(other.to_vec::<f64>()?)
                .map(<[f64; 2]>::from);
            let is_shown = |(_, [f, q]): &(usize, [f64; 2])| {
                mask.is_none_or(|mask| !mask.hides(*f as f32, *q as f32))
            };
            scores.extend(self.score_pieces(sampled, values.enumerate().filter(is_shown)));
        }
        if let Some(axis) = self.class_axis {
            let (moments, count) = centred_moments([reference, other], axis)?;
            scores.push(Score::of_sums(Sums::new(&moments, count)));
        }
        Ok(scores)
    }

    /// From its [`Judged::score_count`] sums.
    pub fn report(&self, graph: &Graph, sums: &[Sum]) -> Output {
        let (name, (whole, pieces)) =
            (graph.name(self.tap.values[0]), (&sums[0].score, &sums[1..]));
        let (of_parts, of_columns) = pieces.split_at(self.parts.leaves.len());
        let (of_columns, centred) = of_columns.split_at(self.columns);
        // Rows that are flat in the float model have no signal to lose.
        let centred = centred
            .first()
            .filter(|sum| sum.score.all.root_mean_square() > 0.0)
            .map(|sum| sum.score.sqnr_db());
        let parts = self
            .parts
            .leaves
            .iter()
            .zip(of_parts)
            .filter(|(_, sum)| sum.score.all.values() > 0)
            .map(|(leaf, sum)| Part {
                tensor: graph.name(leaf.value).into(),
                total: sum.score.metrics(if leaf.is_discrete {
                    Scoring::Positions
                } else {
                    Scoring::NUMBERS
                }),
            });
        let min_rows = if self.tap.scoring.is_numbers() {
            MIN_ROWS
        } else {
            1
        };
        let columns = Vec::from_iter(
            of_columns
                .iter()
                .map(|sum| sum.score.all)
                .filter(|sums| sums.values() >= min_rows),
        );
        let groups = if columns.len() == self.columns {
            unlike_columns(&columns)
        } else {
            Vec::new()
        };
        let groups = groups.into_iter().map(|group| Part {
            tensor: column_name(name, &group),
            total: Sums::joined(&Vec::from_iter(group.iter().map(|&column| columns[column])))
                .metrics(),
        });
        Output::new(
            name,
            whole.metrics(self.tap.scoring),
            parts.chain(groups).collect(),
            Vec::new(),
        )
        .with_centred(centred)
    }
}

/// All scores of all judged tensors, in order. Selections with equally many entries are matched as one table, so that a box
/// must keep its score and its class. `in_order` says that both models picked the same entries.
pub fn score_outputs(
    judged: &[Judged],
    sampled: &[Option<Sampled>],
    in_order: bool,
) -> Result<Vec<Score>> {
    let table = |(judged, sampled): (&Judged, &Option<Sampled>)| {
        sampled
            .as_ref()
            .map_or(Ok(None), |sampled| judged.table(sampled))
    };
    let tables = judged
        .iter()
        .zip(sampled)
        .map(table)
        .collect::<Result<Vec<_>>>()?;
    let mut scores = Vec::new();
    for ((judged, sampled), table) in judged.iter().zip(sampled).zip(&tables) {
        let end = scores.len() + judged.score_count();
        match (sampled, judged.tap.scoring) {
            (Some(sampled), Scoring::Selection { .. }) => {
                let is_alike = |other: &&Table| {
                    table
                        .as_ref()
                        .is_some_and(|first| first.extent() == other.extent())
                };
                let matching = Matching::of(
                    &Vec::from_iter(tables.iter().flatten().filter(is_alike)),
                    in_order,
                );
                scores.push(Score::of_selection(
                    [&sampled.reference, &sampled.other],
                    table.as_ref(),
                    &matching,
                )?);
                scores.extend(
                    table
                        .iter()
                        .flat_map(|table| judged.score_pieces(sampled, table.matched(&matching))),
                );
            }
            (Some(sampled), _) => scores.extend(judged.score_by_place(sampled)?),
            (None, _) => {}
        }
        scores.resize(end, Score::default());
    }
    Ok(scores)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(sizes: &[f64]) -> Vec<Vec<usize>> {
        unlike_columns(&Vec::from_iter(
            sizes
                .iter()
                .map(|&size| Sums::of_pairs([[size; 2]].into_iter())),
        ))
    }

    #[test]
    fn columns_are_parts_only_if_their_sizes_are_far_apart() {
        assert_eq!(
            groups(&[300.0, 200.0, 0.5, 90.0, 1e-4]),
            [vec![0, 1, 3], vec![2, 4]]
        );
        assert!(groups(&[3.0, 20.0, 0.5]).is_empty() && groups(&[0.9, 1e-5, 0.0]).is_empty());
        assert_eq!(column_name("y", &[0, 1, 3]), "y[..., 0:2, 3]");
    }
}
