//! The graph's canvas: its camera, and the pointer, wheel and keys that move it.

use crate::paint::{Camera, Picture};
use gloo::events::{EventListener, EventListenerOptions};
use gloo::render::{AnimationFrame, request_animation_frame};
use quantscope_core::report::scene::{NODE_HEIGHT, NODE_WIDTH, Scene};
use quantscope_core::report::view::Reading;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use web_sys::{CanvasRenderingContext2d, HtmlCanvasElement, KeyboardEvent, PointerEvent, WheelEvent};

const LARGEST_SCALE: f64 = 3.0;
const READABLE_SCALE: f64 = 0.75;
const FIRST_SCALE: f64 = 0.9;
/// A press that moves less than this many pixels is a click.
const CLICK_SLACK: f64 = 4.0;

pub struct GraphCanvas {
    surface: Rc<Surface>,
    _listeners: Vec<EventListener>,
}

struct Surface {
    canvas: HtmlCanvasElement,
    context: CanvasRenderingContext2d,
    picture: RefCell<Picture>,
    next_frame: Cell<Option<AnimationFrame>>,
    /// While a pointer is down: where it was last, and how far it has moved.
    drag: Cell<Option<([f64; 2], f64)>>,
    on_select: js_sys::Function,
}

fn position(event: &web_sys::MouseEvent) -> [f64; 2] {
    [event.offset_x().into(), event.offset_y().into()]
}

impl Surface {
    fn size(&self) -> [f64; 2] {
        [self.canvas.client_width(), self.canvas.client_height()].map(|extent| f64::from(extent.max(1)))
    }

    fn fitted(&self, scene: &Scene) -> Camera {
        let [width, height] = self.size();
        Camera {
            centre: [scene.width / 2.0, scene.height / 2.0],
            scale: (width / scene.width).min(height / scene.height).min(1.0),
        }
    }

    /// Changes the picture, and draws it at the next frame.
    fn change(self: &Rc<Self>, change: impl FnOnce(&mut Picture)) {
        let picture = &mut *self.picture.borrow_mut();
        change(picture);
        let [x, y] = picture.camera.centre;
        picture.camera.centre = [x.clamp(0.0, picture.scene.width), y.clamp(0.0, picture.scene.height)];
        let surface = Rc::downgrade(self);
        self.next_frame.set(Some(request_animation_frame(move |_| {
            surface.upgrade().iter().for_each(|surface| surface.draw())
        })));
    }

    fn draw(&self) {
        let (size, ratio) =
            (self.size(), web_sys::window().map_or(1.0, |window| window.device_pixel_ratio()));
        let [width, height] = size.map(|extent| (extent * ratio).round() as u32);
        if (self.canvas.width(), self.canvas.height()) != (width, height) {
            self.canvas.set_width(width);
            self.canvas.set_height(height);
        }
        // These calls fail only for a lost canvas, which is drawn again at the next change.
        _ = self.picture.borrow().draw(&self.context, size, ratio);
    }

    fn pan(self: &Rc<Self>, pixels: [f64; 2]) {
        self.change(|Picture { camera, .. }| {
            camera.centre = [0, 1].map(|axis| camera.centre[axis] + pixels[axis] / camera.scale)
        });
    }

    /// Keeps the point under `anchor` where it is.
    fn zoom(self: &Rc<Self>, factor: f64, anchor: [f64; 2]) {
        self.change(|Picture { camera, scene, .. }| {
            let before = camera.to_scene(anchor, self.size());
            camera.scale = (camera.scale * factor).clamp(self.fitted(scene).scale.min(0.25), LARGEST_SCALE);
            let after = camera.to_scene(anchor, self.size());
            camera.centre = [0, 1].map(|axis| camera.centre[axis] + before[axis] - after[axis]);
        });
    }

    fn zoom_at_centre(self: &Rc<Self>, factor: f64) {
        self.zoom(factor, self.size().map(|extent| extent / 2.0));
    }

    fn press(self: &Rc<Self>, event: &PointerEvent) {
        if event.button() == 0 {
            _ = self.canvas.set_pointer_capture(event.pointer_id());
            self.drag.set(Some((position(event), 0.0)));
        }
    }

    fn move_pointer(self: &Rc<Self>, event: &PointerEvent) {
        let (Some((last, moved)), now) = (self.drag.get(), position(event)) else { return };
        let step = [last[0] - now[0], last[1] - now[1]];
        self.drag.set(Some((now, moved + step[0].hypot(step[1]))));
        self.pan(step);
    }

    fn release(self: &Rc<Self>, event: &PointerEvent) {
        let clicked =
            self.drag.take().is_some_and(|(_, moved)| moved < CLICK_SLACK) && event.type_() == "pointerup";
        let picture = self.picture.borrow();
        let [x, y] = picture.camera.to_scene(position(event), self.size());
        let under = |[left, top, width, height]: [f64; 4]| {
            (left..left + width).contains(&x) && (top..top + height).contains(&y)
        };
        let node = picture.scene.nodes.iter().rposition(|node| clicked && under(picture.frame(node)));
        drop(picture);
        node.iter().for_each(|&node| _ = self.on_select.call1(&JsValue::NULL, &node.into()));
    }

    /// Graphs are tall, so the wheel scrolls. A pinch arrives as a wheel with Ctrl held.
    fn wheel(self: &Rc<Self>, event: &WheelEvent) {
        event.prevent_default();
        let unit = if event.delta_mode() == WheelEvent::DOM_DELTA_PIXEL { 1.0 } else { 20.0 };
        if event.ctrl_key() || event.meta_key() {
            return self.zoom((-(event.delta_y() * unit).clamp(-30.0, 30.0) / 100.0).exp(), position(event));
        }
        self.pan([event.delta_x() * unit, event.delta_y() * unit]);
    }

    fn key(self: &Rc<Self>, event: &KeyboardEvent) {
        const STEP: f64 = 80.0;
        match &*event.key() {
            _ if event.ctrl_key() || event.meta_key() || event.alt_key() => return,
            "ArrowLeft" => self.pan([-STEP, 0.0]),
            "ArrowRight" => self.pan([STEP, 0.0]),
            "ArrowUp" => self.pan([0.0, -STEP]),
            "ArrowDown" => self.pan([0.0, STEP]),
            "+" | "=" => self.zoom_at_centre(1.25),
            "-" => self.zoom_at_centre(0.8),
            _ => return,
        }
        event.prevent_default();
    }

    fn listen<E: JsCast + 'static>(
        self: &Rc<Self>,
        name: &'static str,
        handle: fn(&Rc<Self>, &E),
    ) -> EventListener {
        let (surface, options) = (self.clone(), EventListenerOptions::enable_prevent_default());
        EventListener::new_with_options(&self.canvas, name, options, move |event| {
            handle(&surface, event.unchecked_ref())
        })
    }
}

impl GraphCanvas {
    pub fn new(
        canvas: HtmlCanvasElement,
        scene: Rc<Scene>,
        on_select: js_sys::Function,
    ) -> Result<GraphCanvas, JsError> {
        let context = canvas
            .get_context("2d")
            .ok()
            .flatten()
            .ok_or_else(|| JsError::new("this browser cannot draw on a canvas"))?;
        let camera = Camera { centre: [scene.width / 2.0, 0.0], scale: 1.0 };
        let picture =
            RefCell::new(Picture { scene, readings: Vec::new(), selected: None, faded: Vec::new(), camera });
        let surface = Rc::new(Surface {
            canvas,
            context: context.unchecked_into(),
            picture,
            next_frame: Cell::default(),
            drag: Cell::default(),
            on_select,
        });
        surface.change(|Picture { camera, scene, .. }| {
            let whole = surface.fitted(scene);
            *camera = if whole.scale >= READABLE_SCALE {
                whole
            } else {
                let top = scene.nodes.first().map_or(0.0, |node| node.x + NODE_WIDTH / 2.0);
                Camera { centre: [top, surface.size()[1] / 2.0 / FIRST_SCALE], scale: FIRST_SCALE }
            };
        });
        let listeners = vec![
            surface.listen("pointerdown", Surface::press),
            surface.listen("pointermove", Surface::move_pointer),
            surface.listen("pointerup", Surface::release),
            surface.listen("pointercancel", Surface::release),
            surface.listen("wheel", Surface::wheel),
            surface.listen("keydown", Surface::key),
        ];
        Ok(GraphCanvas { surface, _listeners: listeners })
    }

    pub fn recolour(&self, readings: Vec<Option<Reading>>) {
        self.surface.change(|picture| picture.readings = readings);
    }

    pub fn select(&self, node: Option<usize>) {
        let size = self.surface.size();
        self.surface.change(|Picture { selected, camera, scene, .. }| {
            *selected = node;
            let Some(node) = node.and_then(|index| scene.nodes.get(index)) else { return };
            let ([left, top], [right, bottom]) =
                (camera.to_scene([0.0; 2], size), camera.to_scene(size, size));
            let in_view =
                node.x > left && node.x + NODE_WIDTH < right && node.y > top && node.y + NODE_HEIGHT < bottom;
            if !in_view || camera.scale < READABLE_SCALE / 2.0 {
                *camera = Camera {
                    centre: [node.x + NODE_WIDTH / 2.0, node.y + NODE_HEIGHT / 2.0],
                    scale: camera.scale.max(READABLE_SCALE),
                };
            }
        });
    }

    pub fn highlight(&self, nodes: Option<&[usize]>) {
        self.surface.change(|Picture { faded, scene, .. }| {
            *faded = vec![nodes.is_some(); scene.nodes.len()];
            nodes
                .into_iter()
                .flatten()
                .filter(|&&node| node < scene.nodes.len())
                .for_each(|&node| faded[node] = false);
        });
    }

    pub fn zoom(&self, factor: f64) {
        self.surface.zoom_at_centre(factor);
    }

    pub fn fit(&self) {
        self.surface.change(|picture| picture.camera = self.surface.fitted(&picture.scene));
    }
}
