//! Finds the values of a tensor that a large negative constant has masked.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mask {
    /// A reference value at or below this is masked.
    ceiling: f32,
    unmasked_mean: f32,
}

impl Mask {
    /// `None` unless some values are at or below `-magnitude`, and stand well apart from all others.
    pub fn find(reference: &[f32], magnitude: f32) -> Option<Mask> {
        let (mut nearest, mut peak, mut sum, mut unmasked) =
            (f32::NEG_INFINITY, 0f32, 0f64, 0usize);
        for &value in reference {
            if value <= -magnitude {
                nearest = nearest.max(value);
            } else {
                (peak, sum, unmasked) =
                    (peak.max(value.abs()), sum + f64::from(value), unmasked + 1);
            }
        }
        (unmasked < reference.len() && nearest <= -2.0 * peak).then(|| Mask {
            ceiling: -magnitude,
            unmasked_mean: (sum / unmasked.max(1) as f64) as f32,
        })
    }

    /// A value that the other side has let rise among the unmasked ones is an error, and is not hidden.
    pub fn hides(self, reference: f32, other: f32) -> bool {
        reference <= self.ceiling && other < self.unmasked_mean
    }

    pub fn unmasked(self, reference: &[f32], other: &[f32]) -> (Vec<f32>, Vec<f32>) {
        reference
            .iter()
            .zip(other)
            .filter(|&(&reference, &other)| !self.hides(reference, other))
            .unzip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_stands_apart_from_the_values() {
        assert!(Mask::find(&[1.0, -3.0, -9998.0], 1e3).is_some());
        assert!(Mask::find(&[1.0, -3.0], 1e3).is_none());
        assert!(Mask::find(&[900.0, -950.0, -1100.0], 1e3).is_none());
    }

    #[test]
    fn a_lost_mask_stays_in_view() {
        let reference = [1.0, 3.0, f32::NEG_INFINITY, -1e4];
        let mask = Mask::find(&reference, 1e3).expect("two values are masked");
        assert_eq!(
            mask.unmasked(&reference, &[1.5, 3.0, -20.0, 2.5]),
            (vec![1.0, 3.0, -1e4], vec![1.5, 3.0, 2.5])
        );
    }
}
