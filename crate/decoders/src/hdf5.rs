//! HDF5 files: any datasets, or visq's layout, with a dataset `/value/<sample>/<input>`, each counted from 0.

use crate::{Outcome, guarded};
use hdf5_reader::error::Error;
use hdf5_reader::group::Group;
use hdf5_reader::{
    BlockCacheStorage, Dataset, Datatype, Hdf5File, OpenOptions, Storage, StorageBuffer,
};
use serde_json::{Value, json};
use std::sync::Arc;
#[cfg(target_family = "wasm")]
use wasm_bindgen::prelude::*;

/// From an offset and a length.
pub type ReadAt = Box<dyn Fn(u64, usize) -> Result<Vec<u8>, String> + Send + Sync>;

struct Bytes(u64, ReadAt);

impl Storage for Bytes {
    fn len(&self) -> u64 {
        self.0
    }

    fn read_range(&self, offset: u64, length: usize) -> Result<StorageBuffer, Error> {
        self.1(offset, length)
            .map(StorageBuffer::from_vec)
            .map_err(|cause| std::io::Error::other(cause).into())
    }
}

#[cfg_attr(target_family = "wasm", wasm_bindgen)]
pub struct Hdf5 {
    layout: Layout,
}

enum Layout {
    Visq {
        samples: Vec<Group>,
        is_raw: bool,
    },
    /// Each with its path.
    Plain(Vec<(String, Dataset)>),
}

/// Groups may link to one another in a circle.
const MAX_MEMBERS: usize = 10_000;

fn datasets_below(root: Group) -> Outcome<Vec<(String, Dataset)>> {
    let (mut found, mut groups, mut members) = (Vec::new(), vec![(String::new(), root)], 0);
    while let Some((path, group)) = groups.pop() {
        let (datasets, inner) = (group.datasets()?, group.groups()?);
        members += datasets.len() + inner.len();
        if members > MAX_MEMBERS {
            return Err(format!("it has more than {MAX_MEMBERS} groups and datasets").into());
        }
        found.extend(
            datasets
                .into_iter()
                .map(|dataset| (format!("{path}{}", dataset.name()), dataset)),
        );
        groups.extend(
            inner
                .into_iter()
                .map(|group| (format!("{path}{}/", group.name()), group)),
        );
    }
    Ok(found)
}

/// In the order of their names, which must be 0, 1, 2…
fn numbered<T>(mut members: Vec<T>, name: impl Fn(&T) -> &str, place: &str) -> Outcome<Vec<T>> {
    members.sort_by_key(|member| name(member).parse::<usize>().unwrap_or(usize::MAX));
    match (0..members.len().max(1)).find(|&index| {
        members
            .get(index)
            .is_none_or(|member| name(member) != index.to_string())
    }) {
        Some(index) => Err(format!("it has no {place}/{index}").into()),
        None => Ok(members),
    }
}

/// As NumPy spells it, like `f4`, if it is a number.
fn type_of(dataset: &Dataset) -> Outcome<String> {
    Ok(match dataset.dtype() {
        Datatype::FloatingPoint { size, .. } => format!("f{size}"),
        Datatype::FixedPoint { size, signed, .. } => {
            format!("{}{size}", if *signed { 'i' } else { 'u' })
        }
        Datatype::Enum { members, .. }
            if members.len() == 2 && dataset.raw_element_size()? == 1 =>
        {
            "b1".into()
        }
        _ => "other".into(),
    })
}

impl Hdf5 {
    pub fn open(size: u64, read_at: ReadAt) -> Result<Hdf5, String> {
        guarded(|| {
            let storage = BlockCacheStorage::new(Arc::new(Bytes(size, read_at)), 1 << 14, 64);
            let options = OpenOptions::default()
                .with_max_read_bytes(1 << 30)
                .with_chunk_cache_bytes(1 << 20);
            let file = Hdf5File::from_storage_with_options(Arc::new(storage), options)?;
            if file.superblock().eof_address > size {
                return Err("it is cut short".into());
            }
            let root = file.root_group()?;
            let layout = match root
                .groups()?
                .into_iter()
                .find(|group| group.name() == "value")
            {
                Some(value) => Layout::Visq {
                    is_raw: value
                        .raw_attributes()?
                        .iter()
                        .any(|attribute| attribute.name() == "rawData"),
                    samples: numbered(value.groups()?, Group::name, "/value")?,
                },
                None => Layout::Plain(datasets_below(root)?),
            };
            Ok(Hdf5 { layout })
        })
    }
}

#[cfg_attr(target_family = "wasm", wasm_bindgen)]
impl Hdf5 {
    /// JSON: `is_visq`, and in `samples` the path, type and shape of each one's arrays. Plain datasets are listed as one
    /// sample. The type of raw bytes is `raw`.
    pub fn contents(&self) -> Result<String, String> {
        let is_raw = matches!(self.layout, Layout::Visq { is_raw: true, .. });
        let describe = |path: &str, dataset: &Dataset| {
            Ok(json!([
                path,
                if is_raw {
                    "raw".into()
                } else {
                    type_of(dataset)?
                },
                dataset.shape()
            ]))
        };
        let sample = |group: &Group| {
            let place = format!("/value/{}", group.name());
            let inputs = numbered(group.datasets()?, Dataset::name, &place)?;
            inputs
                .iter()
                .map(|dataset| describe(&format!("{place}/{}", dataset.name()), dataset))
                .collect::<Outcome<Value>>()
        };
        guarded(|| {
            let (is_visq, samples) = match &self.layout {
                Layout::Visq { samples, .. } => (
                    true,
                    samples.iter().map(sample).collect::<Outcome<Value>>()?,
                ),
                Layout::Plain(all) => (
                    false,
                    json!([all
                        .iter()
                        .map(|(path, dataset)| describe(path, dataset))
                        .collect::<Outcome<Value>>()?]),
                ),
            };
            Ok(json!({"is_visq": is_visq, "samples": samples}).to_string())
        })
    }

    /// Little-endian.
    pub fn read(&self, sample: usize, input: usize) -> Result<Vec<u8>, String> {
        guarded(|| {
            Ok(match &self.layout {
                Layout::Visq { samples, .. } => samples
                    .get(sample)
                    .ok_or("it has no such sample")?
                    .dataset(&input.to_string())?
                    .read_native_bytes()?,
                Layout::Plain(all) => all
                    .get(input)
                    .ok_or("it has no such dataset")?
                    .1
                    .read_native_bytes()?,
            })
        })
    }
}

#[cfg(target_family = "wasm")]
mod from_the_engine {
    use super::*;
    use std::cell::RefCell;

    #[wasm_bindgen]
    extern "C" {
        pub type Reader;
        #[wasm_bindgen(method, catch)]
        fn read(this: &Reader, offset: f64, length: usize) -> Result<Vec<u8>, JsValue>;
    }

    thread_local! {
        /// Storage must be `Send`, which an object of JavaScript's is not.
        static READERS: RefCell<Vec<Reader>> = const { RefCell::new(Vec::new()) };
    }

    #[wasm_bindgen(js_name = openHdf5)]
    pub fn open_hdf5(size: f64, reader: Reader) -> Result<Hdf5, String> {
        let index = READERS.with_borrow(Vec::len);
        READERS.with_borrow_mut(|readers| readers.push(reader));
        let read = move |offset: u64, length| {
            READERS.with_borrow(|readers| readers[index].read(offset as f64, length))
        };
        Hdf5::open(
            size as u64,
            Box::new(move |offset, length| {
                read(offset, length).map_err(|thrown| thrown.as_string().unwrap_or_default())
            }),
        )
    }
}
