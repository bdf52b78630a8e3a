//! Runs the float graph with any set of a spec's quantizers switched on, exactly or to first order.

mod estimate;
mod observed;
mod perturbation;
#[cfg(test)]
mod tests;
mod trial;

pub use estimate::{Estimate, HutchinsonProbes, estimate};
pub use observed::ObservedStats;
pub use perturbation::{Effect, Perturbation, perturbations};
pub use trial::Trial;
