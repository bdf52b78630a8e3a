//! Which part of the scene a canvas shows.

use quantscope_report::scene::Scene;

const LARGEST_SCALE: f64 = 3.0;
const READABLE_SCALE: f64 = 0.85;
/// Pixels that a visited box keeps from the top and the bottom.
const MARGIN: f64 = 16.0;
const FIRST_SCALE: f64 = 0.9;

#[derive(Clone, Copy, Default)]
pub struct Camera {
    /// The point of the scene in the middle of the canvas.
    pub centre: [f64; 2],
    pub scale: f64,
}

pub fn middle([x, y, width, height]: [f64; 4]) -> [f64; 2] {
    [x + width / 2.0, y + height / 2.0]
}

impl Camera {
    pub fn fitting(scene: &Scene, size: [f64; 2]) -> Camera {
        let scale = (size[0] / scene.size[0])
            .min(size[1] / scene.size[1])
            .min(1.0);
        Camera {
            centre: scene.size.map(|extent| extent / 2.0),
            scale,
        }
    }

    /// All of a scene if that can be read, and else its start.
    pub fn first(scene: &Scene, size: [f64; 2]) -> Camera {
        let whole = Camera::fitting(scene, size);
        let start = scene
            .boxes
            .first()
            .map_or(0.0, |placed| middle(placed.frame)[0]);
        if whole.scale >= READABLE_SCALE {
            whole
        } else {
            Camera {
                centre: [start, size[1] / 2.0 / FIRST_SCALE],
                scale: FIRST_SCALE,
            }
        }
    }

    pub fn to_scene(self, point: [f64; 2], size: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| self.centre[axis] + (point[axis] - size[axis] / 2.0) / self.scale)
    }

    pub fn to_canvas(self, point: [f64; 2], size: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| (point[axis] - self.centre[axis]) * self.scale + size[axis] / 2.0)
    }

    /// By the way from one point of the scene to another.
    pub fn shift(&mut self, from: [f64; 2], to: [f64; 2]) {
        self.centre = [0, 1].map(|axis| self.centre[axis] + to[axis] - from[axis]);
    }

    /// Keeps the point under `anchor` where it is.
    pub fn zoom(&mut self, factor: f64, anchor: [f64; 2], scene: &Scene, size: [f64; 2]) {
        let before = self.to_scene(anchor, size);
        self.scale = (self.scale * factor)
            .clamp(Camera::fitting(scene, size).scale.min(0.25), LARGEST_SCALE);
        self.shift(self.to_scene(anchor, size), before);
    }

    /// Moves only if the frame cannot be read where it is.
    pub fn visit(&mut self, frame: [f64; 4], scene: &Scene, size: [f64; 2]) {
        let [from, to] =
            [[0.0, MARGIN], [size[0], size[1] - MARGIN]].map(|corner| self.to_scene(corner, size));
        if (0..2).all(|axis| frame[axis] > from[axis] && frame[axis] + frame[axis + 2] < to[axis])
            && self.scale >= READABLE_SCALE / 2.0
        {
            return;
        }
        self.scale = self.scale.max(READABLE_SCALE);
        // No more of the emptiness around the scene than need be.
        self.centre = [0, 1].map(|axis| {
            let half = ((size[axis] - 2.0 * MARGIN) / self.scale).min(scene.size[axis]) / 2.0;
            middle(frame)[axis].min(scene.size[axis] - half).max(half)
        });
    }
}
