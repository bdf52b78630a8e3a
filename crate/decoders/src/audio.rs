use crate::resample::resample;
use crate::{Outcome, guarded};
use std::io::{Cursor, ErrorKind};
use symphonia::core::errors::Error;
use symphonia::core::formats::TrackType;
use symphonia::core::io::MediaSourceStream;
#[cfg(target_family = "wasm")]
use wasm_bindgen::prelude::wasm_bindgen;

const RATES: std::ops::RangeInclusive<u32> = 1000..=384_000;
const MAX_SECONDS: usize = 600;
/// A program that writes to a pipe cannot know the length, and states one at least this large.
const UNKNOWN_FRAMES: u64 = 1 << 27;

/// The mean of its channels, and its rate.
fn decode(bytes: Vec<u8>) -> Outcome<(Vec<f32>, u32)> {
    let stream = MediaSourceStream::new(Box::new(Cursor::new(bytes)), Default::default());
    let mut format = symphonia::default::get_probe().probe(
        &Default::default(),
        stream,
        Default::default(),
        Default::default(),
    )?;
    let track = format
        .default_track(TrackType::Audio)
        .ok_or("it has no sound")?;
    let parameters = track
        .codec_params
        .as_ref()
        .and_then(|all| all.audio())
        .ok_or("it has no sound")?;
    let rate = parameters
        .sample_rate
        .filter(|rate| RATES.contains(rate))
        .ok_or("its rate is not from 1 to 384 kHz")?;
    let mut decoder =
        symphonia::default::get_codecs().make_audio_decoder(parameters, &Default::default())?;
    let stated = track
        .num_frames
        .filter(|&frames| frames < UNKNOWN_FRAMES)
        .unwrap_or(0);
    let (mut mono, mut frames) = (Vec::new(), Vec::<f32>::new());
    loop {
        let packet = match format.next_packet() {
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error.into()),
        };
        let decoded = decoder.decode(&packet)?;
        let channels = decoded.spec().channels().count().max(1);
        decoded.copy_to_vec_interleaved(&mut frames);
        mono.extend(
            frames
                .chunks(channels)
                .map(|frame| frame.iter().sum::<f32>() / channels as f32),
        );
        if mono.len() > MAX_SECONDS * rate as usize {
            return Err(format!("it is past the limit of {MAX_SECONDS} s").into());
        }
    }
    match mono.len() as u64 {
        0 => Err("it is empty".into()),
        count if count < stated => Err("it is cut short".into()),
        _ => Ok((mono, rate)),
    }
}

/// A WAV or FLAC file in mono, from -1 to 1, with so many samples in a second.
#[cfg_attr(target_family = "wasm", wasm_bindgen)]
pub fn waveform(bytes: Vec<u8>, rate: u32) -> Result<Vec<f32>, String> {
    guarded(|| {
        let (samples, own_rate) = decode(bytes)?;
        Ok(resample(samples, own_rate as usize, rate as usize))
    })
}
