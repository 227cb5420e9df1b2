//! The whole screen: the heading, the GPUs, the process table, the keys and the help.

use gputrace_trace::Pid;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Paragraph, Wrap};

use super::state::State;
use super::style::{self, ALARM, GPU, NOTICE, PLAIN, QUIET, STRONG, left};
use super::{detail, gpus};
use crate::top::table::Column;
use crate::top::view::Process;

/// From this height on, the selected process's details show under the table.
const TALL: u16 = 40;

const HELP: &[(&str, &str)] = &[
    ("↑ ↓", "choose a process"),
    (
        "Enter",
        "its submitting stacks, threads and hottest functions",
    ),
    ("← →  R", "sort by another column; reverse"),
    ("/", "filter by name or pid; Esc clears"),
    ("a", "all processes, or only those that use a GPU"),
    ("g", "scopes and counters, and switches for their groups"),
    ("Space", "pause"),
    ("r", "record the process to a trace; again to stop"),
    ("q", "quit"),
    ("", ""),
    ("CPU%", "of one core"),
    ("GPU%", "of the engine that the process uses most"),
    ("QUEUE", "from submission to start: median, and p99"),
    ("RUN", "from start to finish; the start is an estimate"),
    ("WAIT%", "blocked on the GPU, summed over threads"),
    ("-", "unknown, which is not zero"),
];

/// `recording` is a pid, and the seconds so far.
pub fn draw(frame: &mut Frame, state: &mut State, recording: Option<(Pid, u64)>, colour: bool) {
    let area = frame.area();
    state.width = usize::from(area.width.saturating_sub(1));
    let remarks = remarks(state);
    let remark_height = remarks.iter().map(|line| {
        // A word that is moved to the next line takes some room with it.
        1 + (line.width() * 9 / 8).saturating_sub(10) / usize::from(area.width.max(1))
    });
    let [heading, body, remark_area, keys] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(remark_height.sum::<usize>().min(4) as u16),
        Constraint::Length(1),
    ])
    .areas(area);
    draw_heading(frame, inset(heading), state, recording);
    match state.view.as_ref().filter(|_| state.scopes.shown) {
        Some(view) => state.scopes.draw(frame, inset(body), &view.scopes),
        None => draw_body(frame, body, state),
    }
    let remarks = Paragraph::new(remarks).wrap(Wrap { trim: true });
    frame.render_widget(remarks, inset(remark_area));
    frame.render_widget(key_line(state, recording.is_some()), inset(keys));
    if state.help {
        draw_help(frame, area);
    }
    if !colour {
        for cell in &mut frame.buffer_mut().content {
            cell.set_fg(Color::Reset);
        }
    }
}

fn inset(area: Rect) -> Rect {
    area.inner(ratatui::layout::Margin::new(1, 0))
}

fn draw_heading(frame: &mut Frame, area: Rect, state: &State, recording: Option<(Pid, u64)>) {
    let name = [
        Span::styled("gputrace top", STRONG),
        Span::styled(format!("  {}", state.host), QUIET),
    ];
    frame.render_widget(Line::from_iter(name), area);
    let tracing = state
        .view
        .as_ref()
        .map(|view| match view.lost.values().sum() {
            _ if !view.traced => Span::styled("not tracing", QUIET),
            0u64 => Span::styled("tracing, nothing lost", QUIET),
            count => Span::styled(format!("{count} events lost"), ALARM),
        });
    let status = [
        recording.map(|(pid, s)| Span::styled(format!("● recording {pid}, {s} s"), ALARM)),
        state.paused.then(|| Span::styled("paused", NOTICE.bold())),
        tracing,
    ];
    let spaced = status.into_iter().flatten().flat_map(|s| ["   ".into(), s]);
    frame.render_widget(Line::from_iter(spaced).right_aligned(), area);
}

fn remarks(state: &State) -> Vec<Line<'static>> {
    let view = state.view.as_ref();
    let hidden = view.map_or(0, |view| view.hidden_processes);
    let remark = state.remark.clone().map(|remark| match hidden {
        0 => remark,
        _ => format!("{remark} Hidden processes: {hidden}."),
    });
    let lines = [
        (remark, QUIET),
        (view.and_then(|view| view.losses()), NOTICE),
        (state.message.clone(), NOTICE),
    ];
    let styled = |(text, style): (Option<String>, _)| Some(Line::styled(text?, style));
    let notes = view.iter().flat_map(|view| &view.probe_notes);
    let notes = notes.map(|note| (Some(note.clone()), NOTICE));
    lines.into_iter().chain(notes).filter_map(styled).collect()
}

fn draw_body(frame: &mut Frame, area: Rect, state: &State) {
    let Some(view) = &state.view else {
        let middle = area.centered_vertically(Constraint::Length(1));
        return frame.render_widget(Line::styled("Measuring…", QUIET).centered(), middle);
    };
    if let Some(process) = state.selected.as_ref().filter(|_| state.opened) {
        return detail::draw(frame, area, state, process);
    }
    let tall = area.height >= TALL && view.traced;
    let height = area.height * if tall { 4 } else { 6 } / 10;
    let used = gpus::draw(frame, Rect { height, ..area }, state, &view.gpus);
    let rest = Layout::vertical([Constraint::Length(used.max(1)), Constraint::Fill(1)]);
    let [_, rest] = rest.areas(area);

    let rows = state.rows();
    let Some(process) = state.selected.as_ref().filter(|_| tall) else {
        return draw_table(frame, rest, state, &rows);
    };
    // In steps, so that the layout holds still while processes come and go.
    let table_height = (rows.len() + 2)
        .next_multiple_of(10)
        .min(usize::from(rest.height / 2));
    let parts = Layout::vertical([Constraint::Length(table_height as u16), Constraint::Fill(1)]);
    let [table, preview] = parts.areas(rest);
    draw_table(frame, table, state, &rows);
    detail::draw(frame, preview, state, process);
}

fn draw_table(frame: &mut Frame, area: Rect, state: &State, rows: &[&Process]) {
    let table = state.table();
    let header = table.header().into_iter().map(|(column, text)| {
        if column != state.sort {
            return Span::styled(text, STRONG);
        }
        let descends = matches!(column, Column::Pid | Column::Name) == state.reversed;
        let arrow = if descends { "↓" } else { "↑" };
        let title = column.title();
        let marked = text.replacen(&format!(" {title}"), &format!("{arrow}{title}"), 1);
        Span::styled(marked, GPU.bold())
    });
    let mut lines = vec![Line::from_iter(header)];

    let room = usize::from(area.height.saturating_sub(1)).max(1);
    let selected = rows
        .iter()
        .position(|p| Some(p.pid) == state.selected_pid());
    let first = selected.map_or(0, |index| index / room * room);
    let first = first.min(rows.len().saturating_sub(room));
    for (index, process) in rows.iter().enumerate().skip(first).take(room) {
        let is_selected = Some(index) == selected;
        let cells = table.row(process).into_iter().map(|(column, text)| {
            let is_blank = text.chars().all(|c| " -0".contains(c));
            let style = match column {
                _ if is_selected => PLAIN,
                Column::Name => PLAIN,
                Column::Pid | Column::Engines => QUIET,
                _ if is_blank => QUIET,
                Column::Gpu => GPU,
                _ => PLAIN,
            };
            Span::styled(text, style)
        });
        let mut line = Line::from_iter(cells);
        line.push_span(" ");
        lines.push(if is_selected {
            line.style(GPU.reversed())
        } else {
            line
        });
    }
    if rows.is_empty() {
        let text = match state.filter.is_empty() {
            true if state.every_process => "No process is visible.",
            true => "No process is using a GPU. Press a to see them all.",
            false => "No process matches. Esc clears the filter.",
        };
        lines.extend([Line::default(), Line::styled(text, QUIET).centered()]);
    }
    frame.render_widget(Paragraph::new(lines), area);
}

fn key_line(state: &State, recording: bool) -> Line<'_> {
    if state.typing {
        return Line::from(vec![
            Span::styled("filter ", QUIET),
            Span::raw(&state.filter),
            Span::styled(" ", PLAIN.reversed()),
        ]);
    }
    let filter = match &*state.filter {
        "" => Span::styled("filter", QUIET),
        text => Span::styled(text, NOTICE),
    };
    let quiet = |text| Span::styled(text, QUIET);
    let mut keys = match state.opened {
        _ if state.scopes.shown => vec![
            ("Esc", quiet("back")),
            ("←→", quiet("group")),
            ("Enter", quiet("switch")),
            ("c", quiet("category")),
        ],
        true => vec![("Esc", quiet("back")), ("↑↓", quiet("next process"))],
        false => vec![
            ("Enter", quiet("open")),
            ("←→", quiet("sort")),
            ("/", filter),
        ],
    };
    let has_scopes = !state.scopes.shown && !state.scopes.switches.list().is_empty();
    keys.extend(has_scopes.then(|| ("g", quiet("scopes"))));
    keys.extend([
        (
            "Space",
            quiet(if state.paused { "resume" } else { "pause" }),
        ),
        ("r", quiet(if recording { "stop" } else { "record" })),
        ("?", quiet("help")),
        ("q", quiet("quit")),
    ]);
    let spans = |(key, action)| [Span::raw(key), " ".into(), action, "   ".into()];
    Line::from_iter(keys.into_iter().flat_map(spans))
}

fn draw_help(frame: &mut Frame, area: Rect) {
    let height = Constraint::Length(HELP.len() as u16 + 2);
    let area = area.centered(Constraint::Length(66), height);
    let line =
        |&(key, text): &(&str, &'static str)| Line::from(vec![left(key, 9, GPU), text.into()]);
    let panel = style::panel([Span::styled("Keys and columns", STRONG)]);
    frame.render_widget(Clear, area);
    frame.render_widget(
        Paragraph::new(Vec::from_iter(HELP.iter().map(line))).block(panel),
        area,
    );
}
