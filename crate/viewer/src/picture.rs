//! What passes between the report store and the canvas.

use serde::{Deserialize, Serialize};
use tsify::Tsify;

#[derive(Clone, Debug, Serialize, Deserialize, Tsify)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Select(String),
    SelectNode(usize),
    /// Selects by the table: this row, or one so far from the selected.
    Row(usize),
    RowBy(isize),
    /// Moves so far down the layers, from the worst.
    WorstBy(isize),
    NextMatch,
    /// Opens a group, or closes it.
    Toggle(usize),
    OpenAll(bool),
}

/// All about a scene that changes without a new layout.
#[derive(Default, Serialize, Deserialize)]
pub struct Colouring {
    pub is_dark: bool,
    /// For each box.
    pub tints: Vec<Tint>,
    pub selected: Option<usize>,
    /// The selected box is brought into view whenever this changes.
    pub visit: (Option<usize>, u32),
}

#[derive(Serialize, Deserialize)]
pub struct Tint {
    pub fill: String,
    pub ink: String,
    pub text: String,
    /// Where boxes overlap, the lowest shows.
    pub rank: f64,
    pub is_faded: bool,
}
