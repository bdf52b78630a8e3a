//! Tells the format of a file of arrays.

use super::hdf5::is_hdf5;
use super::numpy::{NPY_MAGIC, Npz};
use crate::formats::archive::Archive;
use crate::source::File;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Npy,
    Npz,
    Protobuf,
    Hdf5,
    Torch,
    Safetensors,
    Raw,
    List,
}

pub fn kind(file: &File) -> Option<Kind> {
    let by_extension = [
        ("npy", Kind::Npy),
        ("npz", Kind::Npz),
        ("pb", Kind::Protobuf),
        ("pt", Kind::Torch),
        ("pth", Kind::Torch),
        ("safetensors", Kind::Safetensors),
        ("raw", Kind::Raw),
        ("bin", Kind::Raw),
        ("txt", Kind::List),
    ];
    let named = by_extension
        .into_iter()
        .find(|(extension, _)| file.has_extension(extension))
        .map(|(_, kind)| kind);
    match named {
        _ if file.starts_with(NPY_MAGIC) => Some(Kind::Npy),
        Some(Kind::Raw | Kind::Torch) if Archive::is_one(file) => named,
        _ if Archive::is_one(file) && (named.is_some() || Npz::open(file).is_ok()) => {
            Some(Kind::Npz)
        }
        _ if is_hdf5(file) => Some(Kind::Hdf5),
        _ => named,
    }
}

pub fn is_array(file: &File) -> bool {
    kind(file).is_some_and(|kind| kind != Kind::List)
}
