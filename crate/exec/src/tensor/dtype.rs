use half::{bf16, f16};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum DType {
    F64,
    F32,
    F16,
    Bf16,
    I64,
    I32,
    I16,
    I8,
    I4,
    I2,
    U64,
    U32,
    U16,
    U8,
    U4,
    U2,
    Bool,
}

impl DType {
    pub fn is_float(self) -> bool {
        matches!(self, DType::F64 | DType::F32 | DType::F16 | DType::Bf16)
    }

    pub fn is_narrow_float(self) -> bool {
        matches!(self, DType::F16 | DType::Bf16)
    }

    pub fn is_signed(self) -> bool {
        self.is_float()
            || matches!(
                self,
                DType::I64 | DType::I32 | DType::I16 | DType::I8 | DType::I4 | DType::I2
            )
    }

    /// As stored in a file.
    pub fn bits(self) -> u32 {
        match self {
            DType::F64 | DType::I64 | DType::U64 => 64,
            DType::F32 | DType::I32 | DType::U32 => 32,
            DType::F16 | DType::Bf16 | DType::I16 | DType::U16 => 16,
            DType::I8 | DType::U8 | DType::Bool => 8,
            DType::I4 | DType::U4 => 4,
            DType::I2 | DType::U2 => 2,
        }
    }

    pub fn stored_bytes(self, count: usize) -> u64 {
        (count as u64 * u64::from(self.bits())).div_ceil(8)
    }

    /// The lowest and highest value of an integer type. `U64` is held as `i64`, and stops where that does.
    pub fn range(self) -> (i64, i64) {
        match (self, self.is_signed()) {
            (DType::Bool, _) => (0, 1),
            (_, true) => (
                i64::MIN >> (64 - self.bits()),
                i64::MAX >> (64 - self.bits()),
            ),
            (_, false) => (0, i64::MAX >> 63u32.saturating_sub(self.bits())),
        }
    }

    /// Keeps the low bits, as integer arithmetic and casts do.
    pub fn wrap(self, value: i64) -> i64 {
        let spare = 64 - self.bits();
        match (self, self.is_signed()) {
            (DType::Bool, _) => i64::from(value != 0),
            (_, true) => value << spare >> spare,
            (_, false) => ((value as u64) << spare >> spare) as i64,
        }
    }

    /// Rounds in place to the nearest values that a narrow float can hold.
    pub fn round(self, values: &mut [f32]) {
        match self {
            DType::F16 => values
                .iter_mut()
                .for_each(|value| *value = f16::from_f32(*value).to_f32()),
            DType::Bf16 => values
                .iter_mut()
                .for_each(|value| *value = bf16::from_f32(*value).to_f32()),
            _ => {}
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            DType::Bool => write!(formatter, "bool"),
            DType::Bf16 => write!(formatter, "bfloat16"),
            _ if self.is_float() => write!(formatter, "float{}", self.bits()),
            _ if self.is_signed() => write!(formatter, "int{}", self.bits()),
            _ => write!(formatter, "uint{}", self.bits()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::DType::*;

    #[test]
    fn integer_ranges_and_wrapping() {
        assert_eq!(
            [I4.range(), U4.range(), U16.range()],
            [(-8, 7), (0, 15), (0, 65535)]
        );
        assert_eq!(
            [I8.wrap(200), U8.wrap(-1), I4.wrap(15), Bool.wrap(256)],
            [-56, 255, -1, 1]
        );
    }

    #[test]
    fn fp16_rounds_to_even_and_overflows() {
        let mut values = [2049.0, 2051.0, 65519.0, 65520.0];
        F16.round(&mut values);
        assert_eq!(values, [2048.0, 2052.0, 65504.0, f32::INFINITY]);
    }
}
