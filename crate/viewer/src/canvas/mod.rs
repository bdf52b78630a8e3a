//! The graph's canvas, on the main thread. It knows only the boxes that are laid out.

mod camera;
mod input;
mod minimap;
mod paint;

use crate::picture::{Action, Colouring};
use camera::{Camera, middle};
use gloo::events::EventListener;
use gloo::render::{AnimationFrame, request_animation_frame};
use input::Drag;
use js_sys::Function;
use minimap::Minimap;
use paint::Picture;
use quantscope_report::scene::{Item, Placed, Scene};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use web_sys::{CanvasRenderingContext2d, HtmlCanvasElement};

#[wasm_bindgen]
pub struct GraphCanvas {
    surface: Rc<Surface>,
    /// As it came, to tell a new one by.
    scene: Vec<u8>,
    _listeners: Vec<EventListener>,
}

struct Surface {
    canvas: HtmlCanvasElement,
    context: CanvasRenderingContext2d,
    picture: RefCell<Picture>,
    minimap: RefCell<Minimap>,
    next_frame: Cell<Option<AnimationFrame>>,
    drag: Cell<Option<Drag>>,
    /// The group that stays in its place when the next layout comes.
    toggled: Cell<Option<Item>>,
    /// Once the user has moved it, the camera no longer follows the selection through a resize.
    is_steered: Cell<bool>,
    /// Until the canvas has the focus, the wheel then scrolls the page around it.
    is_embedded: bool,
    on_action: Function,
    announce: Function,
}

impl Surface {
    fn size(&self) -> [f64; 2] {
        [self.canvas.client_width(), self.canvas.client_height()]
            .map(|extent| f64::from(extent.max(1)))
    }

    fn act(&self, action: &Action) {
        _ = serde_wasm_bindgen::to_value(action)
            .map(|action| self.on_action.call1(&JsValue::NULL, &action));
    }

    /// Changes the picture, and draws it at the next frame.
    fn change(self: &Rc<Self>, change: impl FnOnce(&mut Picture)) {
        let picture = &mut *self.picture.borrow_mut();
        change(picture);
        picture.camera.centre = [0, 1].map(|axis| {
            picture.camera.centre[axis]
                .min(picture.scene.size[axis])
                .max(0.0)
        });
        let surface = Rc::downgrade(self);
        // Drawing fails only for a lost canvas, which is drawn again at the next change.
        self.next_frame.set(Some(request_animation_frame(move |_| {
            _ = surface.upgrade().map(|surface| surface.draw())
        })));
    }

    fn draw(&self) -> Result<(), JsValue> {
        let (size, ratio) = (
            self.size(),
            web_sys::window().map_or(1.0, |window| window.device_pixel_ratio()),
        );
        let [width, height] = size.map(|extent| (extent * ratio).round() as u32);
        if (self.canvas.width(), self.canvas.height()) != (width, height) {
            self.canvas.set_width(width);
            self.canvas.set_height(height);
        }
        let picture = self.picture.borrow();
        picture.draw(&self.context, size, ratio)?;
        self.minimap
            .borrow_mut()
            .draw(&self.context, &picture, size)
    }

    fn zoom(self: &Rc<Self>, factor: f64, anchor: Option<[f64; 2]>) {
        self.is_steered.set(true);

        let size = self.size();
        self.change(|Picture { camera, scene, .. }| {
            camera.zoom(
                factor,
                anchor.unwrap_or(size.map(|extent| extent / 2.0)),
                scene,
                size,
            )
        });
    }

    /// Until the user has gone anywhere, the view starts from the top.
    fn visit(&self, picture: &mut Picture, frame: [f64; 4]) {
        if picture.colouring.visit.1 == 0 && !self.is_steered.get() {
            picture.camera = Camera::first(&picture.scene, self.size());
        }
        picture.camera.visit(frame, &picture.scene, self.size());
    }

    /// The group that was toggled, or else the box nearest the middle, stays where it is on the canvas.
    fn replace_scene(&self, picture: &mut Picture, scene: Scene) {
        let (old, centre) = (
            std::mem::replace(&mut picture.scene, scene),
            picture.camera.centre,
        );
        let top = |placed: &Placed| [middle(placed.frame)[0], placed.frame[1]];
        let distance =
            |placed: &&Placed| (top(placed)[0] - centre[0]).hypot(top(placed)[1] - centre[1]);
        let toggled = self
            .toggled
            .take()
            .and_then(|item| old.boxes.iter().find(|placed| placed.item == item));
        let anchor = toggled.or_else(|| {
            old.boxes
                .iter()
                .min_by(|a, b| distance(a).total_cmp(&distance(b)))
        });
        match anchor.and_then(|before| Some([top(before), top(picture.find(before.item)?)])) {
            Some([from, to]) => picture.camera.shift(from, to),
            None => picture.camera = Camera::first(&picture.scene, self.size()),
        }
    }
}

#[wasm_bindgen]
impl GraphCanvas {
    #[wasm_bindgen(constructor)]
    pub fn new(
        canvas: HtmlCanvasElement,
        is_embedded: bool,
        #[wasm_bindgen(unchecked_param_type = "(action: Action) => void")] on_action: Function,
        #[wasm_bindgen(unchecked_param_type = "(text: string) => void")] announce: Function,
    ) -> Result<GraphCanvas, JsValue> {
        let surface = Rc::new(Surface {
            context: minimap::context_of(&canvas)?,
            minimap: RefCell::new(Minimap::beside(&canvas)?),
            canvas,
            picture: RefCell::default(),
            next_frame: Cell::default(),
            drag: Cell::default(),
            toggled: Cell::default(),
            is_steered: Cell::default(),
            is_embedded,
            on_action,
            announce,
        });
        Ok(GraphCanvas {
            _listeners: surface.listeners(),
            surface,
            scene: Vec::new(),
        })
    }

    /// Takes the two parts of a `Screen`.
    pub fn show(&mut self, scene: Vec<u8>, colouring: &[u8]) -> Result<(), JsError> {
        let (surface, colouring) = (&self.surface, postcard::from_bytes::<Colouring>(colouring)?);
        let new_scene = (scene != self.scene)
            .then(|| postcard::from_bytes::<Scene>(&scene))
            .transpose()?;
        surface.minimap.borrow_mut().is_stale = true;
        surface.change(|picture| {
            new_scene
                .into_iter()
                .for_each(|scene| surface.replace_scene(picture, scene));
            let is_visit = std::mem::replace(&mut picture.colouring, colouring).visit
                != picture.colouring.visit;
            if let Some(frame) = picture.selected().filter(|_| is_visit).map(Placed::face) {
                surface.visit(picture, frame);
                surface.is_steered.set(false);
                picture
                    .cursor
                    .take_if(|_| !surface.canvas.matches(":focus").unwrap_or(false));
            }
        });
        self.scene = scene;
        Ok(())
    }

    pub fn resized(&self) {
        self.surface.change(|picture| {
            let frame = picture
                .selected()
                .filter(|_| !self.surface.is_steered.get())
                .map(Placed::face);
            frame
                .into_iter()
                .for_each(|frame| self.surface.visit(picture, frame));
        });
    }

    pub fn zoom(&self, factor: f64) {
        self.surface.zoom(factor, None);
    }

    pub fn fit(&self) {
        self.surface.is_steered.set(true);
        self.surface.change(|picture| {
            picture.camera = Camera::fitting(&picture.scene, self.surface.size())
        });
    }
}
