//! The pointer, the wheel and the keys.

use super::camera::middle;
use super::paint::Picture;
use super::{Surface, minimap};
use crate::picture::Action;
use gloo::events::{EventListener, EventListenerOptions};
use quantscope_report::scene::{Item, Placed};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use web_sys::{KeyboardEvent, PointerEvent, WheelEvent};

/// A press that moves less than this many pixels is a click.
const CLICK_SLACK: f64 = 4.0;
const PAN_STEP: f64 = 80.0;

#[derive(Clone, Copy)]
pub enum Drag {
    /// Where the pointer was last, and how far it has moved.
    Scene([f64; 2], f64),
    Minimap,
}

fn position(event: &web_sys::MouseEvent) -> [f64; 2] {
    [event.offset_x().into(), event.offset_y().into()]
}

/// The nearest box that way. One straight ahead counts as nearer than one aside.
fn neighbour<'a>(picture: &'a Picture, from: &Placed, way: [f64; 2]) -> Option<&'a Placed> {
    let start = middle(from.face());
    let distance = |placed: &'a Placed| {
        let [x, y] = [0, 1].map(|axis| middle(placed.face())[axis] - start[axis]);
        let (ahead, aside) = (x * way[0] + y * way[1], (x * way[1] + y * way[0]).abs());
        (ahead > 1.0).then_some((
            ahead + aside * if way[0] == 0.0 { 0.25 } else { 4.0 },
            placed,
        ))
    };
    picture
        .scene
        .boxes
        .iter()
        .filter_map(distance)
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map(|nearest| nearest.1)
}

impl Surface {
    fn under(&self, point: [f64; 2]) -> Option<Placed> {
        let picture = self.picture.borrow();
        let at = picture.camera.to_scene(point, self.size());
        // Far out, a box is smaller than the patch that shows it.
        let slack = 2.0 / picture.camera.scale;
        let holds = |face: [f64; 4]| {
            (0..2).all(|axis| {
                (face[axis] - slack..face[axis] + face[axis + 2] + slack).contains(&at[axis])
            })
        };
        let found = picture
            .scene
            .boxes
            .iter()
            .rfind(|placed| holds(placed.face()));
        found
            .filter(|_| !minimap::is_under(&picture, self.size(), point))
            .cloned()
    }

    fn toggle(self: &Rc<Self>, group: usize) {
        self.toggled.set(Some(Item::Group(group)));
        self.act(&Action::Toggle(group));
    }

    fn choose(self: &Rc<Self>, placed: &Placed) {
        match placed.item {
            Item::Group(group) => self.toggle(group),
            Item::Node(node) => self.act(&Action::SelectNode(node)),
        }
    }

    fn pan(self: &Rc<Self>, pixels: [f64; 2]) {
        self.is_steered.set(true);
        self.change(|Picture { camera, .. }| {
            camera.shift([0.0; 2], pixels.map(|way| way / camera.scale))
        });
    }

    fn press(self: &Rc<Self>, event: &PointerEvent) {
        if event.button() == 0 {
            self.is_steered.set(true);
            _ = self.canvas.set_pointer_capture(event.pointer_id());
            let is_on_minimap =
                minimap::is_under(&self.picture.borrow(), self.size(), position(event));
            self.drag.set(Some(if is_on_minimap {
                Drag::Minimap
            } else {
                Drag::Scene(position(event), 0.0)
            }));
            self.change(|picture| picture.cursor = None);
            self.move_pointer(event);
        }
    }

    fn move_pointer(self: &Rc<Self>, event: &PointerEvent) {
        let now = position(event);
        match self.drag.get() {
            Some(Drag::Scene(last, moved)) => {
                let step = [last[0] - now[0], last[1] - now[1]];
                self.drag
                    .set(Some(Drag::Scene(now, moved + step[0].hypot(step[1]))));
                self.pan(step);
            }
            Some(Drag::Minimap) => self.change(|picture| {
                picture.camera.centre =
                    minimap::to_scene(picture, self.size(), now).unwrap_or(picture.camera.centre)
            }),
            None => self
                .canvas
                .set_title(&self.under(now).map_or(String::new(), |placed| placed.name)),
        }
    }

    fn release(self: &Rc<Self>, event: &PointerEvent) {
        if matches!(self.drag.take(), Some(Drag::Scene(_, ..CLICK_SLACK)))
            && event.type_() == "pointerup"
        {
            self.under(position(event))
                .iter()
                .for_each(|placed| self.choose(placed));
        }
    }

    /// Graphs are tall, so the wheel scrolls. A pinch arrives as a wheel with Ctrl held.
    fn wheel(self: &Rc<Self>, event: &WheelEvent) {
        if self.is_embedded && !self.canvas.matches(":focus").unwrap_or(true) {
            return;
        }
        event.prevent_default();
        let unit = if event.delta_mode() == WheelEvent::DOM_DELTA_PIXEL {
            1.0
        } else {
            20.0
        };
        if event.ctrl_key() || event.meta_key() {
            return self.zoom(
                (-(event.delta_y() * unit).clamp(-30.0, 30.0) / 100.0).exp(),
                Some(position(event)),
            );
        }
        self.pan([event.delta_x() * unit, event.delta_y() * unit]);
    }

    fn current(&self) -> Option<Placed> {
        let picture = self.picture.borrow();
        picture
            .cursor
            .and_then(|item| picture.find(item))
            .or(picture.selected())
            .or(picture.scene.boxes.first())
            .cloned()
    }

    fn step(self: &Rc<Self>, way: [f64; 2]) {
        let next = self
            .current()
            .and_then(|from| neighbour(&self.picture.borrow(), &from, way).cloned());
        let Some(next) = next else { return };
        self.change(
            |Picture {
                 camera,
                 scene,
                 cursor,
                 ..
             }| {
                *cursor = Some(next.item);
                camera.visit(next.face(), scene, self.size());
            },
        );
        match next.item {
            Item::Node(_) => self.choose(&next),
            Item::Group(_) => {
                let state = if next.is_open { "open" } else { "closed" };
                _ = self.announce.call1(
                    &JsValue::NULL,
                    &format!("{}, {}, {state}", next.name, next.title).into(),
                );
            }
        }
    }

    fn key(self: &Rc<Self>, event: &KeyboardEvent) {
        let go = |way: [f64; 2]| {
            if event.shift_key() {
                self.pan(way.map(|part| part * PAN_STEP))
            } else {
                self.step(way)
            }
        };
        match &*event.key() {
            _ if event.ctrl_key() || event.meta_key() || event.alt_key() => return,
            "ArrowLeft" => go([-1.0, 0.0]),
            "ArrowRight" => go([1.0, 0.0]),
            "ArrowUp" => go([0.0, -1.0]),
            "ArrowDown" => go([0.0, 1.0]),
            "Enter" | " " => self.current().iter().for_each(|placed| self.choose(placed)),
            "Escape" | "Backspace" => self
                .current()
                .and_then(|placed| placed.home)
                .into_iter()
                .for_each(|group| {
                    self.change(|picture| picture.cursor = Some(Item::Group(group)));
                    self.toggle(group);
                }),
            "+" | "=" => self.zoom(1.25, None),
            "-" => self.zoom(0.8, None),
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

    pub fn listeners(self: &Rc<Self>) -> Vec<EventListener> {
        vec![
            self.listen("pointerdown", Surface::press),
            self.listen("pointermove", Surface::move_pointer),
            self.listen("pointerup", Surface::release),
            self.listen("pointercancel", Surface::release),
            self.listen("wheel", Surface::wheel),
            self.listen("keydown", Surface::key),
        ]
    }
}
