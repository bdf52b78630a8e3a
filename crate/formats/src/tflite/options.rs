//! An operator's options, as the plain struct of their table.

use super::schema::{Operator, field};
use crate::error::Result;
use crate::flatbuffers::tflite::{self, BuiltinOptionsRef};

pub trait Options: Default {
    /// `None` if the table is of another kind.
    fn of(table: BuiltinOptionsRef) -> Option<planus::Result<Self>>;
}

macro_rules! options {
    ($($kind:ident)+) => {$(
        impl Options for tflite::$kind {
            fn of(table: BuiltinOptionsRef) -> Option<planus::Result<Self>> {
                if let BuiltinOptionsRef::$kind(table) = table { Some(table.try_into()) } else { None }
            }
        }
    )+};
}

options! {
    AddOptions BatchMatMulOptions ConcatenationOptions Conv2DOptions CumsumOptions
    DepthToSpaceOptions DepthwiseConv2DOptions DivOptions FullyConnectedOptions GatherOptions
    GeluOptions IfOptions InstanceNormOptions L2NormOptions LeakyReluOptions MirrorPadOptions
    MulOptions OneHotOptions PackOptions Pool2DOptions ReducerOptions ReshapeOptions
    ResizeBilinearOptions ResizeNearestNeighborOptions RmsNormOptions SoftmaxOptions
    SpaceToDepthOptions SqueezeOptions StridedSliceOptions SubOptions TransposeConvOptions
    UnpackOptions WhileOptions
    BidirectionalLstmOptions LstmOptions SequenceLstmOptions SequenceRnnOptions
}

impl Operator<'_> {
    /// An operator with no table has the defaults.
    pub fn options<T: Options>(&self) -> Result<T> {
        let table = self.options.as_ref().ok().copied();
        let options = table.and_then(|table| table.map_or(Some(Ok(T::default())), T::of));
        field(options.ok_or_else(|| invalid!("it has another operator's options"))?)
    }
}
