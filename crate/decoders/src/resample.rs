//! Polyphase resampling, with the filter of SciPy's `resample_poly`, so that features equal those that were made in Python.

use std::f64::consts::PI;

const KAISER_BETA: f64 = 5.0;
/// Of the sinc, on each side.
const ZERO_CROSSINGS: usize = 10;

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

/// The modified Bessel function of order zero.
fn bessel(x: f64) -> f64 {
    let terms = (1..25).scan(1.0, |term, k| {
        *term *= (x / 2.0 / f64::from(k)).powi(2);
        Some(*term)
    });
    1.0 + terms.sum::<f64>()
}

/// Its taps sum to 1.
fn low_pass(period: usize) -> Vec<f64> {
    let half = (ZERO_CROSSINGS * period) as f64;
    let tap = |index: usize| {
        let offset = index as f64 - half;
        let angle = PI * offset / period as f64;
        let sinc = if angle == 0.0 {
            1.0
        } else {
            angle.sin() / angle
        };
        sinc * bessel(KAISER_BETA * (1.0 - (offset / half).powi(2)).sqrt())
    };
    let taps = Vec::from_iter((0..=2 * ZERO_CROSSINGS * period).map(tap));
    let sum: f64 = taps.iter().sum();
    taps.into_iter().map(|tap| tap / sum).collect()
}

pub fn resample(samples: Vec<f32>, from: usize, to: usize) -> Vec<f32> {
    if from == to {
        return samples;
    }
    let [up, down] = [to, from].map(|rate| (rate / common_divisor(from, to)) as u64);
    let taps = low_pass(up.max(down) as usize);
    let output = |index: u64| {
        // In the upsampled signal, where the first tap lies.
        let end = index * down + taps.len() as u64 / 2;
        let inputs = (0..=(end / up).min(samples.len() as u64 - 1)).rev();
        let products = inputs.map_while(|input| {
            Some(taps.get((end - input * up) as usize)? * f64::from(samples[input as usize]))
        });
        (products.sum::<f64>() * up as f64) as f32
    };
    (0..(samples.len() as u64 * up).div_ceil(down))
        .map(output)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_low_tone_is_kept_and_one_past_the_new_range_is_removed() {
        let tone = |hertz: f64, rate: usize| {
            Vec::from_iter(
                (0..rate).map(|at| (2.0 * PI * hertz * at as f64 / rate as f64).sin() as f32),
            )
        };
        let (low, high) = (
            resample(tone(440.0, 44_100), 44_100, 16_000),
            resample(tone(12e3, 44_100), 44_100, 16_000),
        );
        assert_eq!(low.len(), 16_000);
        let expected = tone(440.0, 16_000);
        for at in 100..15_900 {
            assert!((low[at] - expected[at]).abs() < 5e-3 && high[at].abs() < 5e-3);
        }
    }
}
