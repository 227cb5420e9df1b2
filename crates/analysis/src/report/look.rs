//! How text suits the terminal that shows it. The default is for a pipe or a file: plain and unbroken.

use std::io::{self, Write};

use clap::builder::styling::{AnsiColor, Style};
use gputrace_trace::text::printable;
use unicode_width::UnicodeWidthStr;

pub const PLAIN: Style = Style::new();
pub const TITLE: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const FINDING: Style = AnsiColor::Cyan.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();

#[derive(Clone, Copy, Default)]
pub struct Look {
    /// In columns.
    pub width: Option<usize>,
    pub colour: bool,
}

impl Look {
    pub fn line(self, style: Style, text: &str, output: &mut dyn Write) -> io::Result<()> {
        let style = if self.colour { style } else { PLAIN };
        writeln!(output, "{style}{}{style:#}", printable(text))
    }

    /// Breaks `text` between words, and indents its further lines.
    pub fn paragraph(self, style: Style, text: &str, output: &mut dyn Write) -> io::Result<()> {
        let (text, width) = (printable(text), self.width.unwrap_or(usize::MAX));
        let mut words = text.split(' ');
        let mut line = words.next().unwrap_or_default().to_owned();
        for word in words {
            // A figure stays with its unit.
            if line.width() + 1 + word.width() > width {
                let has_figure = line.ends_with(|last: char| last.is_ascii_digit());
                let figure = line.rfind(' ').filter(|&at| has_figure && at > 2);
                let figure = figure.map_or(String::new(), |at| line.split_off(at));
                self.line(style, &line, output)?;
                line = format!(" {figure}");
            }
            line.extend([" ", word]);
        }
        self.line(style, &line, output)
    }
}
