//! From floats and from sums to integer codes, in forms that vectorize.

/// Rounds to the nearest integer, with ties to even, if that is under 2^22. `as` saturates, which no vector does.
#[inline(always)]
fn nearest(value: f32) -> i32 {
    const SHIFTER: f32 = (3 << 22) as f32;
    (value + SHIFTER).to_bits().wrapping_sub(SHIFTER.to_bits()) as i32
}

/// NaN becomes `low`.
#[inline(always)]
fn within(value: f32, [low, high]: [f32; 2]) -> f32 {
    let value = if low < value { value } else { low };
    if high < value { high } else { value }
}

/// `clamp(round(value / scale))`, with ties to even. The bounds are whole, and have up to 17 bits.
///
/// It divides, as ONNX defines it: multiplying by the reciprocal moves values across ties.
#[inline(always)]
pub fn nearest_code(value: f32, scale: f32, bounds: [f32; 2]) -> i32 {
    nearest(within(value / scale, bounds))
}

/// The same, with ties away from zero.
#[inline(always)]
pub fn nearest_code_away(value: f32, scale: f32, bounds: [f32; 2]) -> i32 {
    let steps = within(value / scale, bounds);
    // Adding a whole half would carry the float just under it upwards.
    nearest((steps + 0.5f32.next_down().copysign(steps)).trunc())
}

/// A whole number of up to 24 bits, as an integer.
#[inline(always)]
pub fn whole(value: f32) -> i32 {
    const MOST: f32 = (1 << 24) as f32;
    // SAFETY: it has just been brought within range, and is not NaN.
    unsafe { within(value, [-MOST, MOST]).to_int_unchecked() }
}

/// TFLite's multipliers with two roundings, one for each of a run of values.
pub struct FixedPoint {
    addends: Vec<i32>,
    left_shifts: Vec<u32>,
    fractions: Vec<i32>,
    right_shifts: Vec<u32>,
}

impl FixedPoint {
    /// Each entry has an addend, a left shift, a fraction that is not negative, and a right shift, for
    /// `((value + addend) << left_shift) × fraction / 2^(31 + right_shift)`. A run goes through them so many times.
    pub fn new(entries: &[(i32, u32, i32, u32)], times: usize) -> FixedPoint {
        let (addends, left_shifts, fractions, right_shifts): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            entries.iter().copied().collect();
        FixedPoint {
            addends: addends.repeat(times),
            left_shifts: left_shifts.repeat(times),
            fractions: fractions.repeat(times),
            right_shifts: right_shifts.repeat(times),
        }
    }

    pub fn run(&self) -> usize {
        self.addends.len()
    }

    /// To no more than a run of values. Sums and shifts saturate.
    pub fn apply(&self, values: &mut [i32]) {
        let (ups, downs) = (
            self.addends.iter().zip(&self.left_shifts),
            self.fractions.iter().zip(&self.right_shifts),
        );
        wide!(for ((value, (&addend, &up)), (&fraction, &down)) in
            values.iter_mut().zip(ups).zip(downs)
        {
            let sum = value.saturating_add(addend);
            let shifted = sum.wrapping_shl(up);
            let shifted = if shifted.wrapping_shr(up) == sum {
                shifted
            } else {
                i32::MAX ^ (sum >> 31)
            };
            let product = ((i64::from(shifted) * i64::from(fraction) + (1 << 30)) >> 31) as i32;
            let mask = 1i32.wrapping_shl(down).wrapping_sub(1);
            let goes_up = product & mask > (mask >> 1) + i32::from(product < 0);
            *value = product.wrapping_shr(down).wrapping_add(goes_up.into());
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_saturates_and_breaks_ties_as_told() {
        let values = [1.0, 3.0, -1.0, 5.0, 1f32.next_down(), 1e30, -1e30, f32::NAN];
        let codes = |round: fn(f32, f32, [f32; 2]) -> i32| {
            values.map(|value| round(value, 2.0, [-10.0, 245.0]))
        };
        assert_eq!(codes(nearest_code), [0, 2, 0, 2, 0, 245, -10, -10]);
        assert_eq!(codes(nearest_code_away), [1, 2, -1, 3, 0, 245, -10, -10]);
    }
}
