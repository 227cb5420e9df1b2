//! Text from outside: what a traced process chose, made safe to show, and the times and sizes that users type.

use std::borrow::Cow;
use std::time::Duration;

use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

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

/// The text in a zero-padded kernel buffer.
pub fn kernel_text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// The inverse of [`kernel_text`], cut to fit.
pub fn kernel_buffer<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut buffer = [0; N];
    let length = text.len().min(N - 1);
    buffer[..length].copy_from_slice(&text[..length]);
    buffer
}

/// Cuts text to at most `width` terminal cells, the last of which is then an ellipsis.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    format!("{}…", text.unicode_truncate(width.saturating_sub(1)).0).into()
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
