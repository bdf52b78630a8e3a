//! Names from a file, made safe to print.

/// Replaces control characters, with which a name in a file could drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    )
}
