//! Runs the float graph with any set of a spec's quantizers switched on, exactly or to first order.

mod estimate;
mod lockstep;
mod observed;
mod perturbation;
#[cfg(test)]
mod tests;
mod trial;

pub use estimate::{Estimate, HutchinsonProbes, estimate};
pub use lockstep::Lockstep;
pub use observed::{ObservedStats, TokenGroup};
pub use perturbation::{Effect, Perturbation, perturbations};
pub use trial::{Trial, Variant, run_trials};
