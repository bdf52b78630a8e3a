//! The whole graph in a strip at the canvas's side. Graphs are tall, so its two axes have their own scales.

use super::paint::{Picture, draw_patches};
use wasm_bindgen::prelude::*;
use web_sys::{CanvasRenderingContext2d as Context, HtmlCanvasElement};

const WIDTH: f64 = 44.0;
const MARGIN: f64 = 4.0;

pub struct Minimap {
    /// Drawn once for each colouring, and then only copied.
    image: HtmlCanvasElement,
    pub is_stale: bool,
}

pub fn context_of(canvas: &HtmlCanvasElement) -> Result<Context, JsValue> {
    Ok(canvas
        .get_context("2d")?
        .ok_or_else(|| JsError::new("This browser cannot draw on a canvas."))?
        .unchecked_into())
}

/// Its top left corner and its size. There is none while all of the graph is in view.
fn area(picture: &Picture, size: [f64; 2]) -> Option<[[f64; 2]; 2]> {
    let is_needed =
        (0..2).any(|axis| picture.scene.size[axis] * picture.camera.scale > size[axis] + 1.0);
    is_needed.then(|| {
        [
            [size[0] - WIDTH - MARGIN, MARGIN],
            [WIDTH, (size[1] - 2.0 * MARGIN).max(1.0)],
        ]
    })
}

pub fn is_under(picture: &Picture, size: [f64; 2], point: [f64; 2]) -> bool {
    area(picture, size).is_some_and(|[corner, _]| point[0] >= corner[0] - MARGIN)
}

pub fn to_scene(picture: &Picture, size: [f64; 2], point: [f64; 2]) -> Option<[f64; 2]> {
    let [corner, extent] = area(picture, size)?;
    Some([0, 1].map(|axis| (point[axis] - corner[axis]) / extent[axis] * picture.scene.size[axis]))
}

impl Minimap {
    pub fn beside(canvas: &HtmlCanvasElement) -> Result<Minimap, JsValue> {
        Ok(Minimap {
            image: canvas.clone_node()?.unchecked_into(),
            is_stale: true,
        })
    }

    pub fn draw(
        &mut self,
        context: &Context,
        picture: &Picture,
        size: [f64; 2],
    ) -> Result<(), JsValue> {
        let Some([[x, y], extent]) = area(picture, size) else {
            return Ok(());
        };
        let place = |point: [f64; 2]| {
            [0, 1]
                .map(|axis| (point[axis] / picture.scene.size[axis]).clamp(0.0, 1.0) * extent[axis])
        };
        if std::mem::take(&mut self.is_stale) || self.image.height() != extent[1] as u32 {
            self.image.set_width(extent[0] as u32);
            self.image.set_height(extent[1] as u32);
            let scale = [0, 1].map(|axis| extent[axis] / picture.scene.size[axis]);
            draw_patches(
                &context_of(&self.image)?,
                picture.tinted(),
                (extent, [WIDTH / 11.0, 2.0]),
                ([0.0; 2], scale),
            );
        }
        let theme = picture.theme();
        context.set_fill_style_str(theme.background);
        context.fill_rect(x - MARGIN, 0.0, WIDTH + 2.0 * MARGIN, size[1]);
        context.set_fill_style_str(theme.unscored.fill);
        context.fill_rect(x - MARGIN, 0.0, 1.0, size[1]);
        context.draw_image_with_html_canvas_element(&self.image, x, y)?;
        let [from, to] =
            [[0.0; 2], size].map(|corner| place(picture.camera.to_scene(corner, size)));
        context.set_stroke_style_str(theme.accent);
        context.set_line_width(1.5);
        context.stroke_rect(
            x + from[0] - 1.0,
            y + from[1] - 1.0,
            to[0] - from[0] + 2.0,
            to[1] - from[1] + 2.0,
        );
        Ok(())
    }
}
