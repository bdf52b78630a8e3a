//! What the user gave, and was not used.

use crate::error::Error;
use crate::source::{File, last_part};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

plain_data! {
    pub struct Unused {
        /// With no folder but a class's.
        pub file: String,
        pub reason: String,
    }
}

impl Unused {
    pub fn new(path: &str, reason: &str) -> Unused {
        Unused {
            file: last_part(path).into(),
            reason: reason.into(),
        }
    }

    pub fn because(file: &File, error: &Error) -> Unused {
        let reason = error
            .message
            .strip_prefix(&file.path)
            .unwrap_or(&error.message);
        Unused::new(
            &file.path,
            reason
                .trim_start_matches([':', ',', ' '])
                .trim_end_matches('.'),
        )
    }

    /// One for each reason.
    pub fn sentences(all: &[Unused]) -> Vec<String> {
        const NAMES_SHOWN: usize = 5;
        let mut by_reason = IndexMap::<&str, Vec<&str>>::new();
        all.iter().for_each(|unused| {
            by_reason
                .entry(&unused.reason)
                .or_default()
                .push(&unused.file)
        });
        let sentence = |(reason, files): (&str, Vec<&str>)| {
            let (shown, others) = files.split_at(files.len().min(NAMES_SHOWN));
            let others = if others.is_empty() {
                String::new()
            } else {
                format!(" and {} more", others.len())
            };
            format!("Not used: {}{others}: {reason}.", shown.join(", "))
        };
        by_reason.into_iter().map(sentence).collect()
    }
}
