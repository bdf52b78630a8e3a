//! The primitives of integer kernels.

use crate::error::Result;
use crate::fixed::{self, Rounding};
use crate::graph::Rescale;
use crate::tensor::{DType, Element, Storage, Tensor, allocate, shape, slice_of};
use quantscope_kernels::{FixedPoint, extend_mapped, wide};

/// The usual rescaling, of 32-bit sums whose channels are last, in vectors.
pub struct Requantizer {
    multipliers: FixedPoint,
    zero: i32,
    /// Before the zero point is added.
    bounds: [i32; 2],
}

impl Requantizer {
    /// `None` for any other. It will be given no more than `count` values at a time.
    pub fn new(options: &Rescale, count: usize) -> Option<Requantizer> {
        const RUN: usize = 512;
        let Rescale {
            addends,
            multipliers,
            lift,
            zero,
            bounds: (low, high),
            ..
        } = options;
        let (channels, narrow) = (addends.len().max(multipliers.len()), |value: i64| {
            i32::try_from(value).ok()
        });
        (options.rounding == Rounding::Double && options.dtype.bits() <= 32).then_some(())?;
        let entry = |channel: usize| {
            let (addend, multiplier) = (
                addends[channel.min(addends.len() - 1)],
                multipliers[channel.min(multipliers.len() - 1)],
            );
            let shifts = [
                *lift as i32 + multiplier.exponent.max(0),
                (-multiplier.exponent).max(0),
            ];
            let fraction = narrow(multiplier.fraction)
                .filter(|&fraction| fraction >= 0 && shifts.iter().all(|&by| by < 32))?;
            Some((
                narrow(addend)?,
                shifts[0] as u32,
                fraction,
                shifts[1] as u32,
            ))
        };
        let entries = (0..channels).map(entry).collect::<Option<Vec<_>>>()?;
        Some(Requantizer {
            multipliers: FixedPoint::new(&entries, RUN.min(count).div_ceil(channels).max(1)),
            zero: narrow(*zero)?,
            bounds: [narrow(low - zero)?, narrow(high - zero)?],
        })
    }

    /// The sums start with the first channel. They are overwritten.
    pub fn append<T: Element>(&self, sums: &mut [i32], out: &mut Vec<T>) {
        let (zero, [low, high]) = (self.zero, self.bounds);
        for run in sums.chunks_mut(self.multipliers.run()) {
            self.multipliers.apply(run);
            wide!(extend_mapped(out, run, move |value| T::from_i32(
                value.max(low).min(high) + zero
            )));
        }
    }

    fn apply<S: Element>(&self, sums: &[S], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        with_element!(dtype, |T| {
            let (mut out, mut run) = (allocate::<T>(sums.len())?, Vec::new());
            for sums in sums.chunks(self.multipliers.run()) {
                run.clear();
                wide!(extend_mapped(&mut run, sums, S::convert));
                self.append(&mut run, &mut out);
            }
            Tensor::new(dtype, shape, out)
        })
    }
}

pub fn rescale(options: &Rescale, sums: &Tensor, count: Option<Tensor>) -> Result<Tensor> {
    let Rescale {
        ref addends,
        lift,
        ref multipliers,
        axis,
        rounding,
        zero,
        bounds: (low, high),
        dtype,
    } = *options;
    let count = count.map(|count| count.item::<i64>()).transpose()?;
    let channels = addends.len().max(multipliers.len());
    let run = match channels {
        1 => sums.count(),
        _ => {
            let (_, length, inner) = shape::around(sums.shape(), shape::axis(axis, sums.rank())?);
            ensure!(
                length == channels,
                "it has {length} channels, but {channels} scales or biases"
            );
            inner
        }
    };
    let is_usual = count.is_none() && (channels == 1 || run == 1);
    match (
        is_usual
            .then(|| Requantizer::new(options, sums.count()))
            .flatten(),
        sums.storage(),
    ) {
        (Some(usual), Storage::I32(values)) => {
            return usual.apply(slice_of(values), dtype, sums.shape());
        }
        (Some(usual), Storage::I8(values)) => {
            return usual.apply(slice_of(values), dtype, sums.shape());
        }
        (Some(usual), Storage::U8(values)) => {
            return usual.apply(slice_of(values), dtype, sums.shape());
        }
        _ => {}
    }
    let mut values = sums.to_vec::<i64>()?;
    for (index, run) in values.chunks_mut(run.max(1)).enumerate() {
        let (addend, multiplier) = (
            addends[index % addends.len()],
            multipliers[index % multipliers.len()],
        );
        let multiplier = count.map_or(multiplier, |count| multiplier.divided(count));
        for sum in run {
            *sum = (multiplier.apply(sum.wrapping_add(addend) << lift, rounding) + zero)
                .max(low)
                .min(high);
        }
    }
    Tensor::collect(dtype, sums.shape(), &values)
}

pub fn softmax(kernel: &fixed::Softmax, codes: Tensor, dtype: DType) -> Result<Tensor> {
    let shape = codes.shape().to_vec();
    let mut values = codes.into_vec::<i32>()?;
    values
        .chunks_mut(shape.last().map_or(1, |&row| row.max(1)))
        .for_each(|row| kernel.apply(row));
    values
        .iter_mut()
        .for_each(|value| *value += dtype.range().0 as i32);
    Tensor::collect(dtype, &shape, &values)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixed::Multiplier;

    #[test]
    fn vectors_give_every_bit_that_the_plain_loop_does() -> Result<()> {
        let ends = [i32::MIN, i32::MIN + 1, i32::MAX, 1 << 30, -(1 << 30)];
        let spread = (0..4000).map(|step: i32| step.wrapping_mul(0x2f6b_4a31) >> (step % 32));
        let sums = Vec::from_iter(
            ends.into_iter()
                .chain(-500..500)
                .chain(spread)
                .flat_map(|sum| [sum; 6]),
        );
        let sums = Tensor::new(DType::I32, &[sums.len() / 6, 6], sums)?;
        for (lift, dtype, zero) in [
            (0, DType::I8, -7),
            (20, DType::I32, 0),
            (0, DType::I32, 0),
            (7, DType::I16, 3),
        ] {
            let options = Rescale {
                addends: vec![0, 5, -99_999, 1 << 30, 0, -1],
                lift,
                multipliers: [0.25, 0.0013, 1e-9, 0.999_999_999_9, 37.5, 0.0]
                    .map(Multiplier::new)
                    .into(),
                axis: -1,
                rounding: Rounding::Double,
                zero,
                bounds: dtype.range(),
                dtype,
            };
            assert!(Requantizer::new(&options, 6).is_some());
            let wide = sums.clone().cast(DType::I64)?;
            assert_eq!(
                rescale(&options, &sums, None)?,
                rescale(&options, &wide, None)?
            );
        }
        Ok(())
    }
}
