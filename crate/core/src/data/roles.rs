//! What a file is for can depend on the files beside it.

use super::named_files::FileIndex;
use super::{DataFile, Purpose};
use crate::source::last_part;

const MASK_FOLDERS: &[&str] = &["mask", "annotation", "label", "segmentation"];

fn paths_of(files: &[DataFile], is_wanted: impl Fn(&DataFile) -> bool) -> FileIndex {
    FileIndex::new(&Vec::from_iter(
        files
            .iter()
            .filter(|data| is_wanted(data))
            .map(|data| &*data.file.path),
    ))
}

/// A PNG in a folder named like `masks` is the mask of an image with its name elsewhere.
fn find_masks(files: &mut [DataFile]) {
    let may_be_mask = |data: &DataFile| {
        let mut folders = data
            .file
            .folder()
            .rsplit('/')
            .take(2)
            .map(|folder| last_part(folder).to_lowercase());
        data.purpose == Purpose::Image
            && data.file.has_extension("png")
            && folders.any(|folder| MASK_FOLDERS.iter().any(|word| folder.starts_with(word)))
    };
    let images = paths_of(files, |data| {
        data.purpose == Purpose::Image && !may_be_mask(data)
    });
    let candidates = Vec::from_iter(files.iter_mut().filter(|data| may_be_mask(data)));
    // Folders of classes may well have a few names in common.
    if !candidates.is_empty()
        && 10
            * candidates
                .iter()
                .filter(|data| images.has_namesake(&data.file))
                .count()
            >= 9 * candidates.len()
    {
        candidates
            .into_iter()
            .for_each(|data| data.purpose = Purpose::Mask);
    }
}

/// A `.txt` is an input list, unless it has an image's or a clip's name, or is all the text that a tokenizer has to read.
fn find_texts(files: &mut [DataFile]) {
    let media = paths_of(files, |data| {
        matches!(data.purpose, Purpose::Image | Purpose::Clip)
    });
    let has = |purpose: Purpose| {
        files
            .iter()
            .any(|data| data.purpose == purpose && !data.file.has_extension("txt"))
    };
    let are_read = has(Purpose::Tokenizer) && !has(Purpose::Arrays)
        || has(Purpose::Image)
        || has(Purpose::Clip);
    let has_arrays = has(Purpose::Arrays);
    for data in files
        .iter_mut()
        .filter(|data| data.file.has_extension("txt"))
    {
        let is_named_list = data.file.name().to_lowercase().contains("list");
        let is_unnamed_list = data.purpose == Purpose::Arrays && !is_named_list;
        if media.has_namesake(&data.file) || is_unnamed_list && are_read && !has_arrays {
            data.purpose = Purpose::Text;
        }
    }
}

pub fn settle(files: &mut [DataFile]) {
    find_masks(files);
    find_texts(files);
}
