use half::bf16;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum DType {
    F64,
    F32,
    F16,
    Bf16,
    F8E4M3,
    F8E4M3Uz,
    F8E5M2,
    F8E5M2Uz,
    /// Powers of two, for scales.
    F8E8M0,
    F4E2M1,
    /// These two are bitsandbytes'.
    Nf4,
    Fp4,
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
        use DType::*;
        matches!(
            self,
            F64 | F32
                | F16
                | Bf16
                | F8E4M3
                | F8E4M3Uz
                | F8E5M2
                | F8E5M2Uz
                | F8E8M0
                | F4E2M1
                | Nf4
                | Fp4
        )
    }

    pub fn is_narrow_float(self) -> bool {
        self.is_float() && self.bits() < 32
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
            DType::F8E4M3 | DType::F8E4M3Uz | DType::F8E5M2 | DType::F8E5M2Uz | DType::F8E8M0 => 8,
            DType::I4 | DType::U4 | DType::F4E2M1 | DType::Nf4 | DType::Fp4 => 4,
            DType::I2 | DType::U2 => 2,
        }
    }

    pub fn stored_bytes(self, count: usize) -> u64 {
        (count as u64 * u64::from(self.bits())).div_ceil(8)
    }

    /// The lowest and highest value of an integer type or a minifloat. `U64` is held as `i64`, and stops where that does.
    pub fn range(self) -> (i64, i64) {
        match (self, self.is_signed()) {
            (DType::Bool, _) => (0, 1),
            _ if self.is_minifloat() => (-self.largest() as i64, self.largest() as i64),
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
            DType::F16 => quantscope_kernels::round_to_half(values),
            DType::Bf16 => values
                .iter_mut()
                .for_each(|value| *value = bf16::from_f32(*value).to_f32()),
            _ if self.is_minifloat() => self.round_to_minifloat(values),
            _ => {}
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            DType::Bool => write!(formatter, "bool"),
            DType::Bf16 => write!(formatter, "bfloat16"),
            DType::F8E4M3 => write!(formatter, "float8_e4m3fn"),
            DType::F8E4M3Uz => write!(formatter, "float8_e4m3fnuz"),
            DType::F8E5M2 => write!(formatter, "float8_e5m2"),
            DType::F8E5M2Uz => write!(formatter, "float8_e5m2fnuz"),
            DType::F8E8M0 => write!(formatter, "float8_e8m0"),
            DType::F4E2M1 => write!(formatter, "float4_e2m1"),
            DType::Nf4 => write!(formatter, "nf4"),
            DType::Fp4 => write!(formatter, "fp4"),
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
    fn float16_rounds_as_the_half_crate_does() {
        let near_ties = (0..1 << 20)
            .flat_map(|high: u32| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low)));
        let values = Vec::from_iter(near_ties.filter(|value| !value.is_nan()));
        let mut rounded = values.clone();
        F16.round(&mut rounded);
        for (value, found) in values.into_iter().zip(rounded) {
            assert_eq!(
                found.to_bits(),
                half::f16::from_f32(value).to_f32().to_bits(),
                "{value}"
            );
        }
    }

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
