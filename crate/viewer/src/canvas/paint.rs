//! Draws one frame of the graph. Only what is in view is drawn, and text only where it can be read.

use super::camera::Camera;
use crate::picture::{Colouring, Tint};
use quantscope_report::paint::Theme;
use quantscope_report::scene::{BASELINES, FONT, FONT_SIZE, Item, PADDING, Placed, Scene};
use wasm_bindgen::JsValue;
use web_sys::CanvasRenderingContext2d as Context;

const SMALLEST_READABLE_SCALE: f64 = 0.42;
/// Below this, or with more boxes in view, there are only patches of colour.
const SMALLEST_DRAWN_SCALE: f64 = 0.08;
const MAX_DRAWN: usize = 1000;
const FADED: f64 = 0.2;

#[derive(Default)]
pub struct Picture {
    pub scene: Scene,
    pub colouring: Colouring,
    pub camera: Camera,
    /// The box that the keys have moved to, if that is a group.
    pub cursor: Option<Item>,
}

/// Fills a grid of cells, each with the colour of the worst box that touches it. So a frame costs no more for a
/// larger graph, and no bad layer is too small to see. `origin` is the point of the scene at the grid's corner.
pub fn draw_patches<'a>(
    context: &Context,
    boxes: impl Iterator<Item = (&'a Placed, &'a Tint)>,
    (size, cell): ([f64; 2], [f64; 2]),
    (origin, scale): ([f64; 2], [f64; 2]),
) {
    let [columns, rows] = [0, 1].map(|axis| (size[axis] / cell[axis]).ceil() as usize);
    let mut cells: Vec<Option<&Tint>> = vec![None; columns * rows];
    let (across, down) = (scale[0] / cell[0], scale[1] / cell[1]);
    // Plain loops, since this is built for size and may see every box in every frame.
    for (placed, tint) in boxes {
        let [x, y, width, height] = placed.frame;
        let (left, top) = ((x - origin[0]) * across, (y - origin[1]) * down);
        let (right, bottom) = (left + width * across, top + height * down);
        if placed.is_open || right < 0.0 || bottom < 0.0 {
            continue;
        }
        let (left, top) = (left as usize, top as usize);
        for column in left..((right + 0.5) as usize).max(left + 1).min(columns) {
            for row in top..((bottom + 0.5) as usize).max(top + 1).min(rows) {
                let cell = &mut cells[column * rows + row];
                if cell.is_none_or(|other| {
                    if tint.is_faded == other.is_faded {
                        tint.rank < other.rank
                    } else {
                        other.is_faded
                    }
                }) {
                    *cell = Some(tint);
                }
            }
        }
    }
    let look = |cell: &Option<&'a Tint>| cell.map(|tint| (&tint.fill, tint.is_faded));
    let (mut at, mut current) = (0, None);
    for run in cells
        .chunks(rows.max(1))
        .flat_map(|column| column.chunk_by(|a, b| look(a) == look(b)))
    {
        if let own @ Some((fill, is_faded)) = look(&run[0]) {
            if std::mem::replace(&mut current, own) != own {
                context.set_fill_style_str(fill);
                context.set_global_alpha(if is_faded { FADED } else { 1.0 });
            }
            context.fill_rect(
                (at / rows) as f64 * cell[0],
                (at % rows) as f64 * cell[1],
                cell[0],
                run.len() as f64 * cell[1],
            );
        }
        at += run.len();
    }
    context.set_global_alpha(1.0);
}

impl Picture {
    pub fn theme(&self) -> &'static Theme {
        Theme::of(self.colouring.is_dark)
    }

    pub fn tinted(&self) -> impl Iterator<Item = (&Placed, &Tint)> {
        self.scene.boxes.iter().zip(&self.colouring.tints)
    }

    pub fn find(&self, item: Item) -> Option<&Placed> {
        self.scene.boxes.iter().find(|placed| placed.item == item)
    }

    pub fn selected(&self) -> Option<&Placed> {
        self.scene.boxes.get(self.colouring.selected?)
    }

    pub fn draw(&self, context: &Context, size: [f64; 2], pixel_ratio: f64) -> Result<(), JsValue> {
        let (camera, theme) = (self.camera, self.theme());
        let [[left, top], [right, bottom]] =
            [[0.0; 2], size].map(|corner| camera.to_scene(corner, size));
        let is_in_view = |[x, y, width, height]: [f64; 4]| {
            x < right && x + width > left && y < bottom && y + height > top
        };
        let visible = Vec::from_iter(
            self.tinted()
                .filter(|(placed, _)| is_in_view(placed.frame))
                .take(MAX_DRAWN + 1),
        );
        let in_pixels = || context.set_transform(pixel_ratio, 0.0, 0.0, pixel_ratio, 0.0, 0.0);
        in_pixels()?;
        context.clear_rect(0.0, 0.0, size[0], size[1]);
        if camera.scale < SMALLEST_DRAWN_SCALE || visible.len() > MAX_DRAWN {
            draw_patches(
                context,
                self.tinted(),
                (size, [14.0, 2.0]),
                ([left, top], [camera.scale; 2]),
            );
        } else {
            let scale = camera.scale * pixel_ratio;
            context.set_transform(scale, 0.0, 0.0, scale, -left * scale, -top * scale)?;
            context.set_fill_style_str(theme.edge);
            context.set_global_alpha(0.04);
            for [x, y, width, height] in visible
                .iter()
                .filter(|shown| shown.0.is_open)
                .map(|shown| shown.0.frame)
            {
                context.fill_rect(x, y, width, height);
            }
            context.set_global_alpha(1.0);
            self.draw_edges(context, [top, bottom]);
            self.draw_boxes(context, &visible)?;
            in_pixels()?;
        }
        for (placed, width) in [
            (self.selected(), 2.5),
            (self.cursor.and_then(|item| self.find(item)), 1.5),
        ] {
            let Some([x, y, across, down]) = placed.map(Placed::face) else {
                continue;
            };
            let [x, y] = camera.to_canvas([x, y], size);
            context.set_stroke_style_str(theme.accent);
            context.set_line_width(width);
            context.stroke_rect(
                x - 3.0,
                y - 3.0,
                across * camera.scale + 6.0,
                down * camera.scale + 6.0,
            );
        }
        Ok(())
    }

    fn draw_edges(&self, context: &Context, [top, bottom]: [f64; 2]) {
        let (selected, hairline) = (
            self.selected().map(|placed| placed.item),
            (1.0 / self.camera.scale).max(1.0),
        );
        for (is_emphasized, colour, width) in [
            (false, self.theme().edge, hairline),
            (true, self.theme().accent, 2.0 * hairline),
        ] {
            context.begin_path();
            for edge in self
                .scene
                .edges
                .iter()
                .filter(|edge| is_emphasized == edge.ends.map(Some).contains(&selected))
            {
                if let [first, .., last] = edge.points[..]
                    && first[1] < bottom
                    && last[1] > top
                {
                    context.move_to(first[0], first[1]);
                    edge.points[1..]
                        .iter()
                        .for_each(|&[x, y]| context.line_to(x, y));
                }
            }
            context.set_stroke_style_str(colour);
            context.set_line_width(width);
            context.stroke();
        }
    }

    /// Each font is set once, since that is slow.
    fn draw_boxes(&self, context: &Context, boxes: &[(&Placed, &Tint)]) -> Result<(), JsValue> {
        let each = |draw: &dyn Fn(&Placed, &Tint) -> Result<(), JsValue>| {
            boxes.iter().try_for_each(|(placed, tint)| {
                context.set_global_alpha(if tint.is_faded { FADED } else { 1.0 });
                draw(placed, tint)
            })?;
            context.set_global_alpha(1.0);
            Ok::<_, JsValue>(())
        };
        context.set_stroke_style_str(self.theme().edge);
        context.set_line_width(1.0);
        each(&|placed, tint| {
            let [x, y, width, height] = placed.face();
            context.set_fill_style_str(&tint.fill);
            // A closed group looks like a pile.
            let is_pile = matches!(placed.item, Item::Group(_)) && !placed.is_open;
            for shift in [4.0, 0.0].into_iter().skip(usize::from(!is_pile)) {
                context.fill_rect(x + shift, y + shift, width, height);
                context.stroke_rect(x + shift, y + shift, width, placed.frame[3]);
            }
            Ok(())
        })?;
        if self.camera.scale < SMALLEST_READABLE_SCALE {
            return Ok(());
        }
        context.set_font(&format!("bold {FONT_SIZE}px {FONT}"));
        each(&|placed, tint| {
            context.set_fill_style_str(&tint.ink);
            context.fill_text(
                &placed.heading(),
                placed.frame[0] + PADDING,
                placed.frame[1] + BASELINES[0],
            )
        })?;
        context.set_font(&format!("{FONT_SIZE}px {FONT}"));
        each(&|placed, tint| {
            let [x, y, width, _] = placed.frame;
            context.set_fill_style_str(&tint.ink);
            placed
                .caption(&tint.text)
                .iter()
                .try_for_each(|name| context.fill_text(name, x + PADDING, y + BASELINES[1]))?;
            context.set_text_align("right");
            context.fill_text(&tint.text, x + width - PADDING, y + placed.value_baseline())?;
            context.set_text_align("left");
            context.set_fill_style_str(self.theme().unscored.ink);
            placed
                .stub
                .iter()
                .try_for_each(|stub| context.fill_text(stub, x + width / 2.0 + PADDING, y - 4.0))
        })
    }
}
