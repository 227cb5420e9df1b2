//! The palette and the small widgets. Colours are the terminal's own, so they suit its theme.

use std::collections::VecDeque;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding};
use unicode_truncate::Alignment;

use crate::top::table::fit;

pub const PLAIN: Style = Style::new();
pub const QUIET: Style = Style::new().dim();
pub const STRONG: Style = Style::new().bold();
pub const GPU: Style = Style::new().cyan();
pub const CPU: Style = Style::new().green();
pub const MEMORY: Style = Style::new().magenta();
pub const NOTICE: Style = Style::new().yellow();
pub const ALARM: Style = Style::new().red().bold();

pub fn left(text: &str, width: usize, style: Style) -> Span<'static> {
    Span::styled(fit(text, width, Alignment::Left), style)
}

pub fn right(text: &str, width: usize, style: Style) -> Span<'static> {
    Span::styled(fit(text, width, Alignment::Right), style)
}

/// A title would take on the border's dimness.
pub fn title<'a>(spans: impl IntoIterator<Item = Span<'a>>) -> Line<'a> {
    let padded = [" ".into()].into_iter().chain(spans).chain([" ".into()]);
    Line::from_iter(padded).style(PLAIN.not_dim())
}

pub fn panel<'a>(heading: impl IntoIterator<Item = Span<'a>>) -> Block<'a> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(QUIET)
        .padding(Padding::horizontal(1))
        .title(title(heading))
}

/// A thick line on a thin one, which needs no colour to be read.
pub fn bar(percent: f64, width: usize, style: Style) -> [Span<'static>; 2] {
    let filled = cells(percent, width);
    [
        Span::styled("━".repeat(filled), style),
        Span::styled("─".repeat(width - filled), QUIET),
    ]
}

/// Any load at all shows.
fn cells(percent: f64, of: usize) -> usize {
    let rounded = (percent / 100.0 * of as f64).round() as usize;
    rounded.max(usize::from(percent >= 0.5)).min(of)
}

/// Percentages as an area in Braille dots, the newest at the right. Where none is known, a dim rule.
pub fn graph(history: &VecDeque<Option<f64>>, area: Rect, buffer: &mut Buffer) {
    /// The dots of a cell's two columns, filled from the bottom.
    const DOTS: [[u32; 5]; 2] = [[0, 0x40, 0x44, 0x46, 0x47], [0, 0x80, 0xa0, 0xb0, 0xb8]];
    let height = |age: usize| {
        let percent = history.len().checked_sub(age + 1).and_then(|i| history[i]);
        percent.map_or(0, |p| cells(p, 4 * usize::from(area.height)).max(1))
    };
    for (column, x) in (area.left()..area.right()).rev().enumerate() {
        let heights = [height(2 * column + 1), height(2 * column)];
        for (row, y) in (area.top()..area.bottom()).rev().enumerate() {
            let dots = |side: usize| DOTS[side][heights[side].saturating_sub(4 * row).min(4)];
            let (dots, style) = match dots(0) | dots(1) {
                0 if row == 0 => (DOTS[0][1], QUIET),
                0 => continue,
                dots => (dots, GPU),
            };
            let symbol = char::from_u32(0x2800 + dots).unwrap_or(' ');
            buffer[(x, y)].set_char(symbol).set_style(style);
        }
    }
}
