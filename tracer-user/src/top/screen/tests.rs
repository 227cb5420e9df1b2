use gputrace_analysis::summary::Snapshot;
use gputrace_analysis::summary::snapshot::{CostlyStack, Device, Engine, Function, Process};
use gputrace_testing::seeded;
use gputrace_trace::{Nanos, Pid};
use proptest::prelude::*;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode::{self, *};

use super::state::State;
use crate::top::interval::Interval;
use crate::top::view::View;

const PERCENT: u64 = 10_000_000;

/// A traced second in which processes 1, 2 and so on load GPU 0.
fn interval(gpus: usize, loads: &[(&str, u64)]) -> Interval {
    let engine = |percent: u64| Engine {
        device: "0".into(),
        name: "gfx".into(),
        busy_ns: Some(Nanos(percent * PERCENT)),
        ..Engine::default()
    };
    let device = |index: usize| Device {
        bus_id: index.to_string(),
        name: format!("Model {index}"),
        counters: [("gpu.busy".into(), 50.0), ("gpu.memory.used".into(), 1e9)].into(),
        ..Device::default()
    };
    let process = |(pid, &(name, percent)): (u32, &(&str, u64))| Process {
        pid: Pid(pid),
        name: name.into(),
        gpu_ns: Some(Nanos(percent * PERCENT)),
        samples: Some(10),
        engines: vec![engine(percent)],
        functions: vec![Function {
            name: format!("hot_{name}"),
            self_samples: 5,
            ..Function::default()
        }],
        submit_stacks: vec![CostlyStack {
            ns: Nanos(percent * PERCENT),
            brief: format!("draw_{name} < main"),
            ..CostlyStack::default()
        }],
        ..Process::default()
    };
    Interval {
        summary: Snapshot {
            devices: (0..gpus).map(device).collect(),
            engines: vec![engine(50)],
            processes: (1..).zip(loads).map(process).collect(),
            ..Snapshot::empty(Nanos(100 * PERCENT))
        },
        traced: true,
        gpu_users: (1..=loads.len() as u32).map(Pid).collect(),
        ..Interval::default()
    }
}

fn showing(interval: &Interval) -> State {
    let mut state = State::new("host".into(), None, false);
    state.update(View::new(interval));
    state
}

fn press(state: &mut State, keys: &[KeyCode]) {
    for &key in keys {
        state.key(key.into());
    }
}

fn text(state: &mut State, width: u16, height: u16) -> String {
    let mut terminal = ratatui::Terminal::new(TestBackend::new(width, height)).unwrap();
    (terminal.draw(|frame| super::draw::draw(frame, state, None, true))).unwrap();
    terminal.backend().to_string()
}

fn order(state: &State) -> Vec<u32> {
    state.rows().iter().map(|process| process.pid.0).collect()
}

#[test]
fn keys_sort_filter_and_pause() {
    let mut state = showing(&interval(1, &[("Zed", 20), ("quake", 60), ("alto", 5)]));
    assert_eq!(order(&state), [2, 1, 3]);
    press(&mut state, &[Left, Left]);
    assert_eq!(order(&state), [3, 2, 1]);
    press(&mut state, &[Char('R')]);
    assert_eq!(order(&state), [1, 2, 3]);
    press(&mut state, &[Char('/')]);
    assert_eq!(state.key(Char('q').into()), None);
    press(&mut state, &[Char('U'), Enter]);
    assert_eq!(order(&state), [2]);
    press(&mut state, &[Esc, Char(' ')]);
    state.update(View::new(&interval(1, &[("Zed", 20)])));
    assert_eq!(order(&state), [1, 2, 3]);
    press(&mut state, &[Char(' ')]);
    assert_eq!(order(&state), [1]);
}

#[test]
fn an_opened_process_is_followed_added_up_and_kept_after_it_exits() {
    let mut state = showing(&interval(1, &[("a", 60), ("b", 20)]));
    press(&mut state, &[Down, Enter]);
    state.update(View::new(&interval(1, &[("a", 10), ("b", 70)])));
    state.update(View::new(&interval(1, &[("a", 10)])));
    let screen = text(&mut state, 80, 24);
    let line = |part| screen.lines().find(|line| line.contains(part)).unwrap();
    assert!(line("draw_b < main").contains(" 45 "), "{screen}");
    assert!(line("hot_b").contains(" 50 "), "{screen}");
    assert!(line("pid 2").contains("gone"), "{screen}");
}

#[test]
fn losses_eight_gpus_and_the_last_of_many_processes_show_at_80_by_24() {
    let mut interval = interval(8, &[vec![("many", 2); 99], vec![("last", 1)]].concat());
    interval.lost_so_far = [("jobs".into(), 3), ("sched".into(), 40)].into();
    let mut state = showing(&interval);
    press(&mut state, &[End]);
    let screen = text(&mut state, 80, 24);
    for part in [
        "43 events lost",
        "jobs 3, sched 40",
        "Model 7",
        "last",
        "GTT",
    ] {
        assert!(screen.contains(part), "no {part} in\n{screen}");
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_keys_at_any_size_draw_no_control_character(
        width in prop_oneof![1..30u16, 1..260u16],
        height in prop_oneof![0..8u16, 0..70u16],
        gpus in 0..20usize,
        traced: bool,
        name in "[a游🎮\u{1b}\u{9b}\u{202e}\n< ]{0,90}",
        keys in prop::collection::vec(prop::sample::select(vec![
            Up, Down, Left, Right, Home, End, PageDown, Enter, Esc, Backspace,
            Char('/'), Char('?'), Char(' '), Char('a'), Char('R'), Char('游'),
        ]), 0..8),
    ) {
        let mut state = showing(&Interval { traced, ..interval(gpus, &[(&name, 250), ("b", 0)]) });
        press(&mut state, &keys);
        let obeyed = text(&mut state, width, height).find(['\u{1b}', '\u{9b}', '\u{202e}']);
        prop_assert_eq!(obeyed, None);
    }
}
