//! Which array feeds which input. The result is rows of arrays, one per input, each holding one or more samples.

use super::array::Array;
use super::array::array_label;
use super::bundle::{Bundle, Picked};
use super::decoders::Decoders;
use super::file_kind::{Kind, kind};
use super::hdf5::{self};
use super::input::{Input, list_names};
use super::list::{Finder, read_list};
use super::numpy::open_npy;
use super::options::DataOptions;
use super::purpose::DataFile;
use super::raw::{open_raw, stored_type};
use super::{safetensors, torch};
use crate::error::Result;
use crate::formats::onnx::StoredTensor;
use crate::report::Unused;
use crate::source::{File, last_part};
use crate::tensor::shape;
use std::collections::HashSet;

fn simplified(name: &str) -> String {
    name.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "_")
}

/// The input that a single-array file is for, and the rest of its path, which tells its sample.
fn input_of(data: &DataFile, inputs: &[Input]) -> Result<(usize, String)> {
    let file = &data.file;
    let stored_name = (kind(file) == Some(Kind::Protobuf))
        .then(|| Some(StoredTensor::open(file).ok()?.proto.name.clone()))
        .flatten();
    let named = |name: &String| inputs.iter().position(|input| input.is_named(name));
    if let Some(name) = &data.input {
        let index = named(name).ok_or_else(|| {
            invalid!(
                "{}: \"{name}\" is no input. The model has {}.",
                file.path,
                list_names(inputs)
            )
        })?;
        return Ok((index, String::new()));
    }
    let (stem, folder) = (
        simplified(file.stem()),
        simplified(last_part(file.folder())),
    );
    let is_word_in = |text: &str, name: &str| format!("_{text}_").contains(&format!("_{name}_"));
    let names = inputs
        .iter()
        .zip(0..)
        .flat_map(|(input, index)| input.names().map(|name| (index, simplified(name))));
    let longest = |text: &str| {
        names
            .clone()
            .filter(|(_, name)| is_word_in(text, name))
            .max_by_key(|(_, name)| name.len())
    };
    let numbered = (stem.starts_with("input_") || stem.starts_with("output_"))
        .then(|| stem.rsplit_once('_'))
        .flatten();
    let numbered = numbered.and_then(|(rest, index)| {
        Some((
            index.parse().ok().filter(|&index| index < inputs.len())?,
            format!("{folder}_{rest}"),
        ))
    });
    let found = (inputs.len() == 1)
        .then_some(0)
        .or(stored_name.as_ref().and_then(named))
        .map(|index| (index, String::new()))
        .or_else(|| {
            longest(&stem)
                .map(|(index, name)| (index, format!("{folder}_{}", stem.replacen(&name, "", 1))))
        })
        .or_else(|| longest(&folder).map(|(index, _)| (index, stem.clone())))
        .or(numbered);
    found.ok_or_else(|| {
        invalid!(
            "{}: it is not clear which input it feeds. Name it after one of {}.",
            file.path,
            list_names(inputs)
        )
    })
}

fn rows_of_single_arrays(files: &[&DataFile], inputs: &[Input]) -> Result<Vec<Vec<File>>> {
    let mut columns = vec![Vec::new(); inputs.len()];
    for data in files {
        let (index, sample) = input_of(data, inputs)?;
        let numbers: Vec<u64> = sample
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|digits| digits.parse().ok())
            .collect();
        columns[index].push((&data.file, numbers));
    }
    let longest = columns
        .iter()
        .max_by_key(|column| column.len())
        .cloned()
        .unwrap_or_default();
    let row = |(row, (first, sample)): (usize, &(&File, Vec<u64>))| {
        let file = |(column, input): (&Vec<(&File, Vec<u64>)>, &Input)| {
            let same_sample = |(_, numbers): &&(&File, Vec<u64>)| {
                longest.len() == 1 || numbers == sample || numbers.is_empty() || sample.is_empty()
            };
            let (file, _) = column.get(row).filter(same_sample).ok_or_else(|| {
                missing!("{}: the file for input \"{}\" that goes with it is missing. Give one file per input and sample.", first.path, input.name)
            })?;
            Ok(File::clone(file))
        };
        columns.iter().zip(inputs).map(file).collect()
    };
    longest.iter().enumerate().map(row).collect()
}

#[derive(Default)]
pub struct Assigned {
    pub rows: Vec<Vec<Array>>,
    /// Those that came in one file with a row.
    pub labels: Vec<Result<Array>>,
    pub unused: Vec<Unused>,
}

/// Opens files as arrays for these inputs.
pub struct Reader<'a> {
    pub inputs: &'a [Input],
    pub options: &'a DataOptions,
    pub decoders: &'a dyn Decoders,
}

impl Reader<'_> {
    /// `None` for a file that holds one array.
    fn bundles(&self, file: &File) -> Option<Result<Vec<Bundle>>> {
        Some(match kind(file)? {
            Kind::Npz => Bundle::of_npz(file).map(|bundle| vec![bundle]),
            Kind::Safetensors => safetensors::open(file).map(|bundle| vec![bundle]),
            Kind::Torch => torch::open(file, self.inputs.len()),
            Kind::Hdf5 => hdf5::open(file, self.inputs, &self.options.images, self.decoders),
            Kind::Npy | Kind::Protobuf | Kind::Raw | Kind::List => return None,
        })
    }

    /// The array that `choose` picks, if the file has several. `None` for a file that does not say its type and shape.
    fn typed(
        &self,
        file: &File,
        choose: impl Fn(&Bundle) -> Result<usize>,
    ) -> Option<Result<Array>> {
        if let Some(bundles) = self.bundles(file) {
            return Some(bundles.and_then(|bundles| match &bundles[..] {
                [bundle] => (bundle.open)(choose(bundle)?),
                _ => Err(invalid!(
                    "{}: it lists several samples, where one array is needed",
                    file.path
                )),
            }));
        }
        match kind(file)? {
            Kind::Npy => Some(open_npy(file.path.clone(), file.clone())),
            Kind::Protobuf => Some(open_protobuf(file)),
            _ => None,
        }
    }

    /// `None` if the file is no array.
    pub fn labels(&self, file: &File) -> Option<Result<Array>> {
        let missing = || {
            invalid!(
                "{}: it is not clear which of its arrays is the labels. Name that one \"labels\".",
                file.path
            )
        };
        self.typed(file, |bundle| bundle.labels().ok_or_else(missing))
    }

    fn laid_out(&self, array: Array, input: &Input) -> Array {
        if self.options.whole || !array.changes.is_empty() {
            array
        } else {
            input.laid_out(array)
        }
    }

    /// From a file for each input.
    fn row(&self, files: &[File]) -> Result<Vec<Array>> {
        let (mut arrays, mut types) = (Vec::new(), Vec::new());
        for (file, input) in files.iter().zip(self.inputs) {
            let typed = self.typed(file, |bundle| {
                Ok(bundle.pick(std::slice::from_ref(input), file)?.inputs[0])
            });
            types.push(if typed.is_none() {
                stored_type(file, input)?
            } else {
                None
            });
            arrays.push(typed.transpose()?);
        }
        let declared = || self.inputs.iter().map(|input| input.declared.dtype);
        let open = |(index, (typed, input)): (usize, (Option<Array>, &Input))| {
            // A file of zeros was most likely saved as its neighbours were.
            let mut alike = declared()
                .zip(&types)
                .filter(|(declared_type, _)| *declared_type == input.declared.dtype);
            let dtype = types[index]
                .or_else(|| alike.find_map(|(_, stored)| *stored))
                .unwrap_or(input.declared.dtype);
            typed.map_or_else(
                || open_raw(&files[index], input, dtype, &self.options.images),
                |array| Ok(self.laid_out(array, input)),
            )
        };
        arrays
            .into_iter()
            .zip(self.inputs)
            .enumerate()
            .map(open)
            .collect()
    }

    fn of_bundles(&self, file: &File, bundles: Vec<Bundle>) -> Result<Assigned> {
        let (mut assigned, mut idle) = (Assigned::default(), Vec::new());
        for bundle in bundles {
            let Picked { inputs, labels } = bundle.pick(self.inputs, file)?;
            let open =
                |(&place, input): (&usize, &Input)| Ok(self.laid_out((bundle.open)(place)?, input));
            assigned.rows.push(
                inputs
                    .iter()
                    .zip(self.inputs)
                    .map(open)
                    .collect::<Result<_>>()?,
            );
            assigned.labels.extend(labels.map(&bundle.open));
            let is_idle =
                |(place, _): &(usize, String)| !inputs.contains(place) && labels != Some(*place);
            idle.extend(
                bundle
                    .keys
                    .into_iter()
                    .enumerate()
                    .filter(is_idle)
                    .map(|(_, key)| key),
            );
        }
        let named = |key: String| Unused {
            file: array_label(file.name(), &key),
            reason: "no input has that name".into(),
        };
        assigned.unused.extend(
            indexmap::IndexSet::<String>::from_iter(idle)
                .into_iter()
                .map(named),
        );
        Ok(assigned)
    }

    fn of_list(&self, list: &File, files: &[&File], find: Finder) -> Result<Assigned> {
        let rows = read_list(list, self.inputs, files, find)?;
        let listed =
            HashSet::<&str>::from_iter(rows.iter().flatten().chain([list]).map(|file| file.name()));
        let unlisted = files.iter().filter(|file| !listed.contains(file.name()));
        Ok(Assigned {
            unused: unlisted
                .map(|file| Unused::new(&file.path, &format!("{} does not list it", list.name())))
                .collect(),
            rows: rows
                .iter()
                .map(|row| self.row(row))
                .collect::<Result<_>>()?,
            labels: Vec::new(),
        })
    }

    /// A folder's `mean.npy` often has the very shape of a sample.
    fn is_statistic(&self, data: &DataFile) -> bool {
        let stem = data.file.stem().to_lowercase();
        !data.stated
            && matches!(&*stem, "mean" | "std")
            && !self.inputs.iter().any(|input| input.is_named(&stem))
    }

    pub fn assign(&self, files: &[DataFile], find: Finder) -> Result<Assigned> {
        let mut files: Vec<&DataFile> = files.iter().collect();
        tiny_sort::stable::sort_by(&mut files, |a, b| {
            natord::compare(&a.file.path, &b.file.path)
        });
        let kinds: Vec<Option<Kind>> = files.iter().map(|data| kind(&data.file)).collect();
        let of_kind = |wanted: Option<Kind>| {
            files
                .iter()
                .zip(&kinds)
                .filter(move |(_, kind)| **kind == wanted)
                .map(|(data, _)| &data.file)
        };
        let lists: Vec<&File> = of_kind(Some(Kind::List)).collect();
        if let [first, second, ..] = lists[..] {
            return Err(invalid!(
                "{} and {} are both lists of inputs. Give only one.",
                first.path,
                second.path
            ));
        } else if let [list] = lists[..] {
            return self.of_list(
                list,
                &Vec::from_iter(files.iter().map(|data| &data.file)),
                find,
            );
        } else if let Some(file) = of_kind(None).next() {
            return Err(invalid!(
                "{}: it is not .npy, .npz, .pt, .safetensors, .pb, .h5, .raw, an input list, JPEG, PNG, WebP, BMP, TIFF, CSV, JSON Lines or SQuAD JSON. Save the inputs in one of those forms.",
                file.path
            ));
        }
        let (mut assigned, mut singles, mut refusal) = (Assigned::default(), Vec::new(), None);
        for (data, kind) in files.iter().zip(kinds) {
            // A model's own weights are often in such a file, in the same folder.
            let may_be_weights =
                !data.stated && matches!(kind, Some(Kind::Torch | Kind::Safetensors | Kind::Hdf5));
            let bundles = data
                .input
                .is_none()
                .then(|| self.bundles(&data.file))
                .flatten();
            match bundles.map(|bundles| self.of_bundles(&data.file, bundles?)) {
                None if files.len() > 1 && self.is_statistic(data) => {
                    assigned
                        .unused
                        .push(Unused::new(&data.file.path, "by its name, it is no sample"));
                }
                None => singles.push(*data),
                Some(Err(error)) if may_be_weights => {
                    assigned
                        .unused
                        .push(Unused::because(&data.file, refusal.insert(error)));
                }
                Some(found) => {
                    let Assigned {
                        rows,
                        labels,
                        unused,
                    } = found?;
                    assigned.rows.extend(rows);
                    assigned.labels.extend(labels);
                    assigned.unused.extend(unused);
                }
            }
        }
        for row in rows_of_single_arrays(&singles, self.inputs)? {
            assigned.rows.push(self.row(&row)?);
        }
        match refusal {
            _ if !assigned.rows.is_empty() => Ok(assigned),
            Some(error) => Err(error),
            None => Err(invalid!(
                "{}: it holds no samples",
                files.first().map_or("", |data| &data.file.path)
            )),
        }
    }
}

fn open_protobuf(file: &File) -> Result<Array> {
    let described = StoredTensor::open(file)
        .and_then(|stored| Ok((stored.dtype()?, shape::sizes(&stored.proto.dims)?)));
    let (dtype, shape) = described.map_err(|error| {
        error
            .within(&file.path)
            .advise("Save it as an ONNX TensorProto, or as .npy.")
    })?;
    let file = file.clone();
    Ok(Array::whole(file.path.clone(), dtype, shape, move || {
        StoredTensor::open(&file)?.read()
    }))
}
