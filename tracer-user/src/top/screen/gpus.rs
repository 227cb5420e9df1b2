//! A card for each GPU, or a line where cards do not fit.

use gputrace_record::devices::power::Power;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::state::State;
use super::style::{self, GPU, MEMORY, NOTICE, PLAIN, QUIET, STRONG, bar, left, right};
use crate::top::table::{self, number};
use crate::top::view::Gpu;

const LEAST_CARD_HEIGHT: u16 = 5;
const LEAST_CARD_WIDTH: u16 = 80;
const LABEL: usize = 12;
const AMOUNT: usize = 10;

/// Draws at the top of `room`, and returns the height used.
pub fn draw(frame: &mut Frame, room: Rect, state: &State, gpus: &[Gpu]) -> u16 {
    let count = gpus.len() as u16;
    if count == 0 {
        return 0;
    }
    let across = (room.width / LEAST_CARD_WIDTH).clamp(1, count);
    let down = count.div_ceil(across);
    if room.height / down < LEAST_CARD_HEIGHT {
        return draw_lines(frame, room, gpus);
    }
    let meters = gpus.iter().map(|gpu| meters(gpu, usize::MAX, 0).len());
    let for_graph = (room.height / 2).max(LEAST_CARD_HEIGHT + 1);
    let wanted = (meters.max().unwrap_or(0) as u16 + 2).max(for_graph);
    let height = wanted.min(room.height / down);
    for (row, gpus) in (0..).zip(gpus.chunks(across.into())) {
        let strip = Rect::new(room.x, room.y + row * height, room.width, height);
        let cards = Layout::horizontal(vec![Constraint::Fill(1); across.into()]).split(strip);
        for (index, (gpu, &area)) in (row * across..).zip(gpus.iter().zip(&*cards)) {
            draw_card(frame, area, state, index, gpu);
        }
    }
    height * down
}

fn draw_card(frame: &mut Frame, area: Rect, state: &State, index: u16, gpu: &Gpu) {
    let identity = Span::styled(format!("{} {}", gpu.driver, gpu.bus_id), QUIET);
    let (sensors, identity) = (style::title(sensors(gpu)), style::title([identity]));
    let load = gpu.busy.map(|busy| format!("{}% busy", number(busy)));
    let name_width = usize::from(area.width).saturating_sub(22);
    let name = left(&gpu.name, name_width, STRONG).content;
    let mut card = style::panel([
        Span::styled(format!("GPU {index} "), QUIET),
        Span::styled(name.trim_end().to_owned(), STRONG),
    ]);
    if let Some(load) = load {
        card = card.title(style::title([Span::styled(load, GPU.bold())]).right_aligned());
    }
    if sensors.width() + identity.width() + 2 <= area.width.into() {
        card = card.title_bottom(identity.right_aligned());
    }
    if sensors.width() > 2 {
        card = card.title_bottom(sensors);
    }
    let inner = card.inner(area);
    frame.render_widget(card, area);
    let meter_width = (inner.width * 11 / 20).min(72);
    let parts = Layout::horizontal([Constraint::Length(meter_width), Constraint::Fill(1)]);
    let [meter_area, graph_area] = parts.spacing(2).areas(inner);
    let meters = meters(gpu, inner.height.into(), meter_width.into());
    frame.render_widget(Paragraph::new(meters), meter_area);
    if let Some(history) = state.history.get(&gpu.bus_id) {
        style::graph(history, graph_area, frame.buffer_mut());
    }
}

fn sensors(gpu: &Gpu) -> Vec<Span<'static>> {
    let spans = table::sensors(gpu).into_iter().flat_map(|part| {
        let style = if part == "throttled" { NOTICE } else { PLAIN };
        [Span::styled(" · ", QUIET), Span::styled(part, style)]
    });
    spans.skip(1).collect()
}

/// Engines and memory. Where not all fit, the busiest engines stay, in their usual order.
fn meters(gpu: &Gpu, height: usize, width: usize) -> Vec<Line<'static>> {
    let meter = |label: &str, percent: Option<f64>, amount: &str, style| {
        let length = width.saturating_sub(LABEL + 1 + AMOUNT);
        let mut line = Line::from(vec![left(label, LABEL, PLAIN), " ".into()]);
        match percent {
            Some(percent) => line.extend(bar(percent, length, style)),
            None => line.push_span(" ".repeat(length)),
        }
        line.push_span(right(amount, AMOUNT, PLAIN));
        line
    };
    let mut engines: Vec<_> = gpu.engines.iter().map(|(n, busy)| (&**n, *busy)).collect();
    if engines.is_empty() {
        engines.extend(gpu.busy.map(|busy| ("GPU", busy)));
    }
    let mut memory = table::memory(gpu);
    memory.truncate(height.saturating_sub(engines.len()).max(1));
    engines.sort_by(|a, b| b.1.total_cmp(&a.1));
    engines.truncate(height.saturating_sub(memory.len()));
    engines.sort_by_key(|&(name, _)| name);

    let load = |(name, busy)| meter(name, Some(busy), &format!("{}%", number(busy)), GPU);
    let mut lines: Vec<_> = match gpu.power {
        Power::Asleep => vec![Line::styled("Asleep, and left that way.", QUIET)],
        Power::Resting if engines.is_empty() => {
            vec![Line::styled("Idle, and left alone to fall asleep.", QUIET)]
        }
        _ if engines.is_empty() => vec![Line::styled("No load is reported.", QUIET)],
        _ => engines.into_iter().map(load).collect(),
    };
    let pools = memory.iter();
    lines.extend(pools.map(|(label, share, amount)| meter(label, *share, amount, MEMORY)));
    lines
}

fn draw_lines(frame: &mut Frame, room: Rect, gpus: &[Gpu]) -> u16 {
    let line = |(index, gpu): (usize, &Gpu)| {
        let mut line = Line::from(vec![
            right(&format!("{index} "), 4, QUIET),
            left(&gpu.name, usize::from(room.width / 4), STRONG),
            " ".into(),
        ]);
        line.extend(bar(
            gpu.busy.unwrap_or(0.0),
            usize::from(room.width / 10),
            GPU,
        ));
        let load = gpu.busy.map_or("-".into(), |busy| number(busy) + "%");
        let memory = table::memory(gpu).into_iter().next();
        let memory = memory.map(|(_, _, amount)| amount).unwrap_or_default();
        line.extend([right(&load, 6, PLAIN), right(&memory, AMOUNT + 1, PLAIN)]);
        line.push_span("  ");
        // The memory clock is the first to go.
        let parts = table::sensors(gpu).into_iter();
        let parts: Vec<_> = parts.filter(|part| !part.starts_with("mem")).collect();
        line.push_span(parts.join("  "));
        line
    };
    let mut lines: Vec<_> = gpus.iter().enumerate().map(line).collect();
    if lines.len() > room.height.into() {
        lines.truncate(usize::from(room.height).saturating_sub(1));
        let more = format!("    and {} more GPUs", gpus.len() - lines.len());
        lines.push(Line::styled(more, QUIET));
    }
    let height = (lines.len() as u16 + 1).min(room.height);
    frame.render_widget(Paragraph::new(lines), room);
    height
}
