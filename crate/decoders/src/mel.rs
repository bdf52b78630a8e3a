//! Whisper's log-mel spectrogram.

use crate::guarded;
use realfft::RealFftPlanner;
use std::f64::consts::TAU;
#[cfg(target_family = "wasm")]
use wasm_bindgen::prelude::wasm_bindgen;

const TOP_HERTZ: f64 = 8000.0;
/// Slaney's scale is linear up to 1 kHz, which is this many mels.
const KNEE_MELS: f64 = 15.0;
/// Powers of ten below the peak.
const DYNAMIC_RANGE: f32 = 8.0;

/// Triangles of equal area, each with its first bin.
fn filters(count: usize, window: usize, rate: u32) -> Vec<(usize, Vec<f64>)> {
    let growth = 6.4f64.ln() / 27.0;
    let top = KNEE_MELS + (TOP_HERTZ / 1000.0).ln() / growth;
    let edge = |index: usize| match top * index as f64 / (count + 1) as f64 {
        mels @ ..KNEE_MELS => 1000.0 * mels / KNEE_MELS,
        mels => 1000.0 * (growth * (mels - KNEE_MELS)).exp(),
    };
    let spacing = f64::from(rate / 2) / (window / 2) as f64;
    let filter = |index: usize| {
        let [low, peak, high] = [0, 1, 2].map(|step| edge(index + step));
        let first = (low / spacing).ceil() as usize;
        let weight = |hertz: f64| {
            ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak)) * 2.0 / (high - low)
        };
        let bins = (first..=window / 2)
            .map(|bin| bin as f64 * spacing)
            .take_while(|&hertz| hertz < high);
        (first, bins.map(weight).collect())
    };
    (0..count).map(filter).collect()
}

/// `mels` rows, with a column for every `hop` samples. There must be more samples than `window`.
#[cfg_attr(target_family = "wasm", wasm_bindgen(js_name = logMel))]
pub fn log_mel(
    samples: &[f32],
    rate: u32,
    mels: usize,
    window: usize,
    hop: usize,
) -> Result<Vec<f32>, String> {
    guarded(|| {
        let (transform, filters) = (
            RealFftPlanner::<f64>::new().plan_fft_forward(window),
            filters(mels, window, rate),
        );
        let hann = Vec::from_iter(
            (0..window).map(|at| 0.5 - 0.5 * (TAU * at as f64 / window as f64).cos()),
        );
        let (frames, last) = (samples.len() / hop, samples.len() - 1);
        let (mut logs, mut spectrum) = (vec![0.0f32; mels * frames], transform.make_output_vec());
        for frame in 0..frames {
            // Frames are centred, and the signal is reflected at its ends.
            let sample =
                |at: usize| samples[last - (frame * hop + at).abs_diff(window / 2).abs_diff(last)];
            let mut piece = Vec::from_iter(
                hann.iter()
                    .enumerate()
                    .map(|(at, weight)| weight * f64::from(sample(at))),
            );
            transform.process(&mut piece, &mut spectrum)?;
            for (mel, (first, weights)) in filters.iter().enumerate() {
                let powers = spectrum
                    .iter()
                    .skip(*first)
                    .zip(weights)
                    .map(|(bin, weight)| bin.norm_sqr() * weight);
                logs[mel * frames + frame] = powers.sum::<f64>().max(1e-10).log10() as f32;
            }
        }
        let floor = logs.iter().copied().fold(f32::MIN, f32::max) - DYNAMIC_RANGE;
        Ok(logs
            .into_iter()
            .map(|log| (log.max(floor) + 4.0) / 4.0)
            .collect())
    })
}
