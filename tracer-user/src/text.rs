//! Text from outside: what a traced process chose, made safe to show, and the times and sizes that users type.

use std::borrow::Cow;
use std::time::Duration;

/// In bytes. `1M` is 1 MiB.
pub fn size(text: &str) -> Option<u64> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .ok()
}

/// A bare number is seconds.
pub fn time(text: &str) -> Option<Duration> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    seconds().or_else(|| humantime::parse_duration(text).ok())
}

/// A [`time`] above zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    let usable = |duration: &Duration| !duration.is_zero() && duration.as_secs() <= u32::MAX.into();
    (time(text).filter(usable))
        .ok_or_else(|| "give a time above zero, such as 5s, 500ms or 2m".into())
}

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
