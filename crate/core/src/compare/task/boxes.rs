//! Detected boxes: their overlaps, suppression, and matching between two models.

/// Ultralytics' settings.
const SUPPRESSED_OVERLAP: f64 = 0.7;
const MAX_DETECTIONS: usize = 300;
const MATCHING_OVERLAP: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    pub class: usize,
    pub confidence: f32,
    /// Left, top, right and bottom.
    pub corners: [f64; 4],
}

pub fn area([left, top, right, bottom]: [f64; 4]) -> f64 {
    (right - left).max(0.0) * (bottom - top).max(0.0)
}

pub fn intersection(a: [f64; 4], b: [f64; 4]) -> f64 {
    area([
        a[0].max(b[0]),
        a[1].max(b[1]),
        a[2].min(b[2]),
        a[3].min(b[3]),
    ])
}

/// Intersection over union. A box with no area overlaps only itself.
pub fn overlap(a: [f64; 4], b: [f64; 4]) -> f64 {
    match intersection(a, b) {
        _ if a == b => 1.0,
        0.0 => 0.0,
        both => both / (area(a) + area(b) - both),
    }
}

/// Non-maximum suppression within each class. The most confident come first.
pub fn suppressed(detections: Vec<Detection>) -> Vec<Detection> {
    let mut kept = Vec::<Detection>::new();
    for found in detections {
        let is_hidden = |other: &Detection| {
            other.class == found.class && overlap(other.corners, found.corners) > SUPPRESSED_OVERLAP
        };
        if kept.len() < MAX_DETECTIONS && !kept.iter().any(is_hidden) {
            kept.push(found);
        }
    }
    kept
}

/// For each float box in turn, the nearest free one of its class among the others.
pub fn counterparts(float: &[Detection], others: &[Detection]) -> Vec<Option<usize>> {
    let mut is_taken = vec![false; others.len()];
    let counterpart = |own: &Detection| {
        let free = others
            .iter()
            .enumerate()
            .rev()
            .filter(|(index, other)| !is_taken[*index] && other.class == own.class);
        let near = free
            .map(|(index, other)| (index, overlap(own.corners, other.corners)))
            .filter(|(_, overlap)| *overlap >= MATCHING_OVERLAP);
        let (index, _) = near.max_by(|a, b| a.1.total_cmp(&b.1))?;
        is_taken[index] = true;
        Some(index)
    };
    float.iter().map(counterpart).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(class: usize, left: f64) -> Detection {
        Detection {
            class,
            confidence: 1.0,
            corners: [left, 0.0, left + 10.0, 10.0],
        }
    }

    #[test]
    fn only_a_close_box_of_the_same_class_is_suppressed_or_matched() {
        // Shifts of 1, 3 and 4 give overlaps of 0.82, 0.54 and 0.43.
        assert_eq!(
            suppressed(vec![at(0, 0.0), at(0, 1.0), at(1, 1.0), at(0, 3.0)]),
            [at(0, 0.0), at(1, 1.0), at(0, 3.0)]
        );
        assert_eq!(
            counterparts(
                &[at(0, 0.0); 3],
                &[at(1, 0.0), at(0, 4.0), at(0, 3.0), at(0, 1.0)]
            ),
            [Some(3), Some(2), None]
        );
    }
}
