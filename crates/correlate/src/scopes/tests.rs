use bytemuck::Zeroable;
use gputrace_ebpf::record::{PresentRecord, TaskRecord, flag, kind};
use gputrace_trace::{Pid, Presented, Tid, Time};

use super::*;

const GAME: ThreadId = ThreadId {
    pid: Pid(5),
    tid: Tid(5),
};

struct Rig {
    scopes: Scopes,
    tasks: Tasks,
    frames: Frames,
    items: Vec<Item>,
}

impl Rig {
    fn new() -> Self {
        let (mut tasks, mut record) = (Tasks::default(), TaskRecord::zeroed());
        (record.header.kind, record.header.tid, record.pid) = (kind::SEEN, GAME.tid, GAME.pid);
        tasks.record(&record, &[], &mut Vec::new());
        Self {
            scopes: Scopes::default(),
            tasks,
            frames: Frames::new(Vec::new(), None),
            items: Vec::new(),
        }
    }

    fn say(&mut self, tid: u32, records: Vec<(u64, SdkEvent)>) {
        let batch = Batch {
            region: 1,
            thread: ThreadId {
                tid: Tid(tid),
                ..GAME
            },
            records: Vec::from_iter(records.into_iter().map(|(time, event)| (Time(time), event))),
        };
        (self.scopes).batch(batch, &self.tasks, &mut self.frames, &mut self.items);
    }

    fn spans(&self) -> impl Iterator<Item = &Span> {
        self.items.iter().filter_map(|item| match item {
            Item::Span(span) => Some(&**span),
            _ => None,
        })
    }
}

fn enter(name: &str, depth: u8) -> SdkEvent {
    let site = Arc::new(Site {
        name: name.into(),
        ..Site::default()
    });
    SdkEvent::Enter { site, depth }
}

#[test]
fn depths_pair_scopes_whatever_was_missed() {
    let mut rig = Rig::new();
    let leave = |depth| SdkEvent::Leave { depth };
    rig.say(
        GAME.tid.0,
        vec![
            (10, leave(1)),
            (20, enter("outer", 0)),
            (20, enter("inner", 2)),
            (30, leave(3)),
            (40, leave(2)),
            (50, enter("abandoned", 1)),
            (60, leave(0)),
            (70, enter("last", 0)),
        ],
    );
    rig.scopes.exit(GAME, true, Time(80), &mut rig.items);
    let spans = rig.spans();
    let spans = spans.map(|span| {
        (
            &*span.name,
            span.start.0..span.end.0,
            span.argument("cut").is_some(),
        )
    });
    assert_eq!(
        Vec::from_iter(spans),
        [
            ("inner", 21..40, false),
            ("abandoned", 50..60, true),
            ("outer", 20..61, false),
            ("last", 70..80, true),
        ]
    );
}

#[test]
fn a_thread_of_another_process_cannot_be_claimed() {
    let mut rig = Rig::new();
    let records = vec![
        (1, SdkEvent::ThreadName("init".into())),
        (2, enter("closed", 0)),
        (3, SdkEvent::Leave { depth: 0 }),
        (4, enter("open", 0)),
    ];
    rig.say(1, records);
    rig.scopes.finish(Time(5), &rig.tasks, &mut rig.items);
    assert_eq!(rig.items.len(), 2);
    assert!(rig.spans().all(|span| span.owner == Owner::Process(Pid(5))));
}

#[test]
fn frame_marks_replace_presents_and_a_dropped_mark_cuts_its_frame() {
    let mut rig = Rig::new();
    for (time, number) in [(100, 1), (200, 2), (400, 4), (500, 5)] {
        let mut present = PresentRecord::zeroed();
        (present.header.kind, present.header.flags) = (kind::PRESENT, flag::TARGET);
        (present.header.time, present.pid) = (Time(time - 10), GAME.pid);
        rig.frames.call(&present, &mut rig.items);
        rig.say(GAME.tid.0, vec![(time, SdkEvent::Frame { number })]);
    }
    rig.frames.finish(Time(600), &mut rig.items);
    let frames = rig.spans().filter_map(Presented::of);
    assert_eq!(
        Vec::from_iter(frames.map(|frame| (frame.start.0..frame.end.0, frame.cut))),
        [
            (90..90, true),
            (100..200, false),
            (400..400, true),
            (400..500, false)
        ]
    );
}
