//! `torch.save` archives. The pickle is read as data: nothing in it is run, and any global but those
//! that describe tensors and dicts is refused.

use super::strided;
use crate::archive::Archive;
use crate::error::Result;
use crate::limits::MAX_RANK;
use crate::source::File;
use crate::tensor::{DType, Tensor, shape};
use std::collections::HashMap;
use std::rc::Rc;

const MAX_PICKLE_BYTES: u64 = 64 << 20;
const MAX_DEPTH: usize = 32;
/// Instructions, and items that they copy. A tensor takes about forty.
const MAX_STEPS: usize = 1 << 24;

#[derive(Clone)]
pub struct StoredTensor {
    storage: File,
    dtype: DType,
    offset: i64,
    sizes: Vec<i64>,
    strides: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Global {
    Dict,
    TensorClass,
    /// From a storage, an offset, sizes and strides. The third version also names the type.
    Tensor,
    /// Wraps its first argument.
    Parameter,
    /// Applies its first argument to its third.
    Subclass,
    /// Makes a tensor subclass that has no storage of its own.
    Wrapper,
    /// One of torchao's classes or functions, or a setting of one. Calling it gives nothing.
    Inert,
    Type(DType),
}

#[derive(Clone)]
pub enum Item {
    Other,
    Int(i64),
    Text(Rc<str>),
    /// A tuple or a list, or a dict's keys and values in turn; and how deep it nests.
    Items(Rc<Vec<Item>>, usize),
    Known(Known),
    Storage(Rc<(File, DType)>),
    Tensor(Rc<StoredTensor>),
    /// A tensor subclass, as the names and values of its attributes in turn; and how deep it nests.
    Subclass(Rc<Vec<Item>>, usize),
}

#[derive(Clone, Copy)]
pub struct Known(Global);

fn global(module: &str, name: &str) -> Result<Global> {
    let types = [
        ("Double", "float64", DType::F64),
        ("Float", "float32", DType::F32),
        ("Half", "float16", DType::F16),
        ("BFloat16", "bfloat16", DType::Bf16),
        ("Long", "int64", DType::I64),
        ("Int", "int32", DType::I32),
        ("Short", "int16", DType::I16),
        ("Char", "int8", DType::I8),
        ("Byte", "uint8", DType::U8),
        ("Bool", "bool", DType::Bool),
        ("", "uint16", DType::U16),
    ];
    let typed = types
        .iter()
        .find(|(class, dtype, _)| name.strip_suffix("Storage") == Some(class) || name == *dtype);
    Ok(match (module, name, typed) {
        ("collections", "OrderedDict", _) => Global::Dict,
        ("torch", "Tensor", _) | ("torch.nn.parameter", "Parameter", _) => Global::TensorClass,
        ("torch._utils", "_rebuild_tensor_v2" | "_rebuild_tensor_v3", _) => Global::Tensor,
        ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state", _) => {
            Global::Parameter
        }
        ("torch._tensor", "_rebuild_from_type_v2", _) => Global::Subclass,
        ("torch.storage", "UntypedStorage", _) => Global::Type(DType::U8),
        ("torch", _, Some(&(.., dtype))) => Global::Type(dtype),
        ("torch._utils", "_rebuild_wrapper_subclass", _) => Global::Wrapper,
        ("torch.serialization", "_get_layout", _) | ("torch", "device" | "Size", _) => {
            Global::Inert
        }
        ("torch", ..)
            if name
                .trim_start_matches('u')
                .strip_prefix("int")
                .is_some_and(|bits| bits.len() == 1) =>
        {
            Global::Inert
        }
        _ if module.starts_with("torchao.") => Global::Inert,
        _ => {
            return Err(unsupported!(
                "its pickle asks for {module}.{name}, which is not tensor data. Nothing in it was run."
            ));
        }
    })
}

fn damaged() -> crate::error::Error {
    invalid!("its pickle is damaged")
}

fn nested(items: Vec<Item>) -> Result<Item> {
    let depth = 1 + items
        .iter()
        .map(|item| {
            if let Item::Items(_, depth) | Item::Subclass(_, depth) = item {
                *depth
            } else {
                0
            }
        })
        .max()
        .unwrap_or(0);
    ensure!(
        depth <= MAX_DEPTH,
        "its pickle nests past the limit of {MAX_DEPTH}"
    );
    Ok(Item::Items(Rc::new(items), depth))
}

fn call(function: &Item, arguments: &Item) -> Result<Item> {
    let (Item::Known(Known(function)), Item::Items(arguments, _)) = (function, arguments) else {
        return Err(damaged());
    };
    let ints = |items: &[Item]| {
        ensure!(
            items.len() <= MAX_RANK,
            "a tensor in its pickle has more than {MAX_RANK} axes"
        );
        items
            .iter()
            .map(|item| {
                if let Item::Int(value) = item {
                    Ok(*value)
                } else {
                    Err(damaged())
                }
            })
            .collect::<Result<Vec<_>>>()
    };
    match (function, &arguments[..]) {
        (Global::Dict, []) => nested(Vec::new()),
        (Global::Parameter, [tensor, ..]) => Ok(tensor.clone()),
        (Global::Inert, _) => Ok(Item::Other),
        (
            Global::Subclass,
            [
                Item::Known(Known(Global::Wrapper)),
                _,
                _,
                Item::Items(attributes, depth),
            ],
        ) => Ok(Item::Subclass(attributes.clone(), *depth)),
        (Global::Subclass, [inner, _, arguments, ..]) => call(inner, arguments),
        (
            Global::Tensor,
            [
                Item::Storage(storage),
                Item::Int(offset),
                Item::Items(sizes, _),
                Item::Items(strides, _),
                rest @ ..,
            ],
        ) => {
            let dtype = if let Some(Item::Known(Known(Global::Type(dtype)))) = rest.get(2) {
                *dtype
            } else {
                storage.1
            };
            let (storage, offset) = (storage.0.clone(), *offset);
            Ok(Item::Tensor(Rc::new(StoredTensor {
                storage,
                dtype,
                offset,
                sizes: ints(sizes)?,
                strides: ints(strides)?,
            })))
        }
        _ => Err(damaged()),
    }
}

struct Machine<'a> {
    bytes: &'a [u8],
    stack: Vec<Item>,
    marks: Vec<usize>,
    steps: usize,
}

impl<'a> Machine<'a> {
    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        ensure!(
            self.steps <= MAX_STEPS,
            "its pickle is past the limit of {MAX_STEPS} steps"
        );
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.bytes.split_off(..count).ok_or_else(damaged)
    }

    fn unsigned(&mut self, width: usize) -> Result<u64> {
        Ok(self
            .take(width)?
            .iter()
            .rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn line(&mut self) -> Result<&'a str> {
        let length = self
            .bytes
            .iter()
            .position(|&byte| byte == b'\n')
            .ok_or_else(damaged)?;
        str::from_utf8(&self.take(length + 1)?[..length]).map_err(|_| damaged())
    }

    /// The last so many, or those since the mark.
    fn pop(&mut self, count: Option<usize>) -> Result<Vec<Item>> {
        let start = count.map_or_else(
            || self.marks.pop(),
            |count| self.stack.len().checked_sub(count),
        );
        Ok(self.stack.split_off(
            start
                .filter(|&start| start <= self.stack.len())
                .ok_or_else(damaged)?,
        ))
    }

    fn extend(&mut self, count: Option<usize>) -> Result<Item> {
        let added = self.pop(count)?;
        let Some(Item::Items(items, _)) = self.stack.pop() else {
            return Err(damaged());
        };
        self.spend(items.len())?;
        nested(
            Rc::unwrap_or_clone(items)
                .into_iter()
                .chain(added)
                .collect(),
        )
    }
}

pub fn read(file: &File) -> Result<Item> {
    let archive = Archive::open(file)?;
    let folder = archive
        .names()
        .find_map(|name| name.strip_suffix("data.pkl"))
        .ok_or_else(|| invalid!("it is not from torch.save"))?;
    let pickle = archive.member(&format!("{folder}data.pkl"))?;
    ensure!(
        pickle.size() <= MAX_PICKLE_BYTES,
        "its pickle is past the limit of 64 MiB"
    );
    let (bytes, mut memo) = (pickle.read_all()?, HashMap::new());
    let mut machine = Machine {
        bytes: &bytes,
        stack: Vec::new(),
        marks: Vec::new(),
        steps: 0,
    };
    loop {
        machine.spend(1)?;
        let opcode = machine.take(1)?[0];
        let item = match opcode {
            b'.' => return machine.stack.pop().ok_or_else(damaged),
            0x80 => {
                machine.take(1)?;
                continue;
            }
            b'(' => {
                machine.marks.push(machine.stack.len());
                continue;
            }
            b'q' | b'r' => {
                memo.insert(
                    machine.unsigned(if opcode == b'q' { 1 } else { 4 })?,
                    machine.stack.last().cloned().ok_or_else(damaged)?,
                );
                continue;
            }
            b'h' | b'j' => memo
                .get(&machine.unsigned(if opcode == b'h' { 1 } else { 4 })?)
                .cloned()
                .ok_or_else(damaged)?,
            b'c' => Item::Known(Known(global(machine.line()?, machine.line()?)?)),
            b'K' => Item::Int(machine.unsigned(1)? as i64),
            b'M' => Item::Int(machine.unsigned(2)? as i64),
            b'J' => Item::Int((machine.unsigned(4)? as i32).into()),
            0x8a => machine
                .unsigned(1)
                .and_then(|width| machine.unsigned(width as usize))
                .map(|value| Item::Int(value as i64))?,
            b'G' => machine.take(8).map(|_| Item::Other)?,
            b'N' | 0x88 | 0x89 => Item::Other,
            b'X' => {
                let length = machine.unsigned(4)? as usize;
                Item::Text(String::from_utf8_lossy(machine.take(length)?).into())
            }
            b'}' | b']' | b')' => nested(Vec::new())?,
            b't' => nested(machine.pop(None)?)?,
            0x85..=0x87 => nested(machine.pop(Some(usize::from(opcode - 0x84)))?)?,
            b'u' | b'e' => machine.extend(None)?,
            b's' => machine.extend(Some(2))?,
            b'a' => machine.extend(Some(1))?,
            // An object's attributes, such as a state dict's metadata.
            b'b' => machine.pop(Some(2))?.swap_remove(0),
            b'R' | 0x81 => machine
                .pop(Some(2))
                .and_then(|both| call(&both[0], &both[1]))?,
            b'Q' => {
                let Some(Item::Items(id, _)) = machine.stack.pop() else {
                    return Err(damaged());
                };
                let [
                    _,
                    Item::Known(Known(Global::Type(dtype))),
                    Item::Text(key),
                    ..,
                ] = &id[..]
                else {
                    return Err(damaged());
                };
                Item::Storage(Rc::new((
                    archive.member(&format!("{folder}data/{key}"))?,
                    *dtype,
                )))
            }
            _ => {
                return Err(unsupported!(
                    "its pickle has the instruction {opcode:#x}, which tensor data does not need. Nothing in it was run."
                ));
            }
        };
        machine.stack.push(item);
    }
}

impl StoredTensor {
    pub fn described(&self) -> Result<(DType, Vec<usize>)> {
        Ok((self.dtype, shape::sizes(&self.sizes)?))
    }

    pub fn read(&self) -> Result<Tensor> {
        strided(
            &self.storage,
            self.dtype,
            shape::size(self.offset)?,
            &shape::sizes(&self.sizes)?,
            &shape::sizes(&self.strides)?,
        )
    }
}

impl Item {
    /// The tensor that these attributes lead to, from a tensor subclass. With none, it must be a tensor itself.
    pub fn inner_tensor(&self, path: &[String]) -> Result<Tensor> {
        match (self, path) {
            (Item::Tensor(tensor), []) => tensor.read(),
            (Item::Subclass(attributes, _), [first, rest @ ..]) => {
                let is_it =
                    |[name, _]: &&[Item; 2]| matches!(name, Item::Text(name) if **name == **first);
                let [_, inner] = attributes
                    .as_chunks()
                    .0
                    .iter()
                    .find(is_it)
                    .ok_or_else(|| invalid!("it has no tensor \"{first}\""))?;
                inner.inner_tensor(rest)
            }
            _ => Err(unsupported!(
                "it is not a plain tensor. Call run_decompositions() before saving the program."
            )),
        }
    }

    /// Of a dict.
    pub fn named_tensors(&self) -> Vec<(String, Rc<StoredTensor>)> {
        let Item::Items(items, _) = self else {
            return Vec::new();
        };
        let named = |pair: &[Item; 2]| {
            if let [Item::Text(name), Item::Tensor(tensor)] = pair {
                Some((name.to_string(), tensor.clone()))
            } else {
                None
            }
        };
        items.as_chunks().0.iter().filter_map(named).collect()
    }

    /// In the order in which they appear, however they nest. It gives up after `most` steps, since a pickle can repeat itself.
    pub fn tensors(&self, most: usize) -> Vec<Rc<StoredTensor>> {
        let (mut found, mut stack) = (Vec::new(), vec![self]);
        for _ in 0..most {
            match stack.pop() {
                Some(Item::Items(items, _)) => stack.extend(items.iter().take(most).rev()),
                Some(Item::Tensor(tensor)) => found.push(tensor.clone()),
                _ => {}
            }
        }
        found
    }
}
