//! Reads FlatBuffers with every offset checked. A field that is absent or out of bounds is `None`, and [`Flat`] tells which.

use std::cell::Cell;

pub struct Flat<'a> {
    bytes: &'a [u8],
    is_damaged: Cell<bool>,
    /// Tables may point at one another's bytes, so a small file could hold endless ones.
    bytes_left: Cell<u64>,
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    flat: &'a Flat<'a>,
    start: usize,
}

impl<'a> Flat<'a> {
    pub fn new(bytes: &'a [u8]) -> Flat<'a> {
        Flat {
            bytes,
            is_damaged: Cell::new(false),
            bytes_left: Cell::new(16 * bytes.len() as u64 + (64 << 20)),
        }
    }

    pub fn root(&'a self) -> Option<Table<'a>> {
        Some(Table { flat: self, start: self.follow(0)? })
    }

    /// Whether anything that was asked for so far lay outside the bytes.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged.get()
    }

    fn expected<T>(&self, found: Option<T>) -> Option<T> {
        self.is_damaged.set(self.is_damaged() || found.is_none());
        found
    }

    fn read<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.expected(self.bytes.get(at..).and_then(<[u8]>::first_chunk).copied())
    }

    fn follow(&self, at: usize) -> Option<usize> {
        self.expected(at.checked_add(u32::from_le_bytes(self.read(at)?) as usize))
    }
}

impl<'a> Table<'a> {
    fn field(self, id: usize) -> Option<usize> {
        let back = i32::from_le_bytes(self.flat.read(self.start)?) as isize;
        let layout = self.flat.expected(self.start.checked_sub_signed(back))?;
        let entry =
            |at: usize| self.flat.read(layout.saturating_add(at)).map(u16::from_le_bytes).map(usize::from);
        let offset = (4 + 2 * id < entry(0)?).then(|| entry(4 + 2 * id))?.filter(|&offset| offset > 0)?;
        Some(self.start.saturating_add(offset))
    }

    pub fn scalar<const N: usize>(self, id: usize) -> Option<[u8; N]> {
        self.flat.read(self.field(id)?)
    }

    pub fn int(self, id: usize) -> Option<i32> {
        self.scalar(id).map(i32::from_le_bytes)
    }

    pub fn byte(self, id: usize) -> i8 {
        self.scalar(id).map_or(0, i8::from_le_bytes)
    }

    pub fn table(self, id: usize) -> Option<Table<'a>> {
        Some(Table { start: self.flat.follow(self.field(id)?)?, ..self })
    }

    /// Where a vector's items start, and their bytes.
    fn place(self, id: usize, width: usize) -> Option<(usize, &'a [u8])> {
        let at = self.flat.follow(self.field(id)?)?;
        let length = (u32::from_le_bytes(self.flat.read(at)?) as usize).saturating_mul(width);
        Some((at + 4, self.flat.expected(self.flat.bytes[at + 4..].get(..length))?))
    }

    /// The same, for one that will be read through.
    pub fn vector(self, id: usize, width: usize) -> Option<(usize, &'a [u8])> {
        let (start, bytes) = self.place(id, width)?;
        let left = &self.flat.bytes_left;
        left.set(self.flat.expected(left.get().checked_sub(bytes.len() as u64))?);
        Some((start, bytes))
    }

    pub fn text(self, id: usize) -> Option<&'a str> {
        str::from_utf8(self.vector(id, 1)?.1).ok()
    }

    pub fn bytes(self, id: usize) -> &'a [u8] {
        self.vector(id, 1).unwrap_or_default().1
    }

    pub fn items<const N: usize>(self, id: usize) -> impl ExactSizeIterator<Item = [u8; N]> + 'a {
        self.vector(id, N).unwrap_or_default().1.as_chunks().0.iter().copied()
    }

    pub fn longs(self, id: usize) -> impl Iterator<Item = i64> + 'a {
        self.items(id).map(i64::from_le_bytes)
    }

    pub fn ints(self, id: usize) -> impl Iterator<Item = i32> + 'a {
        self.items(id).map(i32::from_le_bytes)
    }

    pub fn table_at(self, id: usize, index: usize) -> Option<Table<'a>> {
        let (first, _) = self.place(id, 4).filter(|(_, items)| index < items.len() / 4)?;
        Some(Table { start: self.flat.follow(first + 4 * index)?, ..self })
    }

    pub fn tables(self, id: usize) -> impl Iterator<Item = Table<'a>> {
        (0..self.items::<4>(id).len()).filter_map(move |index| self.table_at(id, index))
    }
}
