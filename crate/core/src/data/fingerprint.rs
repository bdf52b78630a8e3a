//! Tells rows with the same content, wherever they come from.

/// A checksum of one row's content. It has 52 bits, so that JavaScript holds it exactly.
pub type Fingerprint = u64;

pub(super) fn fingerprint<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Fingerprint {
    let (mut whole, mut halves) = (flate2::Crc::new(), flate2::Crc::new());
    for part in parts {
        whole.update(part);
        whole.update(&(part.len() as u64).to_le_bytes());
        halves.update(&part[..part.len() / 2]);
    }
    u64::from(halves.sum() >> 12) << 32 | u64::from(whole.sum())
}

#[cfg(test)]
mod tests {
    use super::fingerprint;

    #[test]
    fn the_border_between_inputs_counts() {
        assert_ne!(
            fingerprint([&b"ab"[..], b"c"]),
            fingerprint([&b"a"[..], b"bc"])
        );
    }
}
