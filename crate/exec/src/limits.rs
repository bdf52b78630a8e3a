//! The stated limits. `docs/limits.md` lists them for users.

// A fuzzer has lower ones, so that whatever takes long or fills its memory has got round them.

/// Values in one tensor.
pub const MAX_ELEMENTS: usize = if cfg!(fuzzing) { 1 << 16 } else { 1 << 30 };
/// Multiply-adds or the like in one operator, on one sample. A loop is one operator.
pub const MAX_WORK: u64 = if cfg!(fuzzing) { 1 << 24 } else { 1 << 42 };
/// Entries in a table of places, such as a window's taps. Unlike a tensor, it is not allocated fallibly.
pub const MAX_PLACES: usize = if cfg!(fuzzing) { 1 << 14 } else { 1 << 24 };
/// Values that are computed from constants alone, and so kept: so many times those in the file, and so many more.
pub const MAX_FOLDED_TIMES: u64 = 8;
pub const MAX_FOLDED_BEYOND: u64 = MAX_ELEMENTS as u64 / 2;
pub const MAX_RANK: usize = 32;
/// If and Loop bodies inside one another.
pub const MAX_NESTING: usize = 16;
/// ONNX functions that call one another, and the bytes of their nodes once each call is written out.
pub const MAX_CALL_DEPTH: usize = 64;
pub const MAX_INLINED_BYTES: u64 = if cfg!(fuzzing) { 1 << 18 } else { 256 << 20 };
/// Nodes that unrolling may add to a model, so that the layers in its loops are scored.
pub const MAX_UNROLLED_NODES: usize = if cfg!(fuzzing) { 200 } else { 20_000 };
/// Of a loop, with all the loops inside it.
pub const MAX_LOOP_ITERATIONS: usize = if cfg!(fuzzing) { 100 } else { 100_000 };
/// Bytes of one array in a compressed `.npz`, which has to be unpacked whole.
pub const MAX_UNPACKED_BYTES: u64 = 1 << 31;
/// Bytes of an `input_list.txt`.
pub const MAX_LIST_BYTES: u64 = 64 << 20;
/// Bytes of a recipe, or of a list of classes.
pub const MAX_RECIPE_BYTES: u64 = 16 << 20;
/// Pixels of an image, once resized.
pub const MAX_IMAGE_PIXELS: u64 = 1 << 26;
pub const MAX_TOKENS: usize = 1 << 20;
/// Bytes of a table of texts or labels, a tokenizer or an image. These are read whole.
pub const MAX_TABLE_BYTES: u64 = 256 << 20;
/// Bytes of running text, which is split into tokens all at once.
pub const MAX_PROSE_BYTES: u64 = 8 << 20;
/// Bytes of the JSON of a PyTorch program, or of AIMET encodings.
pub const MAX_PROGRAM_BYTES: u64 = 1 << 30;
/// Bytes of a saved report.
pub const MAX_REPORT_BYTES: u64 = 480 << 20;
/// Samples, images or texts that are used at once.
pub const MAX_SAMPLES: usize = if cfg!(fuzzing) { 1 << 12 } else { 1 << 24 };
