use bytemuck::Zeroable;
use gputrace_testing::seeded;
use gputrace_trace::Time;
use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
enum Action {
    Call(u16),
    TailCall(u16),
    Return,
    /// Leaves this many frames.
    Throw(usize),
}

/// A thread that keeps its own record of its calls, and sends what probes would.
#[derive(Default)]
struct Program {
    time: u64,
    /// The calls that share each frame, with their starts.
    frames: Vec<Vec<(u16, u64)>>,
    records: Vec<CallRecord>,
    /// Start, end, function, and whether it never returned.
    truth: Vec<(u64, u64, String, bool)>,
}

impl Program {
    fn run(actions: &[Action]) -> Self {
        let mut program = Self::default();
        for action in actions {
            program.time += 10;
            match *action {
                Action::TailCall(id) if !program.frames.is_empty() => program.enter(id),
                Action::Call(id) | Action::TailCall(id) => {
                    program.frames.push(Vec::new());
                    program.enter(id);
                }
                Action::Return => program.leave(1, kind::CALL_RETURNED),
                Action::Throw(frames) => program.leave(frames, kind::CALL_UNWOUND),
            }
        }
        program.time += 10;
        program.leave(usize::MAX, kind::CALL_UNWOUND);
        program
    }

    fn enter(&mut self, id: u16) {
        self.frames.last_mut().unwrap().push((id, self.time));
        self.send(kind::CALL_ENTERED, id, self.frames.len());
    }

    fn leave(&mut self, frames: usize, kind: u8) {
        let kept = self.frames.len().saturating_sub(frames);
        for (id, start) in self.frames.split_off(kept).concat() {
            (self.truth).push((start, self.time, id.to_string(), kind == kind::CALL_UNWOUND));
        }
        self.send(kind, 0, kept + 1);
    }

    fn send(&mut self, kind: u8, id: u16, depth: usize) {
        let mut record = CallRecord::zeroed();
        (record.header.time, record.header.kind) = (Time(self.time), kind);
        record.header.flags = flag::END_PROBED;
        (record.function, record.sp) = (id.into(), 0x10000 - 64 * depth as u64);
        self.records.push(record);
    }
}

fn spans(
    records: impl Iterator<Item = (CallRecord, bool)>,
    end: u64,
) -> Vec<(u64, u64, String, bool)> {
    let (mut calls, mut items) = (Calls::default(), Vec::new());
    for id in 0..4 {
        calls.define(Arc::new(Function {
            id,
            name: id.to_string().into(),
            group: "".into(),
            kind: Kind::Plain,
            tail_calls: true,
            loops: false,
        }));
    }
    for (record, is_lost) in records {
        match is_lost {
            true => calls.lost(record.header.time, &mut items),
            false => calls.record(&(record, Vec::new()), None, |_| None, &mut items),
        }
    }
    calls.finish(Time(end), &mut items);
    let span = |item| match item {
        Item::Span(span) => {
            let cut = span.is_cut();
            Some((span.start.0, span.end.0, span.name.to_string(), cut))
        }
        _ => None,
    };
    let mut spans: Vec<_> = items.into_iter().filter_map(span).collect();
    spans.sort();
    spans
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let action = prop_oneof![
        4 => (0..4u16).prop_map(Action::Call),
        1 => (0..4u16).prop_map(Action::TailCall),
        3 => Just(Action::Return),
        1 => (1..4usize).prop_map(Action::Throw),
    ];
    prop::collection::vec(action, 0..60)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn spans_are_the_programs_own_calls(actions in actions()) {
        let mut program = Program::run(&actions);
        program.truth.sort();
        let records = program.records.iter().map(|&record| (record, false));
        prop_assert_eq!(spans(records, program.time), program.truth);
    }

    #[test]
    fn after_losses_spans_still_nest_and_claim_no_more_than_was_true(
        actions in actions(),
        lost in prop::collection::vec(prop::bool::weighted(0.1), 61),
    ) {
        let program = Program::run(&actions);
        let spans = spans(program.records.iter().copied().zip(lost), program.time);
        for (start, end, name, cut) in &spans {
            let truth = program.truth.iter().find(|call| call.0 == *start).unwrap();
            prop_assert!(*name == truth.2 && (*end == truth.1 || (*cut && *end < truth.1)));
            let crosses = |other: &(u64, u64, _, _)| (start + 1..*end).contains(&other.0) && other.1 > *end;
            prop_assert!(!spans.iter().any(crosses));
        }
    }
}
