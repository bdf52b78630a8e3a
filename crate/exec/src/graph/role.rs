/// What an operator does to its operands, as far as pairing and scoring need to know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Quantize,
    Dequantize,
    /// Also outputs the scale and zero point that it chose.
    DynamicQuantize,
    Copy,
    Cast,
    Linear(Linear),
    /// Operands: the value, then scale, bias, mean and variance.
    BatchNorm {
        epsilon: f64,
    },
    /// Operands: the value, then a scale and a bias. They apply along `axis`, or broadcast if there is none.
    Norm {
        axis: Option<usize>,
    },
    Add,
    Sub,
    Mul,
    Div,
    /// Max, Min, Mean and the like: any order of operands gives the same result.
    Symmetric,
    /// Relu and Clip.
    Clamp,
    /// Like a clamp at zero, it commutes with a positive factor: leaky and parametric ReLU, Abs, Neg.
    Homogeneous,
    /// Combines neighbouring values: pooling, resizing, and sums or extremes along axes.
    Pool,
    Pad,
    /// Changes the shape, and not the order of values.
    Reshape,
    /// Copies values of its first operand to other places.
    Move,
    Concat,
    /// Reads its operand's shape, and not its values.
    Shape,
    /// Picks entries by their values, so that order and count can differ between two close models.
    Select,
    Other,
}

/// Conv, ConvTranspose, MatMul and Gemm. Operands: the value, the weight, and an optional bias.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Linear {
    pub layout: WeightLayout,
    pub weight_factor: f64,
    pub bias_factor: f64,
    /// The result is the integer sums, to be scaled by the nodes that follow.
    pub accumulates: bool,
    /// The value has its channels on its first axis, and not its last.
    pub transposes_value: bool,
}

impl Linear {
    pub fn new(layout: WeightLayout) -> Linear {
        Linear {
            layout,
            weight_factor: 1.0,
            bias_factor: 1.0,
            accumulates: false,
            transposes_value: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeightLayout {
    /// `[out, in / groups, kernel…]`
    Conv { groups: usize },
    /// `[in, out / groups, kernel…]`
    ConvTranspose { groups: usize },
    /// `[in, out]`
    Columns,
    /// `[out, in]`
    Rows,
}

impl WeightLayout {
    /// Those of the output channels and of the sum, for a weight with two axes or more.
    pub fn axes(self, rank: usize) -> [usize; 2] {
        match self {
            WeightLayout::Conv { .. } => [0, 1],
            WeightLayout::ConvTranspose { .. } => [1, 0],
            WeightLayout::Columns => [rank - 1, rank - 2],
            WeightLayout::Rows => [rank - 2, rank - 1],
        }
    }
}

impl Role {
    pub fn linear(layout: WeightLayout) -> Role {
        Role::Linear(Linear::new(layout))
    }

    pub fn transposes_value(self) -> bool {
        matches!(self, Role::Linear(linear) if linear.transposes_value)
    }

    pub fn is_linear(self) -> bool {
        matches!(self, Role::Linear(_))
    }

    /// Whether every value of the result is a value of an operand, whose place does not depend on the values.
    pub fn only_moves(self) -> bool {
        matches!(self, Role::Copy | Role::Reshape | Role::Move | Role::Concat)
    }
}
