//! `--baseline` and its gate.

use tempfile::NamedTempFile;

use super::scene::{GAME, OTHER, Scene};
use super::{json, run};

/// A job every 100 ms, and a bystander's beside it.
fn frames(name: &str, count: u64, job_ms: u64, bystander_ms: u64) -> Scene {
    let mut scene = Scene::new(name);
    for time in (0..count).map(|frame| 1 + frame * 100) {
        scene.job(GAME, 0, [time, time + 1, time + 1 + job_ms], &["draw"]);
        scene.job(OTHER, 1, [time, time + 1, time + 1 + bystander_ms], &[]);
    }
    scene
}

fn gate(old: &NamedTempFile, new: &NamedTempFile, percent: u32) -> (i32, String) {
    let (status, _, messages) = run(
        new.path(),
        &format!("--baseline {} --fail-above {percent}", old.path().display()),
    );
    (status, messages)
}

#[test]
fn the_gate_judges_the_targets_cost_per_job() {
    let old = frames("game", 10, 20, 5).end(1000).file();
    let slower = frames("game", 10, 25, 5).end(1000).file();
    let (status, messages) = gate(&old, &slower, 24);
    assert!(
        status == 1
            && messages.contains("game: run per job rose from 20.0 ms to 25.0 ms (+25.0 %)"),
        "{messages}"
    );
    assert_eq!(gate(&old, &slower, 25), (0, String::new()));
    assert_eq!(gate(&slower, &old, 0).0, 0);
    let longer_with_a_busier_bystander = frames("game", 30, 20, 50).end(3000).file();
    assert_eq!(gate(&old, &longer_with_a_busier_bystander, 0).0, 0);

    let comparison = json(
        slower.path(),
        &format!("--baseline {}", old.path().display()),
    );
    let busy = comparison["changes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|change| change["figure"] == "busy_ns");
    assert_eq!(busy.unwrap()["change_percent"], 25.0);
}

#[test]
fn a_program_without_jobs_is_judged_by_its_cpu_time() {
    let [old, new] = [100, 200].map(|ms| {
        let mut scene = Scene::new("xz");
        scene.switch(0, 0, GAME.tid.0);
        scene.samples(GAME, 0..ms, &["main", "pack"]);
        scene.switch(0, ms, 0);
        scene.end(ms).file()
    });
    assert_eq!([gate(&old, &new, 99).0, gate(&old, &new, 100).0], [1, 0]);
    let (_, text, _) = run(new.path(), &format!("--baseline {}", old.path().display()));
    assert!(
        text.contains("100 ms  200 ms  +100.0 %  xz: pack"),
        "{text}"
    );
}

#[test]
fn a_gate_that_could_check_nothing_fails() {
    let old = frames("game", 10, 20, 5).end(1000).file();
    let (status, messages) = gate(&old, &frames("renamed", 10, 20, 5).end(1000).file(), 10);
    assert!(
        status == 1 && messages.contains("nothing to check"),
        "{messages}"
    );
    let (status, messages) = gate(&old, &frames("game", 10, 20, 5).file(), 10);
    assert!(
        status == 1 && messages.contains("cut short cannot pass"),
        "{messages}"
    );
}
