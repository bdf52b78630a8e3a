//! A 3×3 convolution by Winograd's F(2×2, 3×3): 16 products for each four results, in place of 36. No result
//! reads a value outside its own window, and on codes it is exact. Larger tiles would be faster, and less accurate.

use super::matmul::Factor;
use super::window::{Axis, Planes};
use crate::error::Result;
use crate::tensor::Forms;
use crate::tensor::shape::{self, allocate};
use quantscope_kernels::{Right, Rows, wide};
use std::borrow::Cow;

/// With less, the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 48;
const FEWEST_RESULTS: i64 = 144;
/// Four times a sum of 8-bit products must fit an `i32`.
const MAX_CHANNELS: usize = i32::MAX as usize / (4 * 9 * 255 * 255);
/// So many filters are transformed at once.
const TOGETHER: usize = 128;

/// Along one axis: each result is its first place, with the others added, or taken away where the flag is set.
type Transform = &'static [(usize, &'static [(usize, bool)])];

const TILES: Transform = &[
    (0, &[(2, true)]),
    (1, &[(2, false)]),
    (2, &[(1, true)]),
    (1, &[(3, true)]),
];
/// Doubled, which keeps integers whole.
const FILTERS: Transform = &[
    (0, &[(0, false)]),
    (0, &[(2, false), (1, false)]),
    (0, &[(2, false), (1, true)]),
    (2, &[(2, false)]),
];
const RESULTS: Transform = &[(0, &[(1, false), (2, false)]), (1, &[(2, true), (3, true)])];

pub trait Ring: Copy + Default {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn quarter(self) -> Self;
}

macro_rules! ring {
    ($($type:ty: $plus:expr, $minus:expr, $quarter:expr;)+) => {$(
        impl Ring for $type {
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }
            fn quarter(self) -> Self {
                $quarter(self)
            }
        }
    )+};
}

ring! {
    f32: |a, b| a + b, |a, b| a - b, |a| a * 0.25;
    i16: i16::wrapping_add, i16::wrapping_sub, |a| a >> 2;
    i32: i32::wrapping_add, i32::wrapping_sub, |a| a >> 2;
}

#[inline(never)]
fn sum<T: Ring>(
    out: &mut [T],
    source: &[T],
    start: &dyn Fn(usize) -> usize,
    (first, others): (usize, &[(usize, bool)]),
) {
    let [a, b] = [first, others[0].0].map(|place| &source[start(place)..][..out.len()]);
    let c = others
        .get(1)
        .map(|&(place, is_taken)| (&source[start(place)..][..out.len()], is_taken));
    #[inline(always)]
    fn each<T: Ring>(out: &mut [T], [a, b, c]: [&[T]; 3], join: impl Fn(T, T, T) -> T) {
        for (((out, &a), &b), &c) in out.iter_mut().zip(a).zip(b).zip(c) {
            *out = join(a, b, c);
        }
    }
    wide!(match (others[0].1, c) {
        (false, None) => each(out, [a, b, b], |a, b, _| a.plus(b)),
        (true, None) => each(out, [a, b, b], |a, b, _| a.minus(b)),
        (false, Some((c, false))) => each(out, [a, b, c], |a, b, c| a.plus(b).plus(c)),
        (false, Some((c, true))) => each(out, [a, b, c], |a, b, c| a.plus(b).minus(c)),
        (true, Some((c, _))) => each(out, [a, b, c], |a, b, c| a.minus(b).minus(c)),
    })
}

/// Transforms many squares along both axes. Each place of them is a run: in `source` at its entry of `starts`, and
/// in `out` a `pitch` after the last. `half` is for what lies between, and has room for four runs.
fn transform<T: Ring>(
    rule: Transform,
    (source, starts): (&[T], &[usize]),
    half: &mut [T],
    (out, pitch): (&mut [T], usize),
) {
    let (side, run) = (starts.len().isqrt(), half.len() / 4);
    for (row, &down) in rule.iter().enumerate() {
        for (column, half) in half.chunks_mut(run).take(side).enumerate() {
            sum(half, source, &|own| starts[own * side + column], down);
        }
        for (column, &across) in rule.iter().enumerate() {
            sum(
                &mut out[(row * rule.len() + column) * pitch..][..run],
                half,
                &|own| own * run,
                across,
            );
        }
    }
}

pub struct Winograd {
    /// Of the 4×4 tiles.
    planes: Planes,
    output: [usize; 2],
    inputs: usize,
    outputs: usize,
}

impl Winograd {
    /// `None` if it does not apply, or would not pay.
    pub fn new(axes: &[Axis], inputs: usize, outputs: usize) -> Option<Winograd> {
        let &[down, across] = axes else { return None };
        let is_plain = axes
            .iter()
            .all(|axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1));
        let pays = (FEWEST_CHANNELS..=MAX_CHANNELS).contains(&inputs)
            && outputs >= FEWEST_CHANNELS
            && down.output * across.output >= FEWEST_RESULTS;
        let tiled = [down, across].map(|axis| Axis {
            kernel: 4,
            stride: 2,
            output: (axis.output + 1) / 2,
            ..axis
        });
        let planes = (is_plain && pays).then(|| Planes::new(&tiled).ok())??;
        Some(Winograd {
            planes,
            output: [down.output as usize, across.output as usize],
            inputs,
            outputs,
        })
    }

    /// Sixteen matrices.
    fn filters<T: Factor>(&self, weight: &[T]) -> Result<Vec<T>> {
        // An odd number of lines keeps the sixteen out of each other's sets of the cache.
        let pitch = (self.inputs * self.outputs).next_multiple_of(TOGETHER) + 32;
        let mut filters = shape::filled(&[16, pitch], T::default())?;
        let (mut taps, mut half) = ([[T::default(); TOGETHER]; 9], [T::default(); 4 * TOGETHER]);
        let starts: [usize; 9] = std::array::from_fn(|tap| tap * TOGETHER);
        for (index, some) in weight.as_chunks::<9>().0.chunks(TOGETHER).enumerate() {
            for (at, filter) in (0..TOGETHER).zip(some) {
                (0..9).for_each(|tap| taps[tap][at] = filter[tap]);
            }
            transform(
                FILTERS,
                (taps.as_flattened(), &starts),
                &mut half,
                (&mut filters[index * TOGETHER..], pitch),
            );
        }
        Ok(filters)
    }

    /// Appends the results for each item of a batch.
    pub fn run<T: Factor>(
        &self,
        input: &[T],
        (weight, forms): (&[T], Option<&Forms<T>>),
        bias: &[T::Sum],
        out: &mut Vec<T::Sum>,
    ) -> Result<()> {
        let Winograd {
            ref planes,
            inputs,
            outputs,
            output: [height, width],
        } = *self;
        let kept = forms.and_then(|forms| forms.filters.note_use(&|| self.filters(weight)));
        let filters = kept.map_or_else(
            || self.filters(weight).map(Cow::Owned),
            |kept| Ok(Cow::from(kept)),
        )?;
        let (pitch, tiles) = (filters.len() / 16, planes.gapped);
        let (mut padded, mut half) = (
            shape::filled(&[planes.length], T::default())?,
            shape::filled(&[4, tiles], T::default())?,
        );
        let mut spread = allocate(shape::count(&[inputs, 16, tiles])?)?;
        let (mut products, mut sums) = (
            allocate(shape::count(&[16, outputs, tiles])?)?,
            shape::filled(&[8, tiles], T::Sum::default())?,
        );
        let (starts, no_bias) = (
            Vec::from_iter((0..inputs).map(|channel| channel * 16 * tiles)),
            vec![T::Sum::default(); outputs],
        );
        let (places, mut woven) = (
            Vec::from_iter((0..16).map(|place| place * outputs * tiles)),
            shape::filled(&[2, tiles], [T::Sum::default(); 2])?,
        );
        for item in input.chunks(inputs * planes.input_length) {
            for (index, channel) in item.chunks(planes.input_length).enumerate() {
                // A channel at a time, so that what was zeroed is still in the cache.
                spread.resize((index + 1) * 16 * tiles, T::default());
                planes.fill(channel, &mut padded);
                transform(
                    TILES,
                    (&padded, &planes.taps),
                    &mut half,
                    (&mut spread[index * 16 * tiles..], tiles),
                );
            }
            products.clear();
            for place in 0..16 {
                let right = Rows {
                    data: &spread[place * tiles..],
                    starts: &starts,
                    step: 1,
                    columns: tiles,
                };
                T::multiply(
                    &filters[place * pitch..][..inputs * outputs],
                    &no_bias,
                    Right::Rows(right),
                    &mut products,
                );
            }
            for (channel, &bias) in bias.iter().enumerate() {
                let (half, corners) = sums.split_at_mut(4 * tiles);
                transform(
                    RESULTS,
                    (&products[channel * tiles..], &places),
                    half,
                    (corners, tiles),
                );
                for (woven, pair) in woven.chunks_mut(tiles).zip(corners.chunks(2 * tiles)) {
                    let finished = pair.iter().zip(&pair[tiles..]).map(|(left, right)| {
                        [left.quarter().plus(bias), right.quarter().plus(bias)]
                    });
                    woven
                        .iter_mut()
                        .zip(finished)
                        .for_each(|(woven, finished)| *woven = finished);
                }
                // Each row of tiles is followed by a gap of one.
                let start = |row: usize| row % 2 * tiles + row / 2 * (planes.output[1] + 1);
                (0..height).for_each(|row| {
                    out.extend_from_slice(&woven[start(row)..].as_flattened()[..width])
                });
            }
        }
        Ok(())
    }
}
