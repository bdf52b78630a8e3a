//! A close look at one sample, or at one layer on it. These hold values, so they are never part of a report.

use super::{Metrics, Real};
use serde::{Deserialize, Serialize};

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
