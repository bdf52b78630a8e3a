//! The few vector instructions that the multiply loops need, per instruction set.
//!
//! Each set has `Floats` and `Pairs`. A `Pairs` operand is two `i16` in one 32-bit lane, and its
//! multiply-add sums both products into an `i32`, so one loop serves floats and exact integers.

/// Callers must pass pointers that are valid for the access, and must have checked that the
/// processor has the instructions. No alignment is needed.
pub trait Lanes {
    type Scalar: Copy + Default;
    type Vector: Copy;
    const WIDTH: usize;

    unsafe fn load(from: *const Self::Scalar) -> Self::Vector;
    unsafe fn splat(from: *const Self::Scalar) -> Self::Vector;
    unsafe fn store(to: *mut Self::Scalar, vector: Self::Vector);
    unsafe fn mul_add(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
}

macro_rules! lanes {
    ($name:ident: $vector:ty = [$scalar:ty; $width:expr], $splat:expr, $mul_add:expr) => {
        pub struct $name;

        #[allow(
            unused_unsafe,
            reason = "only some instruction sets have unsafe intrinsics"
        )]
        impl super::Lanes for $name {
            type Scalar = $scalar;
            type Vector = $vector;
            const WIDTH: usize = $width;

            #[inline(always)]
            unsafe fn load(from: *const $scalar) -> $vector {
                // SAFETY: the trait's contract.
                unsafe { from.cast::<$vector>().read_unaligned() }
            }
            #[inline(always)]
            unsafe fn splat(from: *const $scalar) -> $vector {
                // SAFETY: the trait's contract.
                unsafe { $splat(from.read_unaligned()) }
            }
            #[inline(always)]
            unsafe fn store(to: *mut $scalar, vector: $vector) {
                // SAFETY: the trait's contract.
                unsafe { to.cast::<$vector>().write_unaligned(vector) }
            }
            #[inline(always)]
            unsafe fn mul_add(a: $vector, b: $vector, sum: $vector) -> $vector {
                // SAFETY: the trait's contract.
                unsafe { $mul_add(a, b, sum) }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub mod avx2 {
    use std::arch::x86_64::*;

    pub const TILE_ROWS: usize = 6;

    pub fn available() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn dot_add(a: __m256i, b: __m256i, sum: __m256i) -> __m256i {
        _mm256_add_epi32(sum, _mm256_madd_epi16(a, b))
    }

    lanes!(Floats: __m256 = [f32; 8], _mm256_set1_ps, _mm256_fmadd_ps);
    lanes!(Pairs: __m256i = [i32; 8], _mm256_set1_epi32, dot_add);
}

#[cfg(target_arch = "x86_64")]
pub mod avx512 {
    use std::arch::x86_64::*;

    pub const TILE_ROWS: usize = 8;

    pub fn available() -> bool {
        is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512vnni")]
    fn dot_add(a: __m512i, b: __m512i, sum: __m512i) -> __m512i {
        _mm512_dpwssd_epi32(sum, a, b)
    }

    lanes!(Floats: __m512 = [f32; 16], _mm512_set1_ps, _mm512_fmadd_ps);
    lanes!(Pairs: __m512i = [i32; 16], _mm512_set1_epi32, dot_add);
}

#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub mod baseline {
    use std::arch::wasm32::*;

    pub const NAME: &str = "simd128";
    pub const TILE_ROWS: usize = 4;

    #[inline(always)]
    fn multiply_add(a: v128, b: v128, sum: v128) -> v128 {
        f32x4_add(sum, f32x4_mul(a, b))
    }

    #[inline(always)]
    fn dot_add(a: v128, b: v128, sum: v128) -> v128 {
        i32x4_add(sum, i32x4_dot_i16x8(a, b))
    }

    lanes!(Floats: v128 = [f32; 4], f32x4_splat, multiply_add);
    lanes!(Pairs: v128 = [i32; 4], i32x4_splat, dot_add);
}

#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub mod relaxed {
    use std::arch::wasm32::*;

    lanes!(Floats: v128 = [f32; 4], f32x4_splat, f32x4_relaxed_madd);
}

/// Every 64-bit Arm processor that runs Linux, macOS or Windows has these.
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub mod baseline {
    use std::arch::aarch64::*;

    pub const NAME: &str = "neon";
    pub const TILE_ROWS: usize = 8;

    #[inline]
    #[target_feature(enable = "neon")]
    fn multiply_add(a: float32x4_t, b: float32x4_t, sum: float32x4_t) -> float32x4_t {
        vfmaq_f32(sum, a, b)
    }

    #[inline]
    #[target_feature(enable = "neon")]
    fn dot_add(a: int32x4_t, b: int32x4_t, sum: int32x4_t) -> int32x4_t {
        // Narrowing parts the first halves of the pairs from the second.
        let firsts = vmlal_s16(sum, vmovn_s32(a), vmovn_s32(b));
        vmlal_s16(firsts, vshrn_n_s32::<16>(a), vshrn_n_s32::<16>(b))
    }

    lanes!(Floats: float32x4_t = [f32; 4], vdupq_n_f32, multiply_add);
    lanes!(Pairs: int32x4_t = [i32; 4], vdupq_n_s32, dot_add);
}

/// Plain arrays, which the compiler turns into SSE2 or the like.
#[cfg(not(any(
    all(target_arch = "wasm32", target_feature = "simd128"),
    all(target_arch = "aarch64", target_feature = "neon")
)))]
pub mod baseline {
    use std::array::from_fn;

    pub const NAME: &str = "portable";
    pub const TILE_ROWS: usize = 4;

    #[inline(always)]
    fn repeat<T: Copy>(value: T) -> [T; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn multiply_add(a: [f32; 4], b: [f32; 4], sum: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] * b[i] + sum[i])
    }

    #[inline(always)]
    fn dot_add(a: [i32; 4], b: [i32; 4], sum: [i32; 4]) -> [i32; 4] {
        let low = |pair: i32| i32::from(pair as i16);
        from_fn(|i| {
            sum[i]
                .wrapping_add(low(a[i]) * low(b[i]))
                .wrapping_add((a[i] >> 16) * (b[i] >> 16))
        })
    }

    lanes!(Floats: [f32; 4] = [f32; 4], repeat, multiply_add);
    lanes!(Pairs: [i32; 4] = [i32; 4], repeat, dot_add);
}
