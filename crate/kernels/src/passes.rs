//! Plain passes over every value of a tensor. They are here because in wasm their callers are built for size.

/// The lowest value and the highest, with zero between them. An end is infinite if a value there is not finite.
pub fn extremes(values: &[f32]) -> [f32; 2] {
    // Magnitudes order as their bits do, with NaN above all, and integers vectorize.
    let (high, low) = values
        .iter()
        .fold((0, 0), |(high, low): (i32, i32), value| {
            let bits = value.to_bits() as i32;
            (high.max(bits), low.max(bits ^ i32::MIN))
        });
    let magnitude = |bits: i32| f32::from_bits((bits as u32).min(f32::INFINITY.to_bits()));
    [-magnitude(low), magnitude(high)]
}

/// The same for each column of a matrix.
pub fn column_extremes(values: &[f32], columns: usize) -> Vec<[f32; 2]> {
    let (mut lows, mut highs) = (vec![0; columns], vec![0; columns]);
    for row in values.chunks(columns.max(1)) {
        for ((low, high), bits) in lows
            .iter_mut()
            .zip(&mut highs)
            .zip(row.iter().map(|value| value.to_bits() as i32))
        {
            (*low, *high) = ((*low).max(bits ^ i32::MIN), (*high).max(bits));
        }
    }
    let ends = |(low, high): (i32, i32)| {
        extremes(&[low ^ i32::MIN, high].map(|bits| f32::from_bits(bits as u32)))
    };
    lows.into_iter().zip(highs).map(ends).collect()
}

/// The lowest value above `floor`, or zero.
pub fn lowest_above(values: &[f32], floor: f32) -> f32 {
    let lower = |bits: i32, &value: &f32| {
        bits.max(if value > floor {
            value.to_bits() as i32 ^ i32::MIN
        } else {
            0
        })
    };
    -f32::from_bits(values.iter().fold(0, lower) as u32)
}

/// Turns `changed` into its errors, of at most `most`. Where the original is not finite there is none.
pub fn errors_in_place(changed: &mut [f32], original: &[f32], most: f32) {
    for (own, &original) in changed.iter_mut().zip(original) {
        let (error, cut) = (
            *own - original,
            if original.is_finite() { most } else { 0.0 },
        );
        *own = if error.abs() <= most { error } else { cut };
    }
}

#[derive(Clone, Copy)]
pub enum Combination {
    Add,
    Multiply,
    Divide,
}

pub fn combine_in_place(values: &mut [f32], operation: Combination, operands: &[f32]) {
    let pairs = values.iter_mut().zip(operands);
    match operation {
        Combination::Add => pairs.for_each(|(value, operand)| *value += operand),
        Combination::Multiply => pairs.for_each(|(value, operand)| *value *= operand),
        Combination::Divide => pairs.for_each(|(value, operand)| *value /= operand),
    }
}

/// Raises each channel's largest magnitude, and adds to its sum. Runs of `run` values go to the channels in turn.
pub fn add_channel_totals(values: &[f32], run: usize, peaks: &mut [f32], sums: &mut [f64]) {
    for (run, channel) in values.chunks(run.max(1)).zip((0..peaks.len()).cycle()) {
        let [low, high] = extremes(run);
        peaks[channel] = peaks[channel].max(high.max(-low));
        sums[channel] += if let [only] = run {
            f64::from(*only)
        } else {
            crate::sum(run)
        };
    }
}

pub fn count_outside(values: &[f32], low: f32, high: f32) -> usize {
    values
        .iter()
        .filter(|&&value| value < low || value > high)
        .count()
}

#[derive(Clone, Copy, Default)]
pub struct BinTotals {
    pub count: u32,
    /// Of the bits below those that pick the bin.
    pub fine_sum: u64,
}

/// A magnitude's bits above the last `fine_bits` pick its bin. Bins run down from `top`, with the positive values first in each pair.
pub fn bin_by_bits(values: &[f32], top: u32, fine_bits: u32, bins: &mut [[BinTotals; 2]]) {
    for bits in values.iter().map(|value| value.to_bits()) {
        let depth = top.wrapping_sub((bits & !(1 << 31)) >> fine_bits);
        if let Some(pair) = bins.get_mut(depth as usize) {
            let bin = &mut pair[(bits >> 31) as usize];
            bin.count += 1;
            bin.fine_sum += u64::from(bits & ((1 << fine_bits) - 1));
        }
    }
}

/// Looks each byte up in its channel's table. The channels are interleaved.
pub fn map_channels(levels: &[u8], tables: &[[f32; 256]], values: &mut Vec<f32>) {
    values.extend(
        levels
            .iter()
            .zip(tables.iter().cycle())
            .map(|(&level, table)| table[usize::from(level)]),
    );
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    const LANES: usize = 16;
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0f32; LANES];
    a.iter()
        .zip(b)
        .for_each(|(a, b)| (0..LANES).for_each(|lane| sums[lane] += a[lane] * b[lane]));
    sums.into_iter()
        .chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b))
        .sum()
}

/// Cuts `values` into one run for each factor, and multiplies it by that.
pub fn scale_runs(values: &mut [f32], factors: &[f64]) {
    let run = (values.len() / factors.len()).max(1);
    values
        .chunks_mut(run)
        .zip(factors)
        .for_each(|(run, factor)| {
            run.iter_mut()
                .for_each(|value| *value = (f64::from(*value) * factor) as f32)
        });
}

/// Adds Σa², Σab and Σb², with `b` scaled. The values fall into equal runs, one for each scale or for each
/// set of sums, whichever there are more of. There is one alone of the other.
pub fn add_products(a: &[f32], b: &[f32], scales: &[f64], sums: &mut [[f64; 3]]) {
    let run = (a.len() / scales.len().max(sums.len())).max(1);
    let add = |[aa, ab, bb]: [f64; 3], a: f32, b: f32, scale: f64| {
        let (a, b) = (f64::from(a), f64::from(b) * scale);
        [aa + a * a, ab + a * b, bb + b * b]
    };
    let over = |sums: [f64; 3], (a, b): (&[f32], &[f32]), scale: f64| {
        a.iter()
            .zip(b)
            .fold(sums, |sums, (&a, &b)| add(sums, a, b, scale))
    };
    let runs = a.chunks(run).zip(b.chunks(run));
    match sums {
        [own] => {
            *own = runs
                .zip(scales)
                .fold(*own, |sums, (run, &scale)| over(sums, run, scale))
        }
        _ if run == 1 => sums
            .iter_mut()
            .zip(a.iter().zip(b))
            .for_each(|(sum, (&a, &b))| *sum = add(*sum, a, b, scales[0])),
        _ => sums
            .iter_mut()
            .zip(runs)
            .for_each(|(sum, run)| *sum = over(*sum, run, scales[0])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extremes_hold_zero_and_show_what_is_not_finite() {
        let values = [1.0, -2.0, f32::NAN, 3.0, -5.0, 0.5];
        assert_eq!(
            column_extremes(&values, 3),
            [[0.0, 3.0], [-5.0, 0.0], [0.0, f32::INFINITY]]
        );
        assert_eq!(
            (extremes(&values[3..]), lowest_above(&values, -4.0)),
            ([-5.0, 3.0], -2.0)
        );
    }

    #[test]
    fn values_are_binned_by_sign_and_by_power_of_two() {
        let mut bins = [[BinTotals::default(); 2]; 2];
        bin_by_bits(&[2.0, 3.0, -1.5, 0.25], 2f32.to_bits() >> 23, 23, &mut bins);
        let totals = bins.map(|pair| pair.map(|bin| (bin.count, bin.fine_sum)));
        assert_eq!(totals, [[(2, 1 << 22), (0, 0)], [(0, 0), (1, 1 << 22)]]);
    }

    #[test]
    fn products_go_by_scale_or_by_sum() {
        let (a, b) = ([1.0, 2.0, 3.0, 4.0], [1.0; 4]);
        let (mut one, mut two) = ([[0.0; 3]], [[0.0; 3]; 2]);
        add_products(&a, &b, &[1.0, 2.0], &mut one);
        add_products(&a, &b, &[2.0], &mut two);
        assert_eq!(
            (one, two),
            ([[30.0, 17.0, 10.0]], [[5.0, 6.0, 8.0], [25.0, 14.0, 8.0]])
        );
    }
}
