//! One process: its figures, threads, hottest functions and costliest submitting stacks.

use std::cmp::Reverse;

use gputrace_trace::Nanos;
use gputrace_trace::labels;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use unicode_width::UnicodeWidthStr;

use super::state::State;
use super::style::{self, CPU, GPU, NOTICE, PLAIN, QUIET, STRONG, bar, left, right};
use crate::top::table::{self, Column, number, time};
use crate::top::view::{Process, Profile};

const SHARE: usize = 6;

pub fn draw(frame: &mut Frame, area: Rect, state: &State, process: &Process) {
    let mut processes = state.view.iter().flat_map(|view| &view.processes);
    let gone = !processes.any(|other| other.pid == process.pid);
    let mut panel = style::panel([
        Span::styled(&process.name, STRONG),
        Span::styled(format!(" pid {}", process.pid), QUIET),
        Span::styled(
            if gone {
                " idle or gone; as last seen"
            } else {
                ""
            },
            NOTICE,
        ),
    ]);
    let profile = &state.profile;
    if state.traced() {
        let span = format!("lists cover {}", time(profile.duration_ns));
        panel = panel.title_bottom(style::title([Span::styled(span, QUIET)]).right_aligned());
    }
    let inner = panel.inner(area);
    frame.render_widget(panel, area);

    let figures = figures(process, state.traced());
    let parts = Layout::vertical([
        Constraint::Length(figures.len() as u16),
        Constraint::Fill(1),
    ]);
    let [top, lists] = parts.spacing(1).areas(inner);
    frame.render_widget(Paragraph::new(figures), top);
    if !state.traced() {
        let text = "Threads, functions and submitting stacks need tracing, which needs root.";
        return frame.render_widget(Line::styled(text, QUIET), lists);
    }
    let stack_height = (profile.stacks.len().max(1) as u16 + 1).min(lists.height / 2);
    let parts = Layout::vertical([Constraint::Length(stack_height), Constraint::Fill(1)]);
    let [stack_area, lower] = parts.spacing(1).areas(lists);
    let thread_width = (lower.width * 9 / 20).min(48);
    let parts = Layout::horizontal([Constraint::Length(thread_width), Constraint::Fill(1)]);
    let [thread_area, function_area] = parts.spacing(3).areas(lower);
    let mut list = |lines: fn(&Profile, usize) -> Vec<Line<'static>>, area: Rect| {
        frame.render_widget(Paragraph::new(lines(profile, area.width.into())), area);
    };
    list(stacks, stack_area);
    list(threads, thread_area);
    list(functions, function_area);
}

fn figures(process: &Process, traced: bool) -> Vec<Line<'static>> {
    let line = |pairs: &[(&'static str, String)]| {
        let pairs = pairs.iter().filter(|(_, value)| !value.is_empty());
        Line::from_iter(pairs.flat_map(|(label, value)| {
            [Span::styled(*label, QUIET), format!(" {value}   ").into()]
        }))
    };
    let percent = |share: Option<f64>| share.map_or("-".into(), |share| number(share) + "%");
    let spread = |times: Option<[Nanos; 2]>| match times {
        Some([p50, p99]) => format!("{}, p99 {}", time(p50), time(p99)),
        None => "-".into(),
    };
    let gpu = match table::engines(process) {
        _ if process.not_measurable => "not measurable".into(),
        engines if engines.is_empty() => percent(process.gpu),
        engines => engines,
    };
    let mut lines = vec![line(&[
        ("CPU", percent(process.cpu)),
        ("VRAM", Column::Vram.text(process)),
        ("GTT", Column::Gtt.text(process)),
        ("GPU", gpu),
        ("queues behind", process.behind.clone().unwrap_or_default()),
    ])];
    if traced {
        lines.push(line(&[
            ("jobs/s", Column::Jobs.text(process)),
            ("queue", spread(process.queue)),
            ("run", spread(process.run)),
            ("wait", percent(process.wait)),
        ]));
    }
    lines.extend((process.frames.clone()).map(|frames| line(&[("frames", frames)])));
    lines.extend((process.stuck.iter()).map(|stuck| line(&[("blocked", stuck.clone())])));
    lines
}

fn share(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

fn figure(part: u64, whole: u64) -> Span<'static> {
    let style = if part == 0 { QUIET } else { PLAIN };
    right(&number(share(part, whole)), SHARE, style)
}

/// Adds a bar to a figure.
fn ranked(mut line: Line<'static>, percent: f64, style: Style, width: usize) -> Line<'static> {
    line.push_span(" ");
    line.extend(bar(percent, (width / 8).min(16), style));
    line.push_span(" ");
    line
}

fn or_remark(mut lines: Vec<Line<'static>>, remark: &'static str) -> Vec<Line<'static>> {
    if lines.len() == 1 {
        lines.push(Line::styled(remark, QUIET));
    }
    lines
}

fn stacks(profile: &Profile, width: usize) -> Vec<Line<'static>> {
    let mut stacks: Vec<_> = profile.stacks.iter().collect();
    stacks.sort_by_key(|&(_, &ns)| Reverse(ns));
    let mut lines = vec![Line::styled("  GPU% SUBMITTED FROM", STRONG)];
    let whole = Vec::from_iter(stacks.iter().map(|(stack, _)| stack.as_str()));
    for (stack, (_, &ns)) in labels::stacks(&whole, width / 2).iter().zip(stacks) {
        let line = Line::from(figure(ns.0, profile.duration_ns.0));
        let mut line = ranked(line, share(ns.0, profile.duration_ns.0), GPU, width);
        let room = width.saturating_sub(line.width());
        let (inner, callers) = stack.split_at(stack.find(" < ").unwrap_or(stack.len()));
        line.push_span(inner.to_owned());
        line.push_span(left(callers, room.saturating_sub(inner.width()), QUIET));
        lines.push(line);
    }
    or_remark(lines, "No jobs yet.")
}

fn threads(profile: &Profile, width: usize) -> Vec<Line<'static>> {
    let name_width = width.saturating_sub(8 + 2 * SHARE);
    let mut threads: Vec<_> = profile.threads.iter().collect();
    threads.sort_by_key(|(_, thread)| Reverse((thread.cpu_ns, thread.wait_ns)));
    let mut lines = vec![Line::from(vec![
        right("TID ", 8, STRONG),
        left("THREAD", name_width, STRONG),
        right("CPU%", SHARE, STRONG),
        right("WAIT%", SHARE, STRONG),
    ])];
    lines.extend(threads.into_iter().map(|(tid, thread)| {
        Line::from(vec![
            right(&format!("{tid} "), 8, QUIET),
            left(&thread.name, name_width, PLAIN),
            figure(thread.cpu_ns.0, profile.duration_ns.0),
            figure(thread.wait_ns.0, profile.duration_ns.0),
        ])
    }));
    or_remark(lines, "No thread has run yet.")
}

fn functions(profile: &Profile, width: usize) -> Vec<Line<'static>> {
    let mut functions: Vec<_> = profile.functions.iter().collect();
    functions.sort_by_key(|&(_, &samples)| Reverse(samples));
    let heading = format!(" SELF% HOTTEST OF {} SAMPLES", profile.samples);
    let mut lines = vec![Line::styled(heading, STRONG)];
    let whole = Vec::from_iter(functions.iter().map(|(name, _)| name.as_str()));
    let room = width.saturating_sub(ranked(figure(0, 0).into(), 0.0, CPU, width).width());
    for (name, (_, &samples)) in labels::functions(&whole, room).iter().zip(functions) {
        let line = Line::from(figure(samples, profile.samples));
        let mut line = ranked(line, share(samples, profile.samples), CPU, width);
        line.push_span(left(name, room, PLAIN));
        lines.push(line);
    }
    or_remark(lines, "No samples yet.")
}
