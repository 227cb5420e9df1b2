//! The parser against lines that are printed as each tool's source prints them.

use gputrace_testing::seeded;
use gputrace_trace::{Pid, Tid, Time};
use proptest::prelude::*;

use crate::ftrace::event::{self, Event, Task};
use crate::ftrace::line::{Body, Header, Line, parse};

#[derive(Clone, Copy, Debug)]
enum Form {
    Trace { tgid: bool, flags: bool },
    Latency,
    Report { long: bool },
    Bare { long: bool },
    Perf { pid: bool },
}

fn forms() -> impl Strategy<Value = Form> {
    prop_oneof![
        any::<[bool; 2]>().prop_map(|[tgid, flags]| Form::Trace { tgid, flags }),
        Just(Form::Latency),
        any::<bool>().prop_map(|long| Form::Bare { long }),
        any::<bool>().prop_map(|long| Form::Report { long }),
        any::<bool>().prop_map(|pid| Form::Perf { pid }),
    ]
}

/// Names as programs choose them, rich in the characters that also separate columns.
const NAME: &str = "[a-zA-Z#][a-z0-9 :/()=.\\[\\]-]{0,13}[a-z0-9)\\]]";

proptest! {
    #![proptest_config(seeded(2048))]

    #[test]
    fn a_header_reads_back_in_every_form(
        form in forms(),
        name in NAME,
        (pid, tid) in (1..1u32 << 22, 0..1u32 << 22),
        cpu in 0..1024u16,
        microseconds in 0..1u64 << 44,
        flags in "[d.][Nn.][hHsZ.][1-9a-f.][1.]?",
        fields in "[!-~]([ -~]{0,40}[!-~])?",
    ) {
        let time = format!("{:5}.{:06}", microseconds / 1_000_000, microseconds % 1_000_000);
        let short = &name[..name.len().min(8)];
        let (start, name, has_pid, has_flags) = match form {
            Form::Trace { tgid, flags: has_flags } => {
                let column = if tgid { format!("({pid:7}) ") } else { String::new() };
                let flags = if has_flags { &*flags } else { "" };
                (format!("{name:>16}-{tid:<7} {column}[{cpu:03}] {flags} {time}: "), &*name, tgid, has_flags)
            }
            Form::Latency => (format!("{short:>8}-{tid:<7} {cpu:3}{flags} {microseconds:4}us+: "), short, false, true),
            Form::Report { long: true } => (format!("{short:>8}-{tid:<5} {cpu:3}{flags} {time}000: "), short, false, true),
            Form::Report { long: false } => (format!("{name:>16}-{tid:<5} [{cpu:03}] {time}: "), &*name, false, false),
            Form::Bare { long: true } => (format!("{short:>8}-{tid:<5} {cpu:3}{flags:.<5}{:12}: ", microseconds * 1000), short, false, true),
            Form::Bare { long: false } => (format!("{name:>16}-{tid:<5} [{cpu:03}]{:12}: ", microseconds * 1000), &*name, false, false),
            Form::Perf { pid: true } => (format!("{name:>16} {pid:5}/{tid:<5} [{cpu:03}] {time}:  system:"), &*name, true, false),
            Form::Perf { pid: false } => (format!("{name:>16} {tid:5} [{cpu:03}] {time}:  1 system:"), &*name, false, false),
        };
        let header = Header {
            time: Time(microseconds * 1000),
            is_bare_time: matches!(form, Form::Bare { .. }),
            cpu,
            tid: Tid(tid),
            pid: has_pid.then_some(Pid(pid)),
            name: Some(name.trim()),
            in_interrupt: has_flags.then(|| &flags[2..3] != "."),
        };
        let line = format!("{start}an_event: {fields}");
        prop_assert_eq!(parse(&line), Line::Event(header, Body { event: "an_event", fields: &fields }), "{}", line);
    }

    #[test]
    fn a_switch_reads_back_with_and_without_the_plugin(
        [from, to] in [NAME, NAME],
        [from_tid, to_tid] in [0..1u32 << 22, 0..1u32 << 22],
        wanted in -1..140i16,
        has_plugin: bool,
    ) {
        let fields = &match has_plugin {
            true => format!("{from}:{from_tid} [120] D ==> {to}:{to_tid} [{wanted}]"),
            false => format!(
                "prev_comm={from} prev_pid={from_tid} prev_prio=120 prev_state=D ==> next_comm={to} next_pid={to_tid} next_prio={wanted}"
            ),
        };
        let parsed = event::parse(Body { event: "sched_switch", fields });
        let Ok(Some(Event::Switch { previous, state, next, priority })) = parsed else {
            panic!("{fields}");
        };
        let tasks = [Task { tid: Tid(from_tid), name: &from }, Task { tid: Tid(to_tid), name: &to }];
        prop_assert_eq!(([previous, next], state, priority), (tasks, 2, wanted));
    }
}

#[test]
fn each_tools_note_of_a_loss_is_read() {
    for (line, count) in [
        ("CPU:2 [LOST 17 EVENTS]", Some(17)),
        ("CPU:2 [LOST EVENTS]", None),
        ("CPU:2 [17 EVENTS DROPPED]", Some(17)),
        ("gpu: CPU:2 [EVENTS DROPPED]", None),
        (
            "            game   812 [002]   720.230995: PERF_RECORD_LOST lost 17",
            Some(17),
        ),
    ] {
        assert_eq!(parse(line), Line::Dropped { cpu: 2, count }, "{line}");
    }
    for line in [
        "# entries-in-buffer/entries-written: 11/44   #P:6",
        "# latency: 0 us, #11/44, CPU#0 | (M:desktop VP:0, KP:0, SP:0 HP:0 #P:6)",
    ] {
        assert_eq!(parse(line), Line::Overwritten(33), "{line}");
    }
}
