//! What messages in every crate share.

use std::fmt::{self, Display};

/// A number with a noun whose plural takes an "s": 1 sample, 2 samples.
pub struct Count(pub usize, pub &'static str);

impl Display for Count {
    #[inline(never)]
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{} {}{}",
            self.0,
            self.1,
            if self.0 == 1 { "" } else { "s" }
        )
    }
}
