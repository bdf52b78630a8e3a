//! The options that name the data, and say how to read it.

use crate::choice::{finite, listed, one_of};
use crate::decoders::Linked;
use crate::files;
use anyhow::{Result, ensure};
use quantscope_core::api::{DataFile, DataOptions, Dataset, Inputs, ModelFile, Purpose};
use quantscope_exec::error::Error;
use quantscope_formats::summarize;
use quantscope_formats::tflite::Arithmetic;
use quantscope_report::Unused;
use quantscope_report::preprocessing::{
    ChannelOrder, ImageLayout, ImageOptions, Interpolation, Preset, TaskKind, TextOptions,
};
use quantscope_report::printable;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

#[derive(clap::Args)]
#[command(next_help_heading = "Data")]
pub struct DataArguments {
    /// Inputs: .npy, .npz, .pt, .safetensors, .pb, .h5, .raw, an input list, images, WAV or FLAC, text, a table of texts, SQuAD JSON, or a folder. May be repeated. Without it, inputs are random
    #[arg(long, value_name = "[INPUT=]PATH")]
    data: Vec<PathBuf>,
    /// Use only the first N samples
    #[arg(long, value_name = "N")]
    samples: Option<NonZeroUsize>,
    /// Feed the arrays exactly as they are, without splitting them into samples
    #[arg(long)]
    whole: bool,
    /// The shape of raw or random inputs, like image=1,3,224,224. One size may be -1. May be repeated
    #[arg(long, value_name = "[INPUT=]SIZES", allow_hyphen_values = true)]
    shape: Vec<String>,
    /// What raw files hold, like float16 or ids=int32. May be repeated [default: the input's type, or float32 where the values show that]
    #[arg(long, value_name = "[INPUT=]TYPE")]
    dtype: Vec<String>,
    #[command(flatten)]
    images: ImageArguments,
    #[command(flatten)]
    text: TextArguments,
    #[command(flatten)]
    speech: SpeechArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Images")]
struct ImageArguments {
    /// Usual preprocessing, which the other flags change. imagenet is resize 256, crop 224 and its mean and deviation; yolo is a letterbox, with pixels from 0 to 1
    #[arg(long, value_parser = one_of::<Preset>())]
    preset: Option<Preset>,
    /// The shorter side, or HEIGHTxWIDTH [default: stretch to the model's size]
    #[arg(long, value_name = "SIZE", value_delimiter = 'x')]
    resize: Option<Vec<usize>>,
    /// The side, or HEIGHTxWIDTH, of a crop at the centre [default: the model's size]
    #[arg(long, value_name = "SIZE", value_delimiter = 'x')]
    crop: Option<Vec<usize>>,
    /// Keep the image's shape, and fill the rest with grey
    #[arg(long)]
    letterbox: bool,
    /// [default: bilinear]
    #[arg(long, value_parser = one_of::<Interpolation>())]
    interpolation: Option<Interpolation>,
    /// One for all channels, or one for each in the model's order
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', allow_hyphen_values = true, value_parser = listed)]
    mean: Option<Vec<f64>>,
    /// The deviation that is then divided by
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', value_parser = listed)]
    std: Option<Vec<f64>>,
    /// The value of white before that [default: 255 if a mean or deviation is above 1, else 1]
    #[arg(long, value_name = "VALUE", value_parser = finite)]
    pixel_max: Option<f64>,
    /// [default: rgb]
    #[arg(long, value_parser = one_of::<ChannelOrder>())]
    channels: Option<ChannelOrder>,
    /// Where raw files and arrays have their channels, or where the model wants those of images [default: as the model's input shows]
    #[arg(long, value_parser = one_of::<ImageLayout>())]
    layout: Option<ImageLayout>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Text")]
struct TextArguments {
    /// The model's tokenizer.json, or a CTC model's vocab.json
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// The column of texts. Give it twice for a pair [default: one with a usual name]
    #[arg(long, value_name = "NAME")]
    text_column: Option<Vec<String>>,
    /// The column of labels or answers [default: one with a usual name]
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// Cut or pad every sample to N tokens [default: the model's length, if it is fixed; 128 for a language model's plain text]
    #[arg(long, value_name = "N")]
    length: Option<usize>,
    /// Tokens that the windows of a long passage have in common [default: 128, or half a window]
    #[arg(long, value_name = "N")]
    overlap: Option<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Speech")]
struct SpeechArguments {
    /// The model's preprocessor_config.json [default: Whisper's features if the input has their shape, else the waveform at 16 kHz]
    #[arg(long, value_name = "FILE")]
    preprocessor: Option<PathBuf>,
    /// The float decoder for the encoders that are compared. Repeat it for the quantized one
    #[arg(long, value_name = "MODEL")]
    decoder: Vec<PathBuf>,
    /// The float encoder for the decoders that are compared
    #[arg(long, value_name = "MODEL", conflicts_with = "decoder")]
    encoder: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Task")]
pub struct TaskArguments {
    /// What accuracy to measure [default: as the data and the outputs suggest]
    #[arg(long, value_parser = one_of::<TaskKind>())]
    pub task: Option<TaskKind>,
    /// Judge only this output, or those that match a pattern with *. May be repeated [default: all but a model's caches]
    #[arg(long, value_name = "OUTPUT")]
    judge: Vec<String>,
    /// The least confidence at which a detector's box counts [default: 0.25, or 0.5 for DETR]
    #[arg(long, value_name = "SCORE", value_parser = finite)]
    confidence: Option<f64>,
    /// The truth: a CSV of file names and classes or transcripts, one for each sample in .npy or text, COCO's JSON, or a folder of YOLO labels, masks or transcripts
    #[arg(long, value_name = "PATH")]
    labels: Option<PathBuf>,
    /// The classes' names in the model's order: one on each line, or JSON
    #[arg(long, value_name = "FILE")]
    classes: Option<PathBuf>,
}

#[derive(clap::Args, Default)]
pub struct LiteArguments {
    /// How a TFLite or Circle model computes: as LiteRT's integer kernels do, or simulated in floats as by visq. auto is integer for TFLite
    #[arg(long, default_value = "auto", value_parser = one_of::<Arithmetic>())]
    arithmetic: Arithmetic,
    /// Which signature of a TFLite model to run [default: serving_default, or the only one]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
}

impl LiteArguments {
    pub fn added_to(&self, options: DataOptions) -> DataOptions {
        DataOptions {
            arithmetic: self.arithmetic,
            signature: self.signature.clone(),
            ..options
        }
    }
}

pub fn model_file(path: &Path) -> Result<ModelFile> {
    Ok(ModelFile {
        file: files::open(path)?,
        neighbours: Rc::new(files::neighbours_of(path.into())),
    })
}

pub fn no_inputs() -> Inputs {
    let find_listed =
        |path: &str| files::open(Path::new(path)).map_err(|error| files::missing(&error));
    Inputs::new(Rc::new(find_listed), Arc::new(Linked))
}

/// With this model as the first, and no other file yet.
pub fn inputs_with(model: &Path) -> Result<Inputs> {
    Ok(Inputs {
        float: Some(model_file(model)?),
        ..no_inputs()
    })
}

/// Marks the models' external data as inputs, before the models are loaded.
fn protect_external_data(inputs: &Inputs) {
    for ModelFile { file, neighbours } in inputs
        .float
        .iter()
        .chain(&inputs.quantized)
        .chain(&inputs.other_half)
    {
        let locations = summarize(file)
            .and_then(Result::<_, Error>::ok)
            .map(|summary| summary.external_files);
        locations
            .iter()
            .flatten()
            .for_each(|location| _ = neighbours(location));
    }
}

pub fn stated(path: &Path, purpose: Purpose) -> Result<DataFile> {
    Ok(DataFile {
        file: files::open(path)?,
        input: None,
        purpose,
        stated: true,
    })
}

/// A file, or those in a folder.
fn files_at(argument: &Path, inputs: &Inputs) -> Result<Vec<DataFile>> {
    let named = argument
        .to_str()
        .filter(|_| !argument.exists())
        .and_then(|text| text.split_once('='));
    let (input, path) = named.map_or((None, argument), |(input, path)| {
        (Some(input.to_string()), Path::new(path))
    });
    if !path.is_dir() {
        return Ok(vec![DataFile {
            input,
            ..stated(path, Purpose::of_input(&files::peek(path)?))?
        }]);
    }
    protect_external_data(inputs);
    let (mut found, opened) = (Vec::new(), files::opened());
    for inner in files::inside(path)? {
        let file = files::peek(&inner)?;
        // The models may well be in the same folder.
        let is_idle = || {
            !inner
                .canonicalize()
                .is_ok_and(|canonical| opened.contains(&canonical))
        };
        let purpose = Purpose::guess(&file).or_else(|| is_idle().then_some(Purpose::Other));
        // Nothing else in a folder can be taken for an earlier result, and so be replaced.
        if purpose == Some(Purpose::Arrays) {
            files::protect(&inner);
        }
        found.extend(purpose.map(|purpose| DataFile {
            file,
            input: input.clone(),
            purpose,
            stated: false,
        }));
    }
    ensure!(
        found.iter().any(DataFile::may_hold_samples),
        "{}: it holds no .npy, .npz, .pt, .safetensors, .pb, .h5 or .raw arrays, and no images, sound, tables or text",
        path.display()
    );
    Ok(found)
}

/// A file for each sample.
fn labels_in(folder: &Path) -> Result<Vec<DataFile>> {
    let mut found = Vec::new();
    for path in files::inside(folder)? {
        let file = files::peek(&path)?;
        found.extend(Purpose::of_label(&file).map(|purpose| DataFile {
            file,
            input: None,
            purpose,
            stated: purpose != Purpose::Classes,
        }));
    }
    ensure!(
        found.iter().any(|data| data.stated),
        "{}: it holds no .txt labels or masks",
        folder.display()
    );
    Ok(found)
}

impl TaskArguments {
    pub fn added_to(&self, options: DataOptions) -> DataOptions {
        DataOptions {
            task: self.task.unwrap_or_default(),
            outputs: self.judge.clone(),
            confidence: self.confidence,
            ..options
        }
    }

    fn files_with(&self, labels: Option<&PathBuf>) -> Result<Vec<DataFile>> {
        let named = [
            (labels, Purpose::Labels),
            (self.classes.as_ref(), Purpose::Classes),
        ];
        let mut found = Vec::new();
        for (path, purpose) in named
            .into_iter()
            .filter_map(|(path, purpose)| Some((path?, purpose)))
        {
            match purpose {
                Purpose::Labels if path.is_dir() => found.extend(labels_in(path)?),
                _ => found.push(stated(path, purpose)?),
            }
        }
        Ok(found)
    }
}

impl DataArguments {
    pub fn options(&self) -> DataOptions {
        let (images, text) = (&self.images, &self.text);
        let ImageArguments {
            preset,
            interpolation,
            pixel_max,
            channels,
            layout,
            ..
        } = *images;
        let (resize, crop, mean, std) = (
            images.resize.clone(),
            images.crop.clone(),
            images.mean.clone(),
            images.std.clone(),
        );
        let (columns, label_column) = (text.text_column.clone(), text.label_column.clone());
        DataOptions {
            samples: self.samples.map(usize::from),
            whole: self.whole,
            shapes: self.shape.clone(),
            dtypes: self.dtype.clone(),
            images: ImageOptions {
                preset,
                resize,
                crop,
                letterbox: images.letterbox.then_some(true),
                interpolation,
                pixel_max,
                mean,
                std,
                channels,
                layout,
            },
            text: TextOptions {
                columns,
                label_column,
                length: text.length,
                overlap: text.overlap,
            },
            ..DataOptions::default()
        }
    }

    /// The data at `paths`, after the files that a task needs.
    fn files_at(
        &self,
        paths: &[PathBuf],
        inputs: &Inputs,
        mut found: Vec<DataFile>,
    ) -> Result<Vec<DataFile>> {
        for (path, purpose) in [
            (&self.text.tokenizer, Purpose::Tokenizer),
            (&self.speech.preprocessor, Purpose::Preprocessor),
        ] {
            found.extend(
                path.as_deref()
                    .map(|path| stated(path, purpose))
                    .transpose()?,
            );
        }
        paths
            .iter()
            .try_for_each(|path| files_at(path, inputs).map(|inside| found.extend(inside)))?;
        Ok(found)
    }

    /// `inputs` must have their models.
    pub fn added_to(&self, inputs: Inputs, task: Option<&TaskArguments>) -> Result<Inputs> {
        let for_task = task.map_or(Ok(Vec::new()), |task| task.files_with(task.labels.as_ref()))?;
        let halves = self.speech.decoder.iter().chain(&self.speech.encoder);
        let inputs = Inputs {
            other_half: halves.map(|path| model_file(path)).collect::<Result<_>>()?,
            ..inputs
        };
        Ok(Inputs {
            data: self.files_at(&self.data, &inputs, for_task)?,
            ..inputs
        })
    }
}

/// For a command that scores nothing.
pub fn warn_of_unused(dataset: &Dataset) {
    Unused::sentences(&dataset.unused(false))
        .iter()
        .for_each(|line| eprintln!("warning: {}", printable(line)));
}

#[derive(clap::Args)]
pub struct TestArguments {
    /// Score on this data, and not on a part of --data. May be repeated
    #[arg(long, value_name = "[INPUT=]PATH")]
    test_data: Vec<PathBuf>,
    /// The truth for --test-data, as --labels has that for --data
    #[arg(long, value_name = "PATH", requires = "test_data")]
    test_labels: Option<PathBuf>,
}

impl TestArguments {
    pub fn added_to(
        &self,
        inputs: Inputs,
        data: &DataArguments,
        task: &TaskArguments,
    ) -> Result<Inputs> {
        if self.test_data.is_empty() {
            return Ok(inputs);
        }
        let test_data = data.files_at(
            &self.test_data,
            &inputs,
            task.files_with(self.test_labels.as_ref())?,
        )?;
        Ok(Inputs {
            test_data,
            ..inputs
        })
    }
}
