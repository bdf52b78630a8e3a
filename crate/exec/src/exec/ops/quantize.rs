use crate::error::Result;
use crate::graph::QuantLayout;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Tensor, shape};

pub fn quantize(
    input: Tensor,
    scale: &Tensor,
    zero: Option<Tensor>,
    layout: QuantLayout,
    code: Option<DType>,
) -> Result<Tensor> {
    let code = code
        .or(zero.as_ref().map(Tensor::dtype))
        .unwrap_or(DType::U8);
    layout
        .params(input.shape(), code, scale, zero.as_ref())?
        .quantize(&input)
}

/// Gives a quantized tensor, which is decoded only if its reader needs floats.
pub fn dequantize(
    codes: Tensor,
    scale: &Tensor,
    zero: Option<Tensor>,
    layout: QuantLayout,
    real: Option<DType>,
) -> Result<Tensor> {
    let (code, real) = (codes.dtype(), real.unwrap_or(scale.dtype()));
    ensure!(real.is_float(), "its scale is {real}, but must be a float");
    if let Some(zero) = &zero {
        ensure!(
            zero.dtype() == code,
            "its zero point is {}, but its input is {code}",
            zero.dtype()
        );
    }
    let params = layout.params(codes.shape(), code, scale, zero.as_ref())?;
    Ok(codes.with_params(params, real))
}

pub fn unpack(bytes: &Tensor, dtype: DType) -> Result<Tensor> {
    let mut shape = bytes.shape().to_vec();
    let last = shape
        .last_mut()
        .ok_or_else(|| invalid!("packed values need at least one axis"))?;
    *last = last.saturating_mul(8 / dtype.bits() as usize);
    let (bytes, mut codes) = (bytes.values::<u8>()?, shape::filled(&shape, 0u8)?);
    match dtype {
        DType::U4 => split::<2>(bytes, &mut codes),
        DType::U2 => split::<4>(bytes, &mut codes),
        DType::U8 => codes.copy_from_slice(bytes),
        _ => {
            return Tensor::read(
                &File::from_bytes("", bytes.into()),
                dtype,
                &shape,
                ByteOrder::Little,
            );
        }
    }
    Tensor::new(dtype, &shape, codes)
}

fn split<const EACH: usize>(bytes: &[u8], codes: &mut [u8]) {
    let bits = 8 / EACH;
    for (codes, byte) in codes.as_chunks_mut::<EACH>().0.iter_mut().zip(bytes) {
        *codes = std::array::from_fn(|field| byte >> (field * bits) & ((1 << bits) - 1));
    }
}
