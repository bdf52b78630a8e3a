//! What the bytes of a raw file show of its type. Read as another type, ordinary values become wild ones.

use super::input::Input;
use crate::error::Result;
use crate::source::File;
use crate::tensor::DType;

/// Real float32 data has its ninth decile within this factor of its first, and a median in this range.
const MAX_DECILE_RATIO: f32 = 4096.0;
const TYPICAL_MEDIANS: std::ops::Range<f32> = 1e-6..1e6;
const ORDINARY: std::ops::Range<f64> = 1e-12..1e12;
/// Fewer words say too little to refuse a file by.
const MIN_WORDS: usize = 16;

/// From its start and its middle, since images often start with a blank border.
fn sampled_words(file: &File) -> Result<Vec<u32>> {
    const PIECE: u64 = 1 << 14;
    let middle = (file.size() / 16 * 8).max(PIECE).min(file.size());
    let pieces = [
        file.part(0, file.size().min(PIECE))?,
        file.part(middle, PIECE.min(file.size() - middle))?,
    ];
    let bytes = [pieces[0].read_all()?, pieces[1].read_all()?].concat();
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
        .collect())
}

fn floats(words: &[u32]) -> impl Iterator<Item = f32> + Clone {
    words
        .iter()
        .map(|&word| f32::from_bits(word))
        .filter(|&value| value != 0.0)
}

/// Whether the second and the fourth byte of a word look alike, as they do in a type of one or two bytes. In float32 one is
/// the exponent, and the other digits.
fn is_narrow(words: &[u32]) -> bool {
    let [second, fourth] = [8, 24].map(|shift| {
        let mut counts = [0; 16];
        words
            .iter()
            .map(|word| (word >> shift) as u8)
            .filter(|&byte| byte != 0)
            .for_each(|byte| counts[usize::from(byte >> 4)] += 1);
        counts
    });
    let shared: usize = second.iter().zip(&fourth).map(|(&a, &b)| a.min(b)).sum();
    2 * shared > second.iter().sum::<usize>().max(fourth.iter().sum())
}

fn are_whole_floats(words: &[u32]) -> bool {
    floats(words).next().is_some()
        && floats(words).all(|value| value.fract() == 0.0 && value.abs() <= (1 << 24) as f32)
}

/// Whether a file of 32-bit integers has them as float32, as qnn-net-run writes them by default.
pub fn holds_whole_floats(file: &File) -> bool {
    sampled_words(file).is_ok_and(|words| are_whole_floats(&words))
}

/// NumPy's default type has exactly the size of two float32 samples. Read as such, every other
/// value is the low half of a double: noise of any magnitude, or else nothing.
fn are_doubles(words: &[u32]) -> bool {
    let doubles = words
        .as_chunks()
        .0
        .iter()
        .map(|&[low, high]| f64::from_bits(u64::from(high) << 32 | u64::from(low)));
    let doubles = Vec::from_iter(doubles.filter(|&value| value != 0.0));
    let low_halves = || {
        doubles
            .iter()
            .map(|value| f32::from_bits(value.to_bits() as u32))
    };
    doubles.iter().all(|value| ORDINARY.contains(&value.abs()))
        && (low_halves().any(|half| half.abs() > 1e18)
            || doubles.len() >= MIN_WORDS && low_halves().all(|half| half == 0.0))
}

/// What a file holds that cannot well be float32.
fn other_than_float32(words: &[u32]) -> Option<&'static str> {
    let mut sizes = Vec::from_iter(floats(words).map(f32::abs));
    sizes.sort_unstable_by(f32::total_cmp);
    let at = |tenths: usize| sizes.get(sizes.len() * tenths / 10).copied().unwrap_or(1.0);
    let is_tame = at(9) / at(1) < MAX_DECILE_RATIO && TYPICAL_MEDIANS.contains(&at(5));
    match () {
        _ if sizes.len() >= MIN_WORDS && !is_tame && is_narrow(words) => {
            Some("an 8-bit or 16-bit type")
        }
        _ if at(5).is_subnormal() => Some("integers"),
        _ => None,
    }
}

/// The type of a file for this input, which has so many `values` in a sample. `None` if its bytes are all zero.
pub fn evident_type(file: &File, input: &Input, values: usize) -> Result<Option<DType>> {
    let (words, declared) = (sampled_words(file)?, input.declared.dtype);
    let fits = |dtype: DType| file.size().checked_rem(dtype.stored_bytes(values)) == Some(0);
    let refuse = |held: &str| {
        let (path, Input { name, declared, .. }) = (&file.path, input);
        Err(invalid!(
            "{path}: it seems to hold {held}, but input \"{name}\" is {declared}. State its type, as with --dtype, or save it as .npy."
        ))
    };
    let has_doubles = fits(DType::F64) && are_doubles(&words);
    let has_floats = || match declared.is_float() || input.params.is_some() {
        true => floats(&words).all(|value| ORDINARY.contains(&f64::from(value.abs()))),
        false => are_whole_floats(&words),
    };
    let is_sign = |word: &u32| matches!(word, 0 | &u32::MAX);
    let has_wide_integers = words.iter().skip(1).step_by(2).all(is_sign);
    let are_small = words
        .iter()
        .all(|&word| (word as i32).unsigned_abs() < 1 << 24);
    Ok(Some(match declared {
        _ if words.iter().all(|&word| word == 0) => return Ok(None),
        DType::F64 if has_doubles => declared,
        DType::F32 if has_doubles => return refuse("float64"),
        DType::F32 => return other_than_float32(&words).map_or(Ok(Some(declared)), refuse),
        _ if fits(DType::F32) && has_floats() && !is_narrow(&words) => DType::F32,
        DType::I64 if fits(DType::I32) && are_small && !(fits(declared) && has_wide_integers) => {
            DType::I32
        }
        DType::I32
            if fits(DType::I64)
                && has_wide_integers
                && words.iter().filter(|word| !is_sign(word)).count() >= 4 =>
        {
            return refuse("int64");
        }
        _ => declared,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(bytes: impl Iterator<Item = u8>) -> Vec<u32> {
        sampled_words(&File::from_bytes("", bytes.collect())).unwrap()
    }

    #[test]
    fn ordinary_floats_of_any_spread_are_never_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let shapes: [fn(f32) -> f32; 5] = [
            |x| x,
            |x| (x * 255.0).round() / 255.0,
            |x| (x * 255.0).round(),
            |x| (-60.0 * x).exp(),
            |x| 1e9 * (x - 0.5),
        ];
        for (shape, count) in shapes
            .into_iter()
            .flat_map(|shape| [16, 64, 5000].map(|count| (shape, count)))
        {
            assert_eq!(
                other_than_float32(&words(
                    (0..count).flat_map(|_| shape(random.f32()).to_le_bytes())
                )),
                None
            );
        }
    }

    #[test]
    fn bytes_and_integers_are_no_floats() {
        let mut random = fastrand::Rng::with_seed(1);
        assert!(other_than_float32(&words((0..4000).map(|_| random.u8(..)))).is_some());
        assert!(other_than_float32(&words((0..4000).map(|_| random.u8(180..200)))).is_some());
        assert_eq!(
            other_than_float32(&words((0..8i32).flat_map(i32::to_le_bytes))),
            Some("integers")
        );
    }
}
