use crate::error::Result;
use crate::tensor::DType;

/// ExecuTorch's numbers for types.
pub fn scalar_type(code: u8) -> Result<DType> {
    use DType::*;
    let known = [
        (0, U8),
        (1, I8),
        (2, I16),
        (3, I32),
        (4, I64),
        (5, F16),
        (6, F32),
        (7, F64),
        (11, Bool),
        (15, Bf16),
        (22, U16),
        (27, U16),
    ];
    let found = known.into_iter().find(|&(known, _)| known == code);
    found.map(|(_, dtype)| dtype).ok_or_else(|| {
        unsupported!("it has a tensor of type number {code}, which is not supported")
    })
}
