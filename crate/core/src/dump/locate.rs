//! Finds the tensor of the quantized model that each name in a dump stands for.

use super::Key;
use crate::align::{Pair, Sides};
use crate::graph::ValueId;
use std::collections::HashMap;

pub struct Locator<'a> {
    sides: &'a Sides<'a>,
    exact: HashMap<&'a str, ValueId>,
    /// `None` where two tensors are mangled alike.
    mangled: HashMap<String, Option<ValueId>>,
}

/// Tools replace what a file's name cannot hold, each in its own way.
pub fn mangle(name: &str) -> String {
    name.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}

/// The mangled names that a name in a dump may stand for, the likeliest first.
pub fn readings(name: &str) -> impl Iterator<Item = String> {
    let (plain, endings) = (mangle(name), ["", "_native", "_nhwc", "_nchw", "_0"]);
    endings
        .into_iter()
        .filter_map(move |ending| plain.strip_suffix(ending).map(String::from))
}

impl<'a> Locator<'a> {
    /// A device knows the quantized model's names, or else the float model's.
    pub fn new(sides: &'a Sides<'a>, pairs: &[Pair]) -> Locator<'a> {
        let [float, quantized] = sides;
        let float_names = pairs.iter().flat_map(|pair| {
            let other = quantized.signals[pair.signals[1]].seen;
            float.signals[pair.signals[0]]
                .values
                .iter()
                .map(move |&value| (float.graph.name(value), other))
        });
        let own_names =
            (0..quantized.graph.values.len()).map(|value| (quantized.graph.name(value), value));
        let public_names = quantized
            .graph
            .outputs
            .iter()
            .map(|&value| (quantized.graph.public_name(value), value));
        let exact: HashMap<&str, ValueId> =
            float_names.chain(public_names).chain(own_names).collect();
        let mut mangled = HashMap::<String, Option<ValueId>>::new();
        for (name, &value) in &exact {
            let found = mangled.entry(mangle(name)).or_insert(Some(value));
            *found = found.filter(|&other| {
                other == value
                    || quantized.signal_of[value]
                        .is_some_and(|signal| quantized.signal_of[other] == Some(signal))
            });
        }
        Locator {
            sides,
            exact,
            mangled,
        }
    }

    /// Fails with the reason.
    pub fn find(&self, key: &Key) -> Result<ValueId, &'static str> {
        const UNKNOWN: &str = "the model has no tensor of this name";
        let name = match key {
            Key::Output(index) => {
                return self.sides[1]
                    .graph
                    .outputs
                    .get(*index)
                    .copied()
                    .ok_or("the model has no such output");
            }
            Key::Layer(name) | Key::Exact(name) => {
                return self.exact.get(&**name).copied().ok_or(UNKNOWN);
            }
            Key::Named(name) => name,
        };
        let loose = readings(name).find_map(|reading| self.mangled.get(&reading));
        match (self.exact.get(&**name), loose) {
            (Some(&value), _) | (_, Some(&Some(value))) => Ok(value),
            (_, Some(None)) => Err("several tensors' names turn into this one"),
            _ => Err(UNKNOWN),
        }
    }
}
