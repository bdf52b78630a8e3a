//! Floats of 8 bits and fewer, which serve as the codes of a quantizer.

use super::DType;

/// bitsandbytes' two types, by code. Neither follows a formula.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];
const FP4_IN_192THS: [f32; 8] = [0.0, 1.0, 128.0, 192.0, 64.0, 96.0, 32.0, 48.0];

#[derive(Clone, Copy)]
struct Layout {
    mantissa_bits: i32,
    bias: i32,
    largest: f32,
    /// What a larger magnitude becomes.
    overflow: f32,
    /// Otherwise that code is the only NaN.
    has_negative_zero: bool,
}

impl DType {
    pub fn is_minifloat(self) -> bool {
        self.is_float() && self.bits() <= 8
    }

    fn layout(self) -> Option<Layout> {
        let (mantissa_bits, bias, largest, overflow, has_negative_zero) = match self {
            DType::F8E4M3 => (3, 7, 448.0, f32::NAN, true),
            DType::F8E4M3Uz => (3, 8, 240.0, f32::NAN, false),
            DType::F8E5M2 => (2, 15, 57344.0, f32::INFINITY, true),
            DType::F8E5M2Uz => (2, 16, 57344.0, f32::NAN, false),
            DType::F4E2M1 => (1, 1, 6.0, 6.0, true),
            _ => return None,
        };
        Some(Layout {
            mantissa_bits,
            bias,
            largest,
            overflow,
            has_negative_zero,
        })
    }

    /// Of a minifloat.
    pub fn largest(self) -> f32 {
        self.layout().map_or(1.0, |layout| layout.largest)
    }

    /// The value of a minifloat's bits.
    pub(super) fn value_of(self, code: u8) -> f32 {
        let sign_bit = 1 << (self.bits() - 1);
        let (sign, rest) = (
            if code & sign_bit == 0 { 1.0 } else { -1.0 },
            code & (sign_bit - 1),
        );
        let Some(layout) = self.layout() else {
            return match self {
                DType::Nf4 => NF4[usize::from(code & 15)],
                DType::Fp4 => sign * FP4_IN_192THS[usize::from(rest)] / 192.0,
                _ if code == u8::MAX => f32::NAN,
                _ => libm::ldexpf(1.0, i32::from(code) - 127),
            };
        };
        let one = 1 << layout.mantissa_bits;
        let (exponent, fraction) = (i32::from(rest) / one, i32::from(rest) % one);
        let steps = if exponent == 0 {
            fraction
        } else {
            one + fraction
        };
        let magnitude = libm::ldexpf(
            steps as f32,
            exponent.max(1) - layout.bias - layout.mantissa_bits,
        );
        match () {
            _ if code == sign_bit && !layout.has_negative_zero => f32::NAN,
            _ if magnitude <= layout.largest => sign * magnitude,
            _ if fraction == 0 => sign * layout.overflow,
            _ => f32::NAN,
        }
    }

    /// All of a minifloat's values, by their bits.
    pub fn levels(self) -> Vec<f32> {
        Vec::from_iter((0..=u8::MAX >> (8 - self.bits())).map(|code| self.value_of(code)))
    }

    pub(super) fn round_to_minifloat(self, values: &mut [f32]) {
        let Some(layout) = self.layout() else {
            let levels = self.levels();
            for value in values {
                let nearest = levels
                    .iter()
                    .min_by(|a, b| (*a - *value).abs().total_cmp(&(*b - *value).abs()));
                *value = nearest.copied().unwrap_or_default();
            }
            return;
        };
        const EXPONENT_BITS: u32 = 0x7f80_0000;
        let least_normal = libm::ldexpf(1.0, 1 - layout.bias);
        for value in values {
            let step = f32::from_bits(value.to_bits() & EXPONENT_BITS).max(least_normal)
                / (1 << layout.mantissa_bits) as f32;
            let rounded = (*value / step).round_ties_even() * step;
            *value = match () {
                _ if value.is_infinite() || rounded.abs() > layout.largest => {
                    layout.overflow.copysign(*value)
                }
                _ if value.is_nan() && layout.overflow.is_finite() => layout.largest,
                _ => rounded,
            };
        }
    }

    /// The distance from this value to a minifloat's next one.
    pub fn step_at(self, value: f32) -> f32 {
        /// The widest gap in bitsandbytes' types.
        const WIDEST_GAP: f32 = 1.0 / 3.0;
        self.layout().map_or(WIDEST_GAP, |layout| {
            value.abs().max(libm::ldexpf(1.0, 1 - layout.bias)) / (1 << layout.mantissa_bits) as f32
        })
    }
}

#[cfg(test)]
mod tests {
    use super::DType::*;

    #[test]
    fn float4_has_the_values_of_its_specification() {
        assert_eq!(
            F4E2M1.levels()[..8],
            [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
        );
    }

    #[test]
    fn float8_rounds_to_even_and_overflows_as_its_type_does() {
        let mut values = [17.0, 19.0, 464.0, 0.001];
        F8E4M3.round(&mut values);
        assert_eq!(values, [16.0, 20.0, 448.0, 1.0 / 512.0]);
        let [mut finite, mut ieee] = [[-1e6]; 2];
        F8E4M3.round(&mut finite);
        F8E5M2.round(&mut ieee);
        assert!(finite[0].is_nan() && ieee[0] == f32::NEG_INFINITY);
    }

    #[test]
    fn every_level_rounds_to_itself() {
        for dtype in [F8E4M3, F8E4M3Uz, F8E5M2, F8E5M2Uz, F4E2M1, Nf4, Fp4] {
            let levels =
                Vec::from_iter(dtype.levels().into_iter().filter(|level| level.is_finite()));
            let mut rounded = levels.clone();
            dtype.round(&mut rounded);
            assert_eq!(rounded, levels, "{dtype}");
        }
    }
}
