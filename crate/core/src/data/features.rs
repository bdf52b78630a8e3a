//! From a sound file to a model's input: a waveform, or Whisper's log-mel features.

use super::decoders::Decoders;
use super::input::Input;
use crate::error::Result;
use crate::graph::Dim;
use crate::limits::{MAX_RECIPE_BYTES, MAX_TABLE_BYTES};
use crate::source::File;
use crate::tensor::{DType, Tensor};
use serde::Deserialize;

const WHISPER_FRAMES: usize = 3000;

/// A Hugging Face `preprocessor_config.json`.
#[derive(Deserialize)]
#[serde(default)]
struct Config {
    feature_extractor_type: Option<String>,
    feature_size: Option<usize>,
    sampling_rate: u32,
    do_normalize: bool,
    n_fft: usize,
    hop_length: usize,
    /// In seconds.
    chunk_length: usize,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            feature_extractor_type: None,
            feature_size: None,
            sampling_rate: 16_000,
            do_normalize: false,
            n_fft: 400,
            hop_length: 160,
            chunk_length: 30,
        }
    }
}

pub struct Features {
    config: Config,
    /// With none, the input is the waveform.
    mels: Option<usize>,
    /// Of the waveform, if every clip is padded to one.
    length: Option<usize>,
    rank: usize,
}

impl Config {
    fn read(file: &File) -> Result<Config> {
        let config: Config = serde_json::from_str(&file.read_text(MAX_RECIPE_BYTES)?)
            .map_err(|error| invalid!("it is not a preprocessor_config.json: {error}"))?;
        let extractor = config
            .feature_extractor_type
            .as_deref()
            .unwrap_or("WhisperFeatureExtractor");
        supported!(
            config.feature_size.unwrap_or(1) == 1 || extractor == "WhisperFeatureExtractor",
            "the features of {extractor} are not supported. Save them as .npz."
        );
        ensure!(
            (1000..=192_000).contains(&config.sampling_rate)
                && (2..=config.sampling_rate as usize / 2).contains(&config.n_fft)
                && (16..=config.n_fft).contains(&config.hop_length)
                && (1..=120).contains(&config.chunk_length)
                && config
                    .feature_size
                    .is_none_or(|size| (1..=512).contains(&size)),
            "its rate, window, hop, length or size is not one that speech models use"
        );
        Ok(config)
    }
}

impl Features {
    pub fn new(input: &Input, config: Option<&File>) -> Result<Features> {
        let config = config.map_or(Ok(Config::default()), |file| {
            Config::read(file).map_err(|error| error.within(&file.path))
        })?;
        let sizes = Vec::from_iter(input.assumed.iter().flatten().map(Dim::fixed));
        let mels = match (config.feature_size, &sizes[..]) {
            (None, &[_, mels @ Some(80 | 128), Some(WHISPER_FRAMES)]) => mels,
            (stated, _) => stated.filter(|&size| size > 1),
        };
        let padded = config.chunk_length * config.sampling_rate as usize;
        let wanted = match (mels, sizes.split_last()) {
            (Some(mels), _) => vec![Some(1), Some(mels), Some(padded / config.hop_length)],
            (None, Some((&length, leading))) => {
                [vec![Some(1); leading.len()], vec![length]].concat()
            }
            (None, None) => vec![Some(1), None],
        };
        let fits = sizes.is_empty()
            || sizes.len() == wanted.len()
                && sizes
                    .iter()
                    .zip(&wanted)
                    .all(|(size, wanted)| size.is_none() || size == wanted);
        // An open axis in the middle may well be one of frames.
        let is_plain = mels.is_some()
            || sizes.len() < 3
            || sizes[1..sizes.len() - 1].iter().all(Option::is_some);
        ensure!(
            fits && is_plain && (input.declared.dtype.is_float() || input.params.is_some()),
            "input \"{}\" is {}, which is not {}. Give the model's preprocessor_config.json, or save its features as .npz.",
            input.name,
            input.declared,
            mels.map_or(
                "one waveform, or Whisper's features".into(),
                |mels| format!("{mels} mels by {} frames", padded / config.hop_length)
            )
        );
        let length = mels.map_or(wanted[wanted.len() - 1], |_| Some(padded));
        Ok(Features {
            config,
            mels,
            length,
            rank: wanted.len(),
        })
    }

    pub fn describe(&self) -> String {
        let normalized = if self.config.do_normalize {
            ", normalized"
        } else {
            ""
        };
        let padded = self.length.map_or(String::new(), |length| {
            format!(", padded to {} s", self.seconds(length))
        });
        let form = self.mels.map_or("as a waveform".into(), |mels| {
            format!("as Whisper's {mels} log-mel features")
        });
        format!(
            "mono at {} Hz{normalized}{padded}, {form}",
            self.config.sampling_rate
        )
    }

    fn seconds(&self, samples: usize) -> f64 {
        (10.0 * samples as f64 / f64::from(self.config.sampling_rate)).ceil() / 10.0
    }

    /// A clip that is too long is refused, since its transcript would not fit a part of it.
    pub fn waveform(&self, file: &File, decoders: &dyn Decoders) -> Result<Vec<f32>> {
        if file.size() > MAX_TABLE_BYTES {
            return Err(error!(
                TooLarge,
                "it is past the limit of 256 MiB for a clip"
            ));
        }
        let samples = decoders.waveform(file.read_all()?, self.config.sampling_rate);
        let samples =
            samples.map_err(|cause| invalid!("it cannot be read as WAV or FLAC: {cause}"))?;
        match self.length.filter(|&length| samples.len() > length) {
            Some(length) => Err(invalid!(
                "it lasts {} s, and the model takes {} s. Cut it into pieces.",
                self.seconds(samples.len()),
                self.seconds(length)
            )),
            None => Ok(samples),
        }
    }

    pub fn apply(&self, file: &File, decoders: &dyn Decoders) -> Result<Tensor> {
        let (
            mut samples,
            Config {
                sampling_rate,
                n_fft,
                hop_length,
                ..
            },
        ) = (self.waveform(file, decoders)?, &self.config);
        if self.config.do_normalize {
            let count = samples.len() as f64;
            let mean = samples.iter().map(|&sample| f64::from(sample)).sum::<f64>() / count;
            let variance = samples
                .iter()
                .map(|&sample| (f64::from(sample) - mean).powi(2))
                .sum::<f64>()
                / count;
            samples.iter_mut().for_each(|sample| {
                *sample = ((f64::from(*sample) - mean) / (variance + 1e-7).sqrt()) as f32
            });
        }
        let length = self.length.unwrap_or(samples.len());
        let mut padded = crate::tensor::shape::filled(&[length], 0.0)?;
        padded[..samples.len()].copy_from_slice(&samples);
        let Some(mels) = self.mels else {
            return Tensor::new(
                DType::F32,
                &[vec![1; self.rank - 1], vec![length]].concat(),
                padded,
            );
        };
        let features = decoders.log_mel(&padded, *sampling_rate, mels, *n_fft, *hop_length);
        Tensor::new(
            DType::F32,
            &[1, mels, length / hop_length],
            features.map_err(|cause| invalid!("{cause}"))?,
        )
    }
}
