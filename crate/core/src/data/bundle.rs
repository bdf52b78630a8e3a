//! Files of several named arrays, and which of those feed the inputs and which are the labels.

use super::array::Array;
use super::input::Input;
use super::numpy::Npz;
use super::split::Cut;
use crate::error::Result;
use crate::source::{File, last_part};

const LABEL_KEYS: [&str; 6] = ["labels", "label", "y", "targets", "target", "classes"];

/// Arrays that belong to the same samples. Each is opened only if it is needed.
pub struct Bundle {
    pub keys: Vec<String>,
    pub open: Box<dyn Fn(usize) -> Result<Array>>,
}

/// Places among a bundle's keys.
pub struct Picked {
    /// One for each input.
    pub inputs: Vec<usize>,
    pub labels: Option<usize>,
}

/// The key that NumPy gives an array with no name.
pub fn positional_key(index: usize) -> String {
    format!("arr_{index}")
}

/// Like `y` or `test_labels`.
fn is_label_key(key: &str) -> bool {
    key.to_lowercase()
        .split(['_', '/'])
        .any(|word| LABEL_KEYS.contains(&word))
}

impl Bundle {
    pub fn of_npz(file: &File) -> Result<Bundle> {
        let archive = Npz::open(file)?;
        Ok(Bundle {
            keys: archive.keys.clone(),
            open: Box::new(move |index| archive.array(&archive.keys[index])),
        })
    }

    fn only(&self, test: impl Fn(usize, &str) -> bool) -> Option<usize> {
        let mut found = (0..self.keys.len()).filter(|&index| test(index, &self.keys[index]));
        found.next().filter(|_| found.next().is_none())
    }

    fn named(&self, input: &Input) -> Option<usize> {
        let exact = input
            .names()
            .into_iter()
            .find_map(|name| self.keys.iter().position(|key| key == name));
        exact.or_else(|| self.only(|_, key| input.is_named(last_part(key))))
    }

    /// The array after the inputs, if none has a name and that one is a column of integers.
    fn trailing_labels(&self, inputs: usize) -> Option<usize> {
        let is_column =
            |array: Array| !array.dtype.is_float() && matches!(array.shape[..], [] | [_] | [_, 1]);
        let last = self
            .only(|_, key| key == positional_key(inputs))
            .filter(|_| self.keys.len() == inputs + 1);
        last.filter(|&last| (self.open)(last).is_ok_and(is_column))
    }

    /// The array of labels in a file that was given for those.
    pub fn labels(&self) -> Option<usize> {
        self.only(|_, _| true)
            .or_else(|| self.only(|_, key| is_label_key(key)))
    }

    pub fn pick(&self, inputs: &[Input], file: &File) -> Result<Picked> {
        let trailing = self.trailing_labels(inputs.len());
        let is_positional = self.keys.len() == inputs.len() + usize::from(trailing.is_some());
        let place = |(index, input): (usize, &Input)| {
            let positional = || {
                self.only(|_, key| key == positional_key(index))
                    .filter(|_| is_positional)
            };
            let fits = |place: usize, _: &str| {
                (self.open)(place)
                    .is_ok_and(|array| Cut::is_possible(&input.laid_out(array), input))
            };
            // With one input, the name does not matter if only one array can be meant.
            let alone = || {
                self.only(|_, _| true)
                    .or_else(|| self.only(|_, key| !is_label_key(key)))
                    .or_else(|| self.only(|place, key| !is_label_key(key) && fits(place, key)))
            };
            self.named(input).or_else(positional).or_else(|| (inputs.len() == 1).then(alone)?).ok_or_else(|| {
                let (shown, more) = self.keys.split_at(self.keys.len().min(12));
                let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
                invalid!(
                    "{}: it has no array for input \"{}\", only {shown:?}{more}. Name each array after its input.",
                    file.path,
                    input.name
                )
            })
        };
        let places = inputs
            .iter()
            .enumerate()
            .map(place)
            .collect::<Result<Vec<_>>>()?;
        let spare = |test: &dyn Fn(&str) -> bool| {
            self.only(|index, key| !places.contains(&index) && test(key))
        };
        let labels = LABEL_KEYS[..4]
            .iter()
            .find_map(|name| spare(&|key| key == *name))
            .or_else(|| spare(&is_label_key));
        Ok(Picked {
            labels: labels.or(trailing.filter(|place| !places.contains(place))),
            inputs: places,
        })
    }
}
