//! Tensors from `torch.save`: one, a dict or a tuple of them, or a list of those.

use super::array::Array;
use super::array::array_label;
use super::bundle::{Bundle, positional_key};
use crate::error::Result;
use crate::formats::archive::Archive;
use crate::formats::torch::pickle::{self, Item, StoredTensor};
use crate::limits::MAX_SAMPLES;
use crate::source::File;
use std::rc::Rc;

/// A pickle can name one list many times over.
const MAX_TENSORS_IN_A_SAMPLE: usize = 1000;

fn bundle(file: &File, tensors: Vec<(String, Rc<StoredTensor>)>) -> Bundle {
    let (keys, file) = (
        tensors.iter().map(|(key, _)| key.clone()).collect(),
        file.clone(),
    );
    let open = move |index: usize| {
        let (label, stored) = (
            array_label(&file.path, &tensors[index].0),
            StoredTensor::clone(&tensors[index].1),
        );
        let (dtype, shape) = stored.described().map_err(|error| error.within(&label))?;
        Ok(Array::whole(label, dtype, shape, move || stored.read()))
    };
    Bundle {
        keys,
        open: Box::new(open),
    }
}

fn tensors_in(item: &Item) -> Vec<(String, Rc<StoredTensor>)> {
    let named = item.named_tensors();
    if !named.is_empty() {
        return named;
    }
    (0..)
        .map(positional_key)
        .zip(item.tensors(MAX_TENSORS_IN_A_SAMPLE))
        .collect()
}

/// Whether a list has an item for each sample, and not for each of so many inputs and perhaps the labels.
fn lists_samples(items: &[Item], inputs: usize) -> bool {
    let kind = |item: &Item| {
        if let Item::Tensor(tensor) = item {
            tensor.described().ok()
        } else {
            None
        }
    };
    let kinds: Option<Vec<_>> = items
        .iter()
        .map(|item| kind(item).map(|(dtype, shape)| (dtype, shape.len())))
        .collect();
    match kinds {
        Some(kinds) => inputs == 1 && kinds.windows(2).all(|pair| pair[0] == pair[1]),
        None => items.iter().all(|item| matches!(item, Item::Items(..))),
    }
}

pub fn open(file: &File, inputs: usize) -> Result<Vec<Bundle>> {
    let advice = "Save the tensors with torch.save, as PyTorch 1.6 and later do by default.";
    ensure!(
        Archive::is_one(file),
        "{}: it is not a zip archive. {advice}",
        file.path
    );
    let item = pickle::read(file).map_err(|error| error.within(&file.path))?;
    let samples = match &item {
        Item::Items(items, _) if !items.is_empty() && lists_samples(items, inputs) => &items[..],
        _ => std::slice::from_ref(&item),
    };
    let (mut bundles, mut count) = (Vec::new(), 0);
    for tensors in samples.iter().map(tensors_in) {
        count += tensors.len();
        ensure!(
            count <= MAX_SAMPLES,
            "{}: it holds more than {MAX_SAMPLES} tensors",
            file.path
        );
        bundles.push(bundle(file, tensors));
    }
    Ok(bundles)
}
