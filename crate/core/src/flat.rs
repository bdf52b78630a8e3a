//! Reads FlatBuffers with every offset checked. A field that is absent or out of bounds is `None`.

#[derive(Clone, Copy)]
pub struct Table<'a> {
    bytes: &'a [u8],
    start: usize,
}

fn read<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn follow(bytes: &[u8], at: usize) -> Option<usize> {
    at.checked_add(u32::from_le_bytes(read(bytes, at)?) as usize)
}

impl<'a> Table<'a> {
    pub fn root(bytes: &'a [u8]) -> Option<Table<'a>> {
        Some(Table { bytes, start: follow(bytes, 0)? })
    }

    fn field(self, id: usize) -> Option<usize> {
        let layout = self.start.checked_add_signed(
            (i32::from_le_bytes(read(self.bytes, self.start)?) as isize).checked_neg()?,
        )?;
        let entry = |at: usize| {
            read(self.bytes, layout.checked_add(at)?).map(|bytes| usize::from(u16::from_le_bytes(bytes)))
        };
        let offset = entry(4 + 2 * id)
            .filter(|&offset| offset > 0 && entry(0).is_some_and(|size| 4 + 2 * id < size))?;
        self.start.checked_add(offset)
    }

    pub fn scalar<const N: usize>(self, id: usize) -> Option<[u8; N]> {
        read(self.bytes, self.field(id)?)
    }

    pub fn table(self, id: usize) -> Option<Table<'a>> {
        Some(Table { start: follow(self.bytes, self.field(id)?)?, ..self })
    }

    /// Where a vector's items start, and their bytes.
    fn vector(self, id: usize, width: usize) -> Option<(usize, &'a [u8])> {
        let at = follow(self.bytes, self.field(id)?)?;
        let length = (u32::from_le_bytes(read(self.bytes, at)?) as usize).checked_mul(width)?;
        Some((at + 4, self.bytes.get(at + 4..)?.get(..length)?))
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
        let (first, _) = self.vector(id, 4).filter(|(_, items)| index < items.len() / 4)?;
        Some(Table { start: follow(self.bytes, first + 4 * index)?, ..self })
    }

    pub fn tables(self, id: usize) -> impl Iterator<Item = Table<'a>> {
        (0..self.items::<4>(id).len()).filter_map(move |index| self.table_at(id, index))
    }
}
