//! Text that a traced process chose, made safe to show.

use std::borrow::Cow;

/// Spells out control characters and direction overrides, which a terminal would obey.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_command =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_command) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if is_command(c) {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_are_spelt_out_and_other_text_is_kept() {
        assert_eq!(
            super::printable("\x1b[2J游戏\n\u{9b}\u{202e}"),
            r"\u{1b}[2J游戏\n\u{9b}\u{202e}"
        );
    }
}
