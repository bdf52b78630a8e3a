//! A close look at one sample, or at one layer on it. These hold values, so they are never part of a report.

use super::{Metrics, Real};
use serde::{Deserialize, Serialize};

choices! {
    pub enum Side {
        #[default]
        Float = "float",
        Quantized = "quantized",
        Label = "label",
    }
}

plain_data! {
    pub struct Inspection {
        /// Where the sample comes from.
        pub sample: String,
        pub shape: Vec<usize>,
        pub metrics: Metrics,
        /// Of the layer's last quantizer, if the two sides are in its units.
        pub range: Option<[f64; 2]>,
        /// The share of the reference's values that lie outside that range.
        pub clipped: Option<f64>,
        /// So many values are masked. The plots leave them out.
        pub masked: usize,
        /// How many different values the other side has.
        pub levels: usize,
        pub histogram: Histogram,
        /// Some pairs of reference and other, with those that differ most.
        pub scatter: Vec<[f64; 2]>,
        /// The axis that counts as channels.
        pub axis: usize,
        pub channels: Vec<Channel>,
        pub heat: HeatMap,
    }

    /// A sample as a person would know it. At most one of the two is given.
    pub struct Preview {
        pub image: Option<Thumbnail>,
        pub text: Option<String>,
    }

    /// What both models make of one item. A task fills in only its own lists.
    pub struct Closeup {
        pub tokens: Vec<TokenChange>,
        /// The models can go on from the text's start.
        pub continues: bool,
        /// Each with its title.
        pub pictures: Vec<(String, Thumbnail)>,
        /// On the first picture.
        pub boxes: Vec<DrawnBox>,
        /// Each with its title.
        pub transcripts: Vec<(String, String)>,
    }

    pub struct TokenChange {
        pub text: String,
        /// Of the predictions for this token, and each model's likeliest.
        pub kl: Option<Real>,
        pub float: Option<String>,
        pub quantized: Option<String>,
    }

    pub struct DrawnBox {
        pub side: Side,
        pub name: String,
        pub confidence: Option<f32>,
        /// Left, top, right and bottom, as shares of the picture.
        pub corners: [f64; 4],
        /// The other model has it too.
        pub is_matched: bool,
    }

    pub struct Continuation {
        pub prompt: String,
        pub text: String,
        pub ids: Vec<u32>,
        pub has_ended: bool,
    }

    pub struct Thumbnail {
        pub height: usize,
        pub width: usize,
        /// Red, green and blue, row by row.
        pub pixels: Vec<u8>,
    }

    /// Of the finite values, in equal bins.
    pub struct Histogram {
        pub ends: [f64; 2],
        pub reference: Vec<usize>,
        pub other: Vec<usize>,
    }

    /// Where there are many, the worst of a few neighbours stands for them.
    pub struct Channel {
        pub index: usize,
        pub sqnr_db: Real,
        pub rms_error: Real,
    }

    pub struct HeatMap {
        /// The axes that run down and across. The error is pooled over the others.
        pub axes: [Option<usize>; 2],
        pub cells: [usize; 2],
        /// Row by row. Not finite where a value is not.
        pub rms_error: Vec<f64>,
    }
}
