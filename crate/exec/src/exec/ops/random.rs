//! Noise that is a function of the seed and of each value's coordinates. Two models then draw the same, even where their lengths differ.

use crate::error::Result;
use crate::tensor::{DType, Tensor, shape};
use std::f64::consts::TAU;

pub fn noise(sizes: &[i64], is_normal: bool, seed: u64) -> Result<Tensor> {
    let shape = shape::sizes(sizes)?;
    let mut values = shape::allocate(shape::count(&shape)?)?;
    let after = |seed: u64, at: u64| fastrand::Rng::with_seed(seed.wrapping_add(at)).u64(..);
    shape::for_each_index(&shape, |index| {
        let own_seed = index
            .iter()
            .fold(after(0, seed), |seed, &at| after(seed, at as u64));
        let mut random = fastrand::Rng::with_seed(own_seed);
        values.push(match is_normal {
            true => {
                (libm::sqrt(-2.0 * libm::log(1.0 - random.f64())) * libm::cos(TAU * random.f64()))
                    as f32
            }
            false => random.f32(),
        });
    });
    Tensor::new(DType::F32, &shape, values)
}

#[cfg(test)]
mod tests {
    use super::noise;

    #[test]
    fn normal_noise_has_unit_variance_and_a_longer_draw_starts_alike() {
        let long = noise(&[4, 10_000], true, 1).unwrap();
        let values = long.values::<f32>().unwrap();
        let mean_of =
            |term: &dyn Fn(&[f32]) -> f32| values.windows(2).map(term).sum::<f32>() / 40_000.0;
        assert!(
            mean_of(&|pair| pair[0]).abs() < 0.02
                && mean_of(&|pair| pair[0] * pair[1]).abs() < 0.02
        );
        assert!((mean_of(&|pair| pair[0] * pair[0]) - 1.0).abs() < 0.03);
        assert_eq!(noise(&[4, 7], true, 1), long.narrow(1, 0, 7));
        assert_ne!(noise(&[4, 7], true, 2), long.narrow(1, 0, 7));
    }
}
