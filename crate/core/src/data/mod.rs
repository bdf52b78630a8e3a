//! The user's inputs, as numbered samples that are read one at a time.

mod array;
mod assign;
mod input;
mod numpy;
mod random;
mod raw;
mod split;

pub use assign::{DataFile, is_data};
pub use input::fits;
pub use numpy::NpzWriter;
pub use raw::Finder;

use crate::error::Result;
use crate::model::Model;
use crate::tensor::Tensor;
use input::Input;
use random::RandomInput;
use split::Split;

const RANDOM_SAMPLES: usize = 8;

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct DataOptions {
    /// Only the first so many.
    pub samples: Option<usize>,
    /// Feeds the arrays exactly as they are.
    pub whole: bool,
    /// Shapes for raw files and random inputs, each like `NAME=1,3,224,224`.
    pub shapes: Vec<String>,
}

pub struct Dataset {
    inputs: Vec<Input>,
    samples: Samples,
    pub count: usize,
    /// How the data was read, for the user to check.
    pub reading: String,
}

enum Samples {
    Random(Vec<RandomInput>),
    /// Each with the index of its first sample.
    Stored(Vec<(usize, Split)>),
}

impl Dataset {
    /// With no files, the inputs are random.
    pub fn open(model: &Model, files: &[DataFile], options: &DataOptions, find: Finder) -> Result<Dataset> {
        ensure!(options.samples != Some(0), "the number of samples must be at least 1");
        let inputs = input::inputs_of(&model.graph, &options.shapes)?;
        if files.is_empty() {
            let random =
                inputs.iter().enumerate().map(|(index, input)| RandomInput::new(&model.graph, index, input));
            let random = random.collect::<Result<Vec<_>>>().map_err(|error| error.within(&model.path))?;
            let listed = inputs
                .iter()
                .zip(&random)
                .map(|(input, random)| format!("{} as {} {:?}", input.name, random.dtype, random.shape));
            let reading = format!("seeded random values for {}", listed.collect::<Vec<_>>().join(", "));
            return Ok(Dataset {
                inputs,
                samples: Samples::Random(random),
                count: options.samples.unwrap_or(RANDOM_SAMPLES),
                reading,
            });
        }
        ensure!(!inputs.is_empty(), "{}: it has no inputs, so it takes no data", model.path);
        let (mut splits, mut total, mut is_batched) = (Vec::new(), 0usize, None);
        for arrays in assign::assign(files, &inputs, find)? {
            let split = Split::new(arrays, &inputs, &model.graph, options.whole, &mut is_batched)?;
            let first = total;
            total = total.saturating_add(split.samples);
            splits.push((first, split));
        }
        let count = total.min(options.samples.unwrap_or(total));
        let reading = describe(&splits, &inputs, is_batched, (count, total));
        Ok(Dataset { inputs, samples: Samples::Stored(splits), count, reading })
    }

    pub fn is_random(&self) -> bool {
        matches!(self.samples, Samples::Random(_))
    }

    /// One tensor per input of the model.
    pub fn sample(&self, index: usize) -> Result<Vec<Tensor>> {
        ensure!(index < self.count, "there is no sample {index}");
        match &self.samples {
            Samples::Random(inputs) => {
                let mut random = fastrand::Rng::with_seed(index as u64);
                inputs.iter().map(|input| input.generate(&mut random)).collect()
            }
            Samples::Stored(splits) => {
                let (first, split) = &splits[splits.partition_point(|(first, _)| *first <= index) - 1];
                split.sample(index - first, &self.inputs)
            }
        }
    }

    /// Names a sample in a message.
    pub fn label(&self, index: usize) -> String {
        let Samples::Stored(splits) = &self.samples else { return format!("random sample {index}") };
        let source =
            splits.iter().rfind(|(first, _)| *first <= index).and_then(|(_, split)| split.arrays.first());
        format!("sample {index} ({})", source.map_or("", |(array, _)| &array.label))
    }
}

/// Folders are left out, since reports get shared.
fn describe(
    splits: &[(usize, Split)],
    inputs: &[Input],
    is_batched: Option<bool>,
    (count, total): (usize, usize),
) -> String {
    let arrays = splits.first().into_iter().flat_map(|(_, split)| &split.arrays).zip(inputs).map(
        |((array, cut), input)| {
            let (path, key) =
                array.label.split_at(array.label.find(", array \"").unwrap_or(array.label.len()));
            let converted = if array.dtype == input.declared.dtype {
                String::new()
            } else {
                format!(", converted to {}", input.declared.dtype)
            };
            let file = path.rsplit('/').next().unwrap_or_default();
            format!(
                "{} from {file}{key}: {} {:?}, {}{converted}",
                input.name,
                array.dtype,
                array.shape,
                cut.describe()
            )
        },
    );
    let mut parts: Vec<String> = arrays.collect();
    parts.extend((splits.len() > 1).then(|| format!("and {} more like it", splits.len() - 1)));
    parts.extend(
        (is_batched == Some(false))
            .then(|| "the first axis is not a batch, since rows give other results apart".into()),
    );
    parts.extend((count < total).then(|| format!("the first {count} of {total} samples")));
    parts.join("; ")
}
