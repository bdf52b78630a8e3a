//! Which operator a node is, whatever format it came from.

macro_rules! op_kinds {
    ($($kind:ident)+) => {
        /// A float operator, by its name in ONNX. Importers of other formats map their operators to these.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum OpKind {
            $($kind,)+
            /// An operator that no pass asks about. Its name serves only to pair it.
            Other(String),
        }

        impl OpKind {
            pub fn from_name(name: &str) -> OpKind {
                match name {
                    $(stringify!($kind) => OpKind::$kind,)+
                    _ => OpKind::Other(name.into()),
                }
            }

            pub fn name(&self) -> &str {
                match self {
                    $(OpKind::$kind => stringify!($kind),)+
                    OpKind::Other(name) => name,
                }
            }
        }
    };
}

op_kinds! {
    Abs Add Attention AveragePool BatchNormalization Cast Celu Clip ConstantOfShape Conv
    ConvTranspose Div Einsum Elu Erf Exp Expand EyeLike FastGelu Gather Gelu Gemm GlobalAveragePool
    GlobalLpPool GlobalMaxPool GridSample GRU HardSigmoid HardSwish If LayerNormalization LeakyRelu LSTM RNN
    EmbedLayerNormalization SelfAttention SkipLayerNormalization SkipSimplifiedLayerNormalization BiasGelu
    MultiHeadAttention GroupQueryAttention DetectionPostProcess
    LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool MeanVarianceNormalization Min Mish
    Mul Neg OneHot PRelu Pad Pow QuickGelu RMSNormalization Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Resize RoiAlign ScatterElements ScatterND Selu Sigmoid Slice Softmax
    Softplus Split Sqrt Sub Swish Tanh Tile TopK Transpose Trilu Upsample Where
}

/// How a node differs from the plain float operator of its kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Variant {
    #[default]
    Plain,
    /// onnxruntime's FusedConv, FusedGemm or FusedMatMul.
    Fused,
    /// It reads or writes integer codes, as QLinearConv and DequantizeLinear do.
    Quantized,
}

impl OpKind {
    pub fn is_reduction(&self) -> bool {
        use OpKind::*;
        matches!(
            self,
            ReduceL1
                | ReduceL2
                | ReduceLogSum
                | ReduceLogSumExp
                | ReduceMax
                | ReduceMean
                | ReduceMin
                | ReduceProd
                | ReduceSum
                | ReduceSumSquare
        )
    }

    pub fn is_pooling(&self) -> bool {
        use OpKind::*;
        matches!(
            self,
            AveragePool | GlobalAveragePool | GlobalLpPool | GlobalMaxPool | LpPool | MaxPool
        )
    }

    /// The operands that are weights of a layer with several products or tables inside. Each has its channels on axis 1.
    pub fn inner_weights(&self) -> &'static [usize] {
        match self {
            OpKind::LSTM | OpKind::GRU | OpKind::RNN => &[1, 2],
            OpKind::SelfAttention => &[1],
            OpKind::EmbedLayerNormalization => &[2, 3, 4],
            _ => &[],
        }
    }

    /// Whether onnxruntime's optimizer makes it out of many operators.
    pub fn is_fused_block(&self) -> bool {
        use OpKind::*;
        matches!(
            self,
            SelfAttention
                | MultiHeadAttention
                | GroupQueryAttention
                | EmbedLayerNormalization
                | SkipLayerNormalization
                | SkipSimplifiedLayerNormalization
                | BiasGelu
                | FastGelu
        )
    }

    pub fn is_control_flow(&self) -> bool {
        matches!(self, OpKind::If | OpKind::Loop)
    }
}

#[cfg(test)]
mod tests {
    use super::OpKind;

    #[test]
    fn a_name_survives_whether_or_not_it_has_a_kind() {
        assert_eq!(OpKind::from_name("MatMul"), OpKind::MatMul);
        for name in ["MatMul", "Sinh", "matmul"] {
            assert_eq!(OpKind::from_name(name).name(), name);
        }
    }
}
