//! The stated limits. `docs/limits.md` lists them for users.

/// Values in one tensor.
pub const MAX_ELEMENTS: usize = 1 << 30;
pub const MAX_RANK: usize = 32;
/// If and Loop bodies inside one another.
pub const MAX_NESTING: usize = 16;
pub const MAX_LOOP_ITERATIONS: usize = 100_000;
/// Bytes of one array in a compressed `.npz`, which has to be unpacked whole.
pub const MAX_UNPACKED_BYTES: u64 = 1 << 31;
/// Bytes of an `input_list.txt`.
pub const MAX_LIST_BYTES: u64 = 64 << 20;
