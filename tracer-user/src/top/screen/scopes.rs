//! The page of scopes: a switch for each group, and the report's tables for the interval.

use gputrace_record::sources::sdk::Switches;
use gputrace_trace::text::printable;
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::style::{GPU, PLAIN, QUIET, STRONG};

const PAGE: usize = 10;

#[derive(Default)]
pub struct Page {
    pub shown: bool,
    pub switches: Switches,
    selected: usize,
    scroll: usize,
}

impl Page {
    /// Returns whether the key was the page's.
    pub fn key(&mut self, code: KeyCode) -> bool {
        let switches = self.switches.list();
        let selected = switches.get(self.selected);
        match (code, selected) {
            (KeyCode::Char('g'), _) => self.shown = !self.shown,
            _ if !self.shown => return false,
            (KeyCode::Esc, _) => self.shown = false,
            (KeyCode::Left, _) => self.selected = self.selected.saturating_sub(1),
            (KeyCode::Right, _) => self.selected += usize::from(self.selected + 1 < switches.len()),
            (KeyCode::Up | KeyCode::Char('k'), _) => self.scroll = self.scroll.saturating_sub(1),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.scroll += 1,
            (KeyCode::PageUp, _) => self.scroll = self.scroll.saturating_sub(PAGE),
            (KeyCode::PageDown, _) => self.scroll += PAGE,
            (KeyCode::Enter, Some(switch)) => _ = self.switches.set(&switch.group, !switch.on),
            (KeyCode::Char('c'), Some(switch)) => {
                _ = self.switches.set(&switch.category, !switch.on)
            }
            _ => return false,
        }
        true
    }

    /// `tables` is printable.
    pub fn draw(&mut self, frame: &mut Frame, area: Rect, tables: &str) {
        let (mut line, switches) = (Line::default(), self.switches.list());
        for (index, switch) in switches.iter().enumerate() {
            if index == 0 || switches[index - 1].category != switch.category {
                let category = if switch.category.is_empty() {
                    "groups"
                } else {
                    &switch.category
                };
                line.push_span(Span::styled(format!(" {}: ", printable(category)), QUIET));
            }
            let mark = if switch.on { 'x' } else { '-' };
            let style = if index == self.selected {
                GPU.reversed()
            } else {
                PLAIN
            };
            let text = format!("[{mark}]\u{a0}{}", printable(&switch.group));
            line.extend([Span::styled(text, style), " ".into()]);
        }
        let height = (line.width() * 9 / 8).div_ceil(usize::from(area.width.max(1)));
        let height = height.min(usize::from(area.height / 2)) as u16;
        let parts = Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]);
        let [top, rest] = parts.areas(area);
        frame.render_widget(Paragraph::new(line).wrap(Wrap { trim: true }), top);

        let tables = match tables {
            "" => "\nNo scopes in this interval. They come from the SDK, or from --probe.",
            tables => tables,
        };
        let hidden = tables.lines().count().saturating_sub(rest.height.into());
        self.scroll = self.scroll.min(hidden);
        let lines = tables.lines().skip(self.scroll);
        let lines = lines
            .map(|text| Line::styled(text, if text.starts_with(' ') { PLAIN } else { STRONG }));
        frame.render_widget(Paragraph::new(Vec::from_iter(lines)), rest);
    }
}
