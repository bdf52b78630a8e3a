//! The closed set of primitives. Attributes are parsed at import; what a model may compute at run
//! time (shapes, axes, pads) arrives as arguments, listed here with `?` where optional.

use super::Graph;
use crate::error::Result;
use crate::fixed::{self, Multiplier, Rounding};
use crate::tensor::{DType, QuantParams, Tensor};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum Primitive {
    Constant(Tensor),
    /// A number in its argument's type.
    Literal(f64),
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// value, low?, high?
    Clamp,
    /// condition, then, else
    Where,
    /// value, like? The type is the second argument's when there is none here.
    Cast(Option<DType>),

    /// value, axes?
    Reduce {
        kind: Reduce,
        keep_axes: bool,
        empty_is_none: bool,
    },
    ArgExtreme {
        largest: bool,
        axis: i64,
        keep_axis: bool,
        last_tie: bool,
    },
    /// value, axis
    Scan {
        product: bool,
        exclusive: bool,
        reverse: bool,
    },
    Softmax {
        axis: i64,
        log: bool,
    },
    /// To zero mean and unit variance over all axes from `first_axis` on.
    Standardize {
        first_axis: i64,
        epsilon: f32,
    },

    /// a, b. With `accumulate`, both are quantized and the result is the int32 sums.
    MatMul {
        transpose_b: bool,
        accumulate: bool,
    },
    Einsum(String),
    /// value, weight, bias?
    Conv {
        window: Window,
        groups: usize,
        accumulate: bool,
    },
    /// value, weight, bias?
    ConvTranspose {
        window: Window,
        groups: usize,
        output_padding: Vec<usize>,
        output_shape: Vec<usize>,
    },
    Pool {
        window: Window,
        kind: Pool,
    },
    /// Where in its channel each window has its largest value.
    MaxPlaces(Window),
    /// value, region?, scales?, sizes?
    Resize(Resize),
    /// value, grid
    GridSample {
        filter: Filter,
        edge: Edge,
        align_corners: bool,
    },
    /// value, boxes, batch indices
    RoiAlign(RoiAlign),

    /// Sizes of the axes from `start` to `end`.
    Shape {
        start: i64,
        end: i64,
    },
    /// value, shape or axes?
    Reshape(Reshape),
    /// The axes are reversed when no order is given.
    Transpose(Option<Vec<i64>>),
    /// value, shape
    Expand,
    /// value, starts, ends, axes?, steps?
    Slice,
    /// value, sizes?
    Split {
        axis: i64,
        parts: usize,
    },
    Concat {
        axis: i64,
    },
    /// value, pads, fill?, axes?
    Pad(Edge),
    /// value, repeats
    Tile,
    /// start, limit, step
    Range,

    /// shape. From 0 to 1, or standard normal.
    Random {
        is_normal: bool,
        seed: u64,
    },
    Sequence(SequenceStep),

    /// value, indices
    Gather(Indexing),
    /// value, indices, updates
    Scatter {
        indexing: Indexing,
        combine: Option<Binary>,
    },
    NonZero,
    /// value, k → values, indices
    TopK {
        axis: i64,
        largest: bool,
    },
    /// boxes, scores, most per class?, overlap threshold?, score threshold?
    NonMaxSuppression {
        centre_boxes: bool,
    },

    /// value, scale, zero? The code type is the zero point's when there is none here.
    Quantize {
        layout: QuantLayout,
        code: Option<DType>,
    },
    /// codes, scale, zero? The real type is the scale's when there is none here.
    Dequantize {
        layout: QuantLayout,
        real: Option<DType>,
    },
    /// Splits each byte of the last axis into values of this type, low bits first.
    Unpack(DType),
    /// integers, a count to divide by?
    Rescale(Arc<Rescale>),
    /// Of codes along the last axis, to codes of this type.
    IntegerSoftmax(Arc<fixed::Softmax>, DType),

    /// condition, then the captures of each branch in turn
    If {
        then: Arc<Graph>,
        otherwise: Arc<Graph>,
    },
    /// trip count?, condition?, carried values, captures
    Loop {
        body: Arc<Graph>,
        carried: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sigmoid,
    Softplus,
    Tanh,
    Erf,
    Gelu,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Min,
    Max,
    /// The first value, multiplied by the second if it is negative.
    Leaky,
    /// With the sign of the divisor.
    Modulo,
    /// With the sign of the dividend.
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compare {
    Equal,
    Less,
    LessOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduce {
    Sum,
    Mean,
    Product,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug)]
pub enum SequenceStep {
    /// items
    Construct,
    /// value, sizes?
    Split {
        axis: i64,
        keep_axis: bool,
    },
    /// sequence, item, position?
    Insert,
    /// sequence, position?
    Erase,
    /// sequence, position
    At,
    Length,
    Concat {
        axis: i64,
        is_new_axis: bool,
    },
    /// Of an optional.
    HasElement,
}

/// A sliding window. Empty lists mean the default on every axis.
#[derive(Clone, Debug)]
pub struct Window {
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub padding: Padding,
    /// Whether a last, partial window counts.
    pub round_up: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Padding {
    /// All starts, then all ends.
    Explicit(Vec<usize>),
    /// Keeps `size / stride` outputs.
    Same { extra_at_end: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Max,
    Sum,
    Average { count_padding: bool },
}

#[derive(Clone, Debug)]
pub struct Resize {
    pub filter: Filter,
    pub coordinates: Coordinates,
    pub rounding: NearestRounding,
    pub aspect: Aspect,
    pub axes: Option<Vec<i64>>,
    pub antialias: bool,
    pub exclude_outside: bool,
    pub outside_value: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    Nearest,
    Linear,
    Cubic { sharpness: f64 },
}

/// How a position in the output maps to one in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    HalfPixelUnshifted,
    AlignCorners,
    Asymmetric,
    CropAndResize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NearestRounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
    /// Down when enlarging, and up when shrinking, as onnxruntime does before opset 11.
    ByScale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    Stretch,
    NotLarger,
    NotSmaller,
}

/// What lies beyond a tensor's edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Constant,
    Repeat,
    Reflect,
    /// Like `Reflect`, with the edge itself repeated.
    Mirror,
    Wrap,
}

#[derive(Clone, Copy, Debug)]
pub struct RoiAlign {
    pub height: usize,
    pub width: usize,
    /// Points per bin and axis, or 0 to follow the bin's size.
    pub samples: usize,
    pub scale: f32,
    pub half_pixel: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Reshape {
    /// -1 is inferred, and 0 copies the input's size unless `allow_zero`.
    To {
        allow_zero: bool,
    },
    Flatten {
        axis: i64,
    },
    Squeeze,
    Unsqueeze,
    /// Appends axes of size 1 to a per-channel vector, so that it lines up with axis 1 of the second argument.
    AlongChannels,
}

#[derive(Clone, Copy, Debug)]
pub enum Indexing {
    /// Each index picks a whole slice along the axis.
    Slices { axis: i64 },
    /// Each index picks one value along the axis, at its own position on the others.
    Elements { axis: i64 },
    /// The last axis of the indices holds coordinates.
    Coordinates { batch_axes: usize },
}

/// `clamp(((x + addend) << lift) × multiplier + zero)`. Each list has one entry, or one for each along `axis`.
#[derive(Clone, Debug)]
pub struct Rescale {
    pub addends: Vec<i64>,
    pub lift: u32,
    pub multipliers: Vec<Multiplier>,
    pub axis: i64,
    pub rounding: Rounding,
    pub zero: i64,
    pub bounds: (i64, i64),
    pub dtype: DType,
}

/// How several scales lie over a tensor. `block` is 0 for one scale per channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuantLayout {
    pub axis: i64,
    pub block: usize,
    pub ties_away: bool,
}

impl QuantLayout {
    pub const fn along(axis: i64) -> QuantLayout {
        QuantLayout::in_blocks(axis, 0)
    }

    pub const fn in_blocks(axis: i64, block: usize) -> QuantLayout {
        QuantLayout {
            axis,
            block,
            ties_away: false,
        }
    }

    pub fn params(
        self,
        shape: &[usize],
        code: DType,
        scale: &Tensor,
        zero: Option<&Tensor>,
    ) -> Result<QuantParams> {
        Ok(QuantParams {
            ties_away: self.ties_away,
            ..QuantParams::new(shape, code, scale, zero, self.axis, self.block)?
        })
    }
}
