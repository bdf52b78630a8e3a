//! Files that are one sample each: images, or clips of sound.

use super::dataset::{Item, Slot};
use super::fingerprint::{Fingerprint, fingerprint};
use super::labels::Labels;
use crate::error::Result;
use crate::report::Unused;
use crate::source::{File, last_part};
use std::collections::{HashMap, HashSet};

pub struct Media {
    /// In natural order.
    pub files: Vec<File>,
    /// Each folder holds one class.
    by_folder: bool,
}

fn folder_name(file: &File) -> &str {
    last_part(file.folder())
}

impl Media {
    pub fn new(mut files: Vec<File>) -> Media {
        tiny_sort::stable::sort_by(&mut files, |a, b| natord::compare(&a.path, &b.path));
        let by_folder = files.iter().map(folder_name).collect::<HashSet<_>>().len() > 1;
        Media { files, by_folder }
    }

    pub fn paths(&self) -> Vec<&str> {
        self.files.iter().map(|file| &*file.path).collect()
    }

    /// The one that messages about all of them name.
    pub fn first_path(&self) -> &str {
        self.files.first().map_or("", |file| &file.path)
    }

    /// The first so many that can be decoded, and those that were passed over on the way. Folders take turns, so that
    /// the first few are not all of one class.
    pub fn readable(
        &self,
        count: usize,
        check: impl Fn(&File) -> Result<()>,
    ) -> Result<(Vec<usize>, Vec<Unused>)> {
        let mut seen = HashMap::<&str, usize>::new();
        let turns = self.files.iter().map(|file| {
            *seen
                .entry(file.folder())
                .and_modify(|count| *count += 1)
                .or_default()
        });
        let mut order = Vec::from_iter(turns.zip(0..));
        order.sort_unstable();
        let (mut rows, mut skipped, mut refusal) = (Vec::new(), Vec::new(), None);
        for (_, row) in order {
            if rows.len() == count {
                break;
            }
            let file: &File = &self.files[row];
            match check(file) {
                Ok(()) => rows.push(row),
                Err(error) if error.is_too_large() => return Err(error.within(&file.path)),
                Err(error) => {
                    skipped.push(Unused {
                        file: self.name(row),
                        reason: error.message.clone(),
                    });
                    refusal.get_or_insert(error.within(&file.path));
                }
            }
        }
        refusal
            .filter(|_| rows.is_empty())
            .map_or(Ok((rows, skipped)), Err)
    }

    pub fn folder_labels(&self) -> Option<Labels> {
        self.by_folder.then(|| {
            Labels::new(
                self.files.iter().map(|file| folder_name(file).into()),
                "the folders' names",
            )
        })
    }

    fn name(&self, row: usize) -> String {
        let file = &self.files[row];
        if self.by_folder {
            format!("{}/{}", folder_name(file), file.name())
        } else {
            file.name().into()
        }
    }

    pub fn items(&self, slots: &[Slot]) -> Vec<Item> {
        slots
            .iter()
            .map(|slot| Item::new(self.name(slot.row), slot.row))
            .collect()
    }

    pub fn fingerprint(&self, row: usize) -> Result<Fingerprint> {
        Ok(fingerprint([&self.files[row].read_all()?[..]]))
    }
}
