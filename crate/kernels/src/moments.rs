//! The sums behind every error metric, in one pass over a reference and its approximation.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp};

/// With `f` the reference and `q` the other side. NaN and infinities carry through to the sums.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moments {
    /// Σf²
    pub reference_energy: f64,
    /// Σq²
    pub other_energy: f64,
    /// Σf·q
    pub product: f64,
    /// Σ(f−q)²
    pub error_energy: f64,
    /// Σ|f−q|
    pub absolute_error: f64,
    pub peak_error: f64,
    pub reference_min: f64,
    pub reference_max: f64,
}

impl Default for Moments {
    fn default() -> Self {
        Moments {
            reference_energy: 0.0,
            other_energy: 0.0,
            product: 0.0,
            error_energy: 0.0,
            absolute_error: 0.0,
            peak_error: 0.0,
            reference_min: f64::INFINITY,
            reference_max: f64::NEG_INFINITY,
        }
    }
}

impl Moments {
    pub fn merge(&mut self, other: &Moments) {
        self.reference_energy += other.reference_energy;
        self.other_energy += other.other_energy;
        self.product += other.product;
        self.error_energy += other.error_energy;
        self.absolute_error += other.absolute_error;
        if other.peak_error > self.peak_error || other.peak_error.is_nan() {
            self.peak_error = other.peak_error;
        }
        self.reference_min = self.reference_min.min(other.reference_min);
        self.reference_max = self.reference_max.max(other.reference_max);
    }

    pub fn add(&mut self, reference: f64, other: f64) {
        let error = (reference - other).abs();
        self.merge(&Moments {
            reference_energy: reference * reference,
            other_energy: other * other,
            product: reference * other,
            error_energy: error * error,
            absolute_error: error,
            peak_error: error,
            reference_min: reference,
            reference_max: reference,
        });
    }

    /// Whether squares summed in `f32` neither overflowed nor vanished.
    fn fits_f32(&self) -> bool {
        let fits = |energy: f64, all_zero: bool| energy.is_finite() && (all_zero || energy > 1e-28);
        let reference_is_zero = self.reference_min == 0.0 && self.reference_max == 0.0;
        fits(self.reference_energy, reference_is_zero)
            && fits(self.error_energy, self.peak_error == 0.0)
            && fits(
                self.other_energy,
                reference_is_zero && self.peak_error == 0.0,
            )
    }
}

/// Blocks are summed in `f32` vectors, and again in `f64` if that was out of range.
pub fn moments(reference: &[f32], other: &[f32]) -> Moments {
    const BLOCK: usize = 2048;
    assert_eq!(reference.len(), other.len());
    let mut total = Moments::default();
    for (reference, other) in reference.chunks(BLOCK).zip(other.chunks(BLOCK)) {
        let (block, summed) = Block { reference, other }.dispatch();
        let summed = if block.fits_f32() { summed } else { 0 };
        if summed > 0 {
            total.merge(&block);
        }
        reference[summed..]
            .iter()
            .zip(&other[summed..])
            .for_each(|(&f, &q)| total.add(f.into(), q.into()));
    }
    total
}

struct Block<'a> {
    reference: &'a [f32],
    other: &'a [f32],
}

impl SimdOp for Block<'_> {
    /// The moments of the whole vectors, and how many values those are.
    type Output = (Moments, usize);

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Self::Output {
        let (ops, width) = (isa.f32(), isa.f32().len());
        let [mut ff, mut qq, mut fq, mut ee, mut absolute, mut peak] = [ops.zero(); 6];
        let (mut low, mut high) = (ops.splat(f32::INFINITY), ops.splat(f32::NEG_INFINITY));
        for (f, q) in self
            .reference
            .chunks_exact(width)
            .zip(self.other.chunks_exact(width))
        {
            let (f, q) = (ops.load(f), ops.load(q));
            let error = ops.abs(ops.sub(f, q));
            ff = ops.mul_add(f, f, ff);
            qq = ops.mul_add(q, q, qq);
            fq = ops.mul_add(f, q, fq);
            ee = ops.mul_add(error, error, ee);
            absolute = ops.add(absolute, error);
            // Not `min` and `max`, whose care for NaN is slow in wasm. The sums show it anyway.
            peak = ops.select(error, peak, ops.lt(peak, error));
            low = ops.select(f, low, ops.lt(f, low));
            high = ops.select(f, high, ops.lt(high, f));
        }
        let lanes = |vector: I::F32| vector.to_array().into_iter().map(f64::from);
        let sum = |vector| lanes(vector).sum();
        let most = |vector| lanes(vector).fold(f64::NEG_INFINITY, |a, b| if a < b { b } else { a });
        let moments = Moments {
            reference_energy: sum(ff),
            other_energy: sum(qq),
            product: sum(fq),
            error_energy: sum(ee),
            absolute_error: sum(absolute),
            peak_error: most(peak),
            reference_min: -most(ops.neg(low)),
            reference_max: most(high),
        };
        (moments, self.reference.len() / width * width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_from_the_smallest_floats_to_the_largest() {
        for unit in [1.0, 2f32.powi(120), 2f32.powi(-120)] {
            let sums = moments(
                &[3.0 * unit, -unit].repeat(1501),
                &[unit, -unit].repeat(1501),
            );
            let unit = f64::from(unit);
            let expected = Moments {
                reference_energy: 15010.0 * unit * unit,
                other_energy: 3002.0 * unit * unit,
                product: 6004.0 * unit * unit,
                error_energy: 6004.0 * unit * unit,
                absolute_error: 3002.0 * unit,
                peak_error: 2.0 * unit,
                reference_min: -unit,
                reference_max: 3.0 * unit,
            };
            assert_eq!(sums, expected);
        }
    }

    #[test]
    fn nan_is_never_dropped() {
        let mut other = [1.0; 64];
        other[3] = f32::NAN;
        let sums = moments(&[1.0; 64], &other);
        assert!(sums.error_energy.is_nan() && sums.peak_error.is_nan());
    }
}
