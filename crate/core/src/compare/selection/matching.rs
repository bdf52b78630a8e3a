//! Finds the entries that two selections share, in any order and without their padding.

use super::Entries;
use crate::error::Result;
use crate::tensor::{Tensor, shape};

/// Two entries are the same one if they differ by no more than this share of their columns' sizes, as a root mean square.
const MAX_DISTANCE: f64 = 0.2;
/// So many real columns are enough to tell wide entries apart.
const MAX_KEY_COLUMNS: usize = 16;
/// Past this many pairs of entries, each is tried only against its neighbours in sorted order.
const MAX_CANDIDATES: usize = 1 << 17;
const MIN_NEIGHBOURS: usize = 4;

/// One side's values, as `[outer, entries, inner]`.
struct Side {
    values: Vec<f64>,
    entries: usize,
}

/// Both sides of one selection.
pub struct Table {
    sides: [Side; 2],
    batches: usize,
    /// The leading indices that belong to one entry.
    outer: usize,
    inner: usize,
    /// For each column: it holds classes or indices, which must be equal.
    is_discrete: Vec<bool>,
}

/// A table, and a column of it.
type Column<'a> = (&'a Table, usize);

#[derive(Default)]
pub struct Matching {
    /// The batch, and the entry on each side.
    pairs: Vec<(usize, [usize; 2])>,
    /// Those of the side that has more.
    pub entries: usize,
}

impl Table {
    /// `None` if the shapes differ in more than their number of entries. `is_discrete` is asked of places in the reference.
    pub fn new(
        [reference, other]: [&Tensor; 2],
        Entries { axis, is_batched }: Entries,
        is_discrete: impl Fn(usize) -> bool,
    ) -> Result<Option<Table>> {
        let (own, theirs) = (reference.shape(), other.shape());
        let differing =
            Vec::from_iter((0..own.len()).filter(|&axis| theirs.get(axis) != Some(&own[axis])));
        let axis = differing.first().copied().unwrap_or(axis);
        if own.len() != theirs.len() || differing.len() > 1 || axis >= own.len() {
            return Ok(None);
        }
        let (leading, _, inner) = shape::around(own, axis);
        let (batches, outer) = if is_batched {
            (leading, 1)
        } else {
            (1, leading)
        };
        let side = |tensor: &Tensor| {
            Ok(Side {
                values: tensor.to_vec()?,
                entries: tensor.shape()[axis],
            })
        };
        let table = Table {
            sides: [side(reference)?, side(other)?],
            batches,
            outer,
            inner,
            is_discrete: Vec::new(),
        };
        let of_column =
            |column| !reference.dtype().is_float() || is_discrete(table.place(0, 0, 0, column));
        Ok(Some(Table {
            is_discrete: (0..outer * inner).map(of_column).collect(),
            ..table
        }))
    }

    /// Tables that agree in this describe the same entries, as a detector's boxes, scores and classes do.
    pub fn extent(&self) -> [usize; 3] {
        [self.batches, self.sides[0].entries, self.sides[1].entries]
    }

    fn place(&self, side: usize, batch: usize, entry: usize, column: usize) -> usize {
        let leading = batch * self.outer + column / self.inner;
        (leading * self.sides[side].entries + entry) * self.inner + column % self.inner
    }

    fn value(&self, side: usize, batch: usize, entry: usize, column: usize) -> f64 {
        self.sides[side].values[self.place(side, batch, entry, column)]
    }

    /// Each value of the matched entries: its place in the reference, and what the two sides hold.
    pub fn matched<'a>(
        &'a self,
        matching: &'a Matching,
    ) -> impl Iterator<Item = (usize, [f64; 2])> + 'a {
        matching.pairs.iter().flat_map(move |&(batch, entries)| {
            (0..self.is_discrete.len()).map(move |column| {
                let values = [0, 1].map(|side| self.value(side, batch, entries[side], column));
                (self.place(0, batch, entries[0], column), values)
            })
        })
    }
}

/// What an entry is known by.
#[derive(Clone, PartialEq)]
struct Key {
    entry: usize,
    discrete: Vec<i64>,
    real: Vec<f64>,
}

impl Key {
    fn holds_the_same(&self, other: &Key) -> bool {
        self.discrete == other.discrete && self.real == other.real
    }

    /// Zeros and -1 are what exporters pad with. A class or an index of 0 by itself is a real one.
    fn is_blank(&self) -> bool {
        let is_filler = |value: f64| value == 0.0 || value == -1.0;
        self.real.iter().all(|&value| is_filler(value))
            && self
                .discrete
                .iter()
                .all(|&value| value == -1 || value == 0 && !self.real.is_empty())
    }

    fn distance(&self, other: &Key, sizes: &[f64]) -> Option<f64> {
        let squares = self
            .real
            .iter()
            .zip(&other.real)
            .zip(sizes)
            .map(|((a, b), size)| ((a - b) / size).powi(2));
        (self.discrete == other.discrete)
            .then(|| (squares.sum::<f64>() / sizes.len().max(1) as f64).sqrt())
    }
}

/// Padding of any other value shows as a last entry that repeats.
fn drop_padding(keys: &mut Vec<Key>) {
    let filler = match &keys[..] {
        [.., before, last] if last.real.len() > 1 && last.holds_the_same(before) => {
            Some(last.clone())
        }
        _ => None,
    };
    let is_uniform = |key: &Key| key.real.windows(2).all(|pair| pair[0] == pair[1]);
    let filler = filler.filter(is_uniform);
    keys.retain(|key| {
        !key.is_blank()
            && filler
                .as_ref()
                .is_none_or(|filler| !key.holds_the_same(filler))
    });
}

/// Each real column's root mean square, on the reference unless that is all zeros.
fn column_sizes(sides: &[Vec<Key>; 2], columns: usize) -> Vec<f64> {
    let size = |keys: &Vec<Key>, column: usize| {
        let squares = keys
            .iter()
            .map(|key| key.real[column].powi(2))
            .filter(|square| square.is_finite());
        Some((squares.sum::<f64>() / keys.len() as f64).sqrt()).filter(|&size| size > 0.0)
    };
    (0..columns)
        .map(|column| {
            sides
                .iter()
                .find_map(|keys| size(keys, column))
                .unwrap_or(1.0)
        })
        .collect()
}

/// Pairs the nearest first.
fn nearest_pairs(mut sides: [Vec<Key>; 2], sizes: &[f64]) -> Vec<[usize; 2]> {
    let sum = |key: &Key| {
        key.real
            .iter()
            .zip(sizes)
            .map(|(value, size)| value / size)
            .sum::<f64>()
    };
    let order = |a: &Key, b: &Key| {
        a.discrete
            .cmp(&b.discrete)
            .then_with(|| sum(a).total_cmp(&sum(b)))
    };
    sides.iter_mut().for_each(|keys| keys.sort_by(order));
    let [own, theirs] = &sides;
    let (reach, mut candidates) = (
        (MAX_CANDIDATES / own.len().max(1)).max(MIN_NEIGHBOURS),
        Vec::new(),
    );
    let mut repeats = 0;
    for (index, key) in own.iter().enumerate() {
        // Equal entries each look a step further on.
        repeats = if index > 0 && key.holds_the_same(&own[index - 1]) {
            repeats + 1
        } else {
            0
        };
        let middle = theirs.partition_point(|other| order(other, key).is_lt()) + repeats;
        let reach = if sizes.is_empty() { 0 } else { reach };
        for (place, other) in theirs
            .iter()
            .enumerate()
            .take(middle + reach + 1)
            .skip(middle.saturating_sub(reach))
        {
            let distance = key
                .distance(other, sizes)
                .filter(|&distance| distance <= MAX_DISTANCE);
            candidates.extend(distance.map(|distance| (distance, [index, place])));
        }
    }
    candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut is_taken, mut pairs) = (
        sides.each_ref().map(|keys| vec![false; keys.len()]),
        Vec::new(),
    );
    for (_, [index, place]) in candidates {
        if !is_taken[0][index] && !is_taken[1][place] {
            (is_taken[0][index], is_taken[1][place]) = (true, true);
            pairs.push([own[index].entry, theirs[place].entry]);
        }
    }
    pairs
}

impl Matching {
    /// The tables have one [`Table::extent`]. If `in_order`, both models picked the same entries, so none is looked for elsewhere.
    pub fn of(tables: &[&Table], in_order: bool) -> Matching {
        let Some([batches, counts @ ..]) = tables.first().map(|table| table.extent()) else {
            return Matching::default();
        };
        let all = tables
            .iter()
            .flat_map(|&table| (0..table.is_discrete.len()).map(move |column| (table, column)));
        let (discrete, real): (Vec<Column>, Vec<Column>) =
            all.partition(|(table, column)| table.is_discrete[*column]);
        // The first columns are the boxes and scores, where there are masks or keypoints too.
        let real = &real[..real.len().min(MAX_KEY_COLUMNS)];
        let mut matching = Matching::default();
        for batch in 0..batches {
            let mut sides = [0, 1].map(|side| {
                let key = |entry: usize| {
                    let value = |&(table, column): &Column| table.value(side, batch, entry, column);
                    let discrete = discrete
                        .iter()
                        .map(|column| value(column).round() as i64)
                        .collect();
                    Key {
                        entry,
                        discrete,
                        real: real.iter().map(value).collect(),
                    }
                };
                Vec::from_iter((0..counts[side]).map(key))
            });
            let pairs = if in_order && counts[0] == counts[1] && !real.is_empty() {
                let [own, theirs] = &mut sides;
                let is_filled =
                    |index: &usize| !own[*index].is_blank() || !theirs[*index].is_blank();
                let filled = Vec::from_iter((0..counts[0]).filter(is_filled));
                matching.entries += filled.len();
                let agrees = |index: &usize| own[*index].discrete == theirs[*index].discrete;
                filled
                    .into_iter()
                    .filter(agrees)
                    .map(|index| [index; 2])
                    .collect()
            } else {
                sides.iter_mut().for_each(drop_padding);
                matching.entries += sides[0].len().max(sides[1].len());
                let sizes = column_sizes(&sides, real.len());
                nearest_pairs(sides, &sizes)
            };
            matching
                .pairs
                .extend(pairs.into_iter().map(|entries| (batch, entries)));
        }
        matching
    }

    pub fn found(&self) -> usize {
        self.pairs.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType;

    /// Rows of three, of which the last is a class.
    fn table(dtype: DType, reference: &[f64], other: &[f64]) -> Table {
        let [reference, other] = [reference, other]
            .map(|values| Tensor::collect(dtype, &[values.len() / 3, 3], values).unwrap());
        Table::new(
            [&reference, &other],
            Entries {
                axis: 0,
                is_batched: true,
            },
            |place| place % 3 == 2,
        )
        .unwrap()
        .unwrap()
    }

    fn agreement(table: &Table) -> (usize, usize) {
        let matching = Matching::of(&[table], false);
        (matching.found(), matching.entries)
    }

    #[test]
    fn entries_are_found_in_any_order() {
        let found = table(
            DType::F32,
            &[100.0, 0.75, 3.0, 40.0, 0.5, 3.0],
            &[41.0, 0.5, 3.0, 99.0, 0.75, 3.0],
        );
        let matching = Matching::of(&[&found], false);
        let mut firsts =
            Vec::from_iter(found.matched(&matching).filter(|(place, _)| place % 3 == 0));
        firsts.sort_by_key(|(place, _)| *place);
        assert_eq!(firsts, [(0, [100.0, 99.0]), (3, [40.0, 41.0])]);
    }

    #[test]
    fn padding_is_no_agreement() {
        for filler in [0.0, -1.0, -999.0] {
            let padded = |first: f64| [vec![first, 0.5, 3.0], vec![filler; 12]].concat();
            assert_eq!(
                agreement(&table(DType::F32, &padded(100.0), &padded(10.0))),
                (0, 1)
            );
        }
    }

    #[test]
    fn the_next_class_is_another_entry() {
        assert_eq!(
            agreement(&table(DType::F32, &[100.0, 0.5, 70.0], &[100.0, 0.5, 71.0])),
            (0, 1)
        );
    }

    #[test]
    fn repeated_integers_are_each_matched_once() {
        let [many, few] = [500, 300].map(|count| [0.0, 7.0, 1.0].repeat(count));
        assert_eq!(agreement(&table(DType::I64, &many, &few)), (300, 500));
        assert_eq!(agreement(&table(DType::I64, &few, &many)), (300, 500));
    }
}
