//! Draws one frame of the graph. Only what is in view is drawn, and text only where it can be read.

use quantscope_core::report::scene::{
    BASELINES, EDGE_COLOUR, FONT, FONT_SIZE, NODE_HEIGHT, NODE_WIDTH, PADDING, Placed, Scene,
};
use quantscope_core::report::view::{Reading, UNSCORED};
use std::rc::Rc;
use wasm_bindgen::JsValue;
use web_sys::CanvasRenderingContext2d;

const ACCENT: &str = "#1857d6";
const SMALLEST_READABLE_SCALE: f64 = 0.42;
/// However far out the view is, a node stays this many pixels wide and high.
const SMALLEST_NODE: [f64; 2] = [14.0, 1.5];

#[derive(Clone, Copy)]
pub struct Camera {
    /// The point of the scene in the middle of the canvas.
    pub centre: [f64; 2],
    pub scale: f64,
}

pub struct Picture {
    pub scene: Rc<Scene>,
    pub readings: Vec<Option<Reading>>,
    pub selected: Option<usize>,
    pub faded: Vec<bool>,
    pub camera: Camera,
}

impl Camera {
    /// The point of the scene under a point of a canvas of this size.
    pub fn to_scene(self, point: [f64; 2], size: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| self.centre[axis] + (point[axis] - size[axis] / 2.0) / self.scale)
    }
}

impl Picture {
    /// Left, top, width and height, as drawn.
    pub fn frame(&self, node: &Placed) -> [f64; 4] {
        let (width, height) = (
            NODE_WIDTH.max(SMALLEST_NODE[0] / self.camera.scale),
            NODE_HEIGHT.max(SMALLEST_NODE[1] / self.camera.scale),
        );
        [node.x + (NODE_WIDTH - width) / 2.0, node.y + (NODE_HEIGHT - height) / 2.0, width, height]
    }

    pub fn draw(
        &self,
        context: &CanvasRenderingContext2d,
        size: [f64; 2],
        pixel_ratio: f64,
    ) -> Result<(), JsValue> {
        let ([left, top], [right, bottom]) =
            (self.camera.to_scene([0.0; 2], size), self.camera.to_scene(size, size));
        let scale = self.camera.scale * pixel_ratio;
        context.set_transform(scale, 0.0, 0.0, scale, -left * scale, -top * scale)?;
        context.clear_rect(left, top, right - left, bottom - top);
        let hairline = (1.0 / self.camera.scale).max(1.0);

        for emphasized in [false, true] {
            context.begin_path();
            for edge in self
                .scene
                .edges
                .iter()
                .filter(|edge| emphasized == [Some(edge.from), Some(edge.to)].contains(&self.selected))
            {
                if let [first, .., last] = edge.points[..]
                    && first[1] < bottom
                    && last[1] > top
                {
                    context.move_to(first[0], first[1]);
                    edge.points[1..].iter().for_each(|&[x, y]| context.line_to(x, y));
                }
            }
            context.set_stroke_style_str(if emphasized { ACCENT } else { EDGE_COLOUR });
            context.set_line_width(if emphasized { 2.0 * hairline } else { hairline });
            context.stroke();
        }

        for (index, node) in self.scene.nodes.iter().enumerate() {
            let [x, y, width, height] = self.frame(node);
            if x < right && x + width > left && y < bottom && y + height > top {
                context.set_global_alpha(if self.faded.get(index) == Some(&true) { 0.2 } else { 1.0 });
                self.draw_node(context, node, self.readings.get(index).and_then(Option::as_ref))?;
            }
        }
        context.set_global_alpha(1.0);
        if let Some(node) = self.selected.and_then(|index| self.scene.nodes.get(index)) {
            let ([x, y, width, height], gap) = (self.frame(node), 3.0 * hairline);
            context.set_stroke_style_str(ACCENT);
            context.set_line_width(2.5 * hairline);
            context.stroke_rect(x - gap, y - gap, width + 2.0 * gap, height + 2.0 * gap);
        }
        Ok(())
    }

    fn draw_node(
        &self,
        context: &CanvasRenderingContext2d,
        node: &Placed,
        reading: Option<&Reading>,
    ) -> Result<(), JsValue> {
        let (paint, value) = reading.map_or((UNSCORED, ""), |reading| (reading.paint, &reading.text));
        let [x, y, width, height] = self.frame(node);
        context.set_fill_style_str(paint.fill);
        context.fill_rect(x, y, width, height);
        context.set_stroke_style_str(EDGE_COLOUR);
        context.set_line_width(1.0);
        context.stroke_rect(x, y, width, height);
        if self.camera.scale < SMALLEST_READABLE_SCALE {
            return Ok(());
        }
        context.set_fill_style_str(paint.ink);
        context.set_font(&format!("bold {FONT_SIZE}px {FONT}"));
        context.fill_text(&node.heading(value), x + PADDING, y + BASELINES[0])?;
        context.set_font(&format!("{FONT_SIZE}px {FONT}"));
        context.fill_text(&node.name, x + PADDING, y + BASELINES[1])?;
        context.set_text_align("right");
        context.fill_text(value, x + width - PADDING, y + BASELINES[0])?;
        context.set_text_align("left");
        context.set_fill_style_str(UNSCORED.ink);
        node.stub.iter().try_for_each(|stub| context.fill_text(stub, x + width / 2.0 + PADDING, y - 4.0))
    }
}
