//! Every text, CSV and JSON view, whole, so that any change to one is seen in review. Other tests
//! check the figures. `INSTA_UPDATE=always cargo test snapshots` takes up an intended change.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use gputrace_trace::{Category, Counter, CounterTrack, Item, Key, Owner, Span, Time};
use xtask::{command::output, paths};

use super::scene::{GAME, at, game};

/// Runs in `folder`, so that no path of this machine is shown.
fn assert_view(name: &str, folder: &Path, arguments: &str) -> Result<()> {
    let mut command = Command::new(gputrace_tests::gputrace());
    let view = output(command.current_dir(folder).args(arguments.split(' ')))?;
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, view);
    });
    Ok(())
}

#[test]
fn views_of_a_released_recording() -> Result<()> {
    let folder = paths::workspace().join("tests/released");
    for (name, arguments) in [
        ("recorded", "report format-1.pftrace"),
        ("why", "why format-1.pftrace"),
        ("why-frame", "why format-1.pftrace --frame 147"),
        ("why-json", "why format-1.pftrace --budget 40ms --json"),
    ] {
        assert_view(name, &folder, arguments)?;
    }
    Ok(())
}

#[test]
fn views_of_a_scene() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, mut scene) = (folder.path(), game("game"));
    std::fs::copy(scene.file(), folder.join("before"))?;
    let mut scope = Span::new(
        Owner::Thread(GAME),
        Category::Scope,
        "step",
        Time(at(10))..Time(at(30)),
    );
    scope.set_text(Key::Group, "physics");
    let track = Arc::new(CounterTrack {
        owner: Owner::Process(GAME.pid),
        name: "bodies".into(),
        unit: "".into(),
    });
    let counter = Counter {
        time: Time(at(20)),
        track,
        value: 12.0,
    };
    let end = scene.items.pop();
    scene.items.extend([scope.into(), Item::Counter(counter)]);
    scene.samples(GAME, 900..950, &["main", "save"]);
    scene.items.extend(end);
    std::fs::copy(scene.file(), folder.join("after"))?;
    output(
        Command::new(gputrace_tests::gputrace())
            .current_dir(folder)
            .args(["merge", "before", "after", "-o", "both"]),
    )?;

    for format in ["text", "json"] {
        assert_view(format, folder, &format!("report after -f {format}"))?;
        let arguments = format!("report after --baseline before -f {format}");
        assert_view(&format!("baseline-{format}"), folder, &arguments)?;
    }
    assert_view("merged", folder, "report both")?;
    assert_view("folded", folder, "report after -f folded")?;
    let lists = "processes engines threads functions jobs kernels counters spans scopes groups";
    for list in lists.split(' ') {
        let arguments = format!("report after -f csv --list {list}");
        assert_view(&format!("csv-{list}"), folder, &arguments)?;
    }
    Ok(())
}
