//! Ids that outlive their process.

use std::sync::Arc;

use gputrace_trace::{Counter, CounterTrack, Exit, Item, Owner, Pid, Process, Thread, Time};

use super::scene::{OTHER, Scene, at};
use super::{json, report};

#[test]
fn a_reused_pid_is_two_processes_each_with_its_own_stacks() {
    let mut scene = Scene::new("game");
    scene.switch(0, 10, OTHER.tid.0);
    scene.samples(OTHER, 10..30, &["old"]);
    let count = |ms, name: &str| {
        let track = CounterTrack {
            owner: Owner::Process(OTHER.pid),
            name: name.into(),
            unit: "".into(),
        };
        Item::Counter(Counter {
            time: Time(at(ms)),
            track: Arc::new(track),
            value: 1.0,
        })
    };
    scene.items.push(count(30, "trees"));
    scene.items.push(Item::Exit(Exit {
        time: Time(at(39)),
        cpu: 0,
        thread: OTHER,
        last_thread: true,
    }));
    scene.switch(0, 40, 0);
    let (time, name) = (at(50), || "successor".into());
    scene.items.push(Item::Process(Box::new(Process {
        time: Time(time),
        pid: OTHER.pid,
        parent: Pid(1),
        name: name(),
        arguments: Vec::new(),
    })));
    scene.items.push(Item::Thread(Thread {
        time: Time(time),
        id: OTHER,
        name: name(),
    }));
    scene.switch(0, 60, OTHER.tid.0);
    scene.samples(OTHER, 60..65, &["new"]);
    scene.items.push(count(65, "ships"));
    scene.switch(0, 70, 0);
    let trace = scene.end(100).file();

    let summary = json(trace.path(), "");
    let rows = summary["processes"].as_array().unwrap().iter().map(|row| {
        let (name, function) = (&row["name"], &row["functions"][0]["name"]);
        format!("{} {name} {} {function}", row["pid"], row["cpu_ns"])
    });
    assert_eq!(
        Vec::from_iter(rows),
        [
            r#"200 "other" 30000000 "old""#,
            r#"200 "successor" 10000000 "new""#
        ]
    );
    assert_eq!(
        report(trace.path(), "--format folded"),
        "other;old 20\nsuccessor;new 5\n"
    );
    let text = report(trace.path(), "");
    let (first, second) = text.split_once("Counters of successor (200)").unwrap();
    assert!(
        first.contains("Counters of other (200)") && first.contains("trees"),
        "{text}"
    );
    assert!(
        second.contains("ships") && !second.contains("trees"),
        "{text}"
    );
}
