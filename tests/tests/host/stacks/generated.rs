//! Generated code whose names are written late.

use gputrace_tests::assert_clean;

use super::Scene;

#[test]
#[ignore = "needs root and set-up"]
fn a_map_that_is_written_at_exit_names_every_sample() {
    let scene = Scene::new();
    scene.add("buffered", "generated.c", &["-DAT_EXIT"]);
    for options in ["", "--keep 1m -F 999"] {
        scene.record(
            options,
            "unshare --mount sh -c 'mount -t tmpfs none /tmp && exec ./buffered'",
        );
        scene.profile("").assert_has(&[
            "buffered;_start;...;main;run;early function;",
            "buffered;_start;...;main;run;late function;",
            "buffered;_start;...;main;run;[anonymous]+0x",
        ]);
        assert_clean(scene.path("gputrace.pftrace"));
    }
}

#[test]
#[ignore = "needs root and set-up"]
fn nodes_jitdump_names_its_functions() {
    const SOURCE: &str = "
function inner() { let sum = 0; for (let i = 0; i < 1e6; i++) sum += Math.sqrt(i); return sum; }
function outer() { const end = Date.now() + 600; let sum = 0; while (Date.now() < end) sum += inner(); return sum; }
outer();";
    let scene = Scene::new();
    std::fs::write(scene.path("work.js"), SOURCE).unwrap();
    scene.record(
        "",
        "node --perf-prof --interpreted-frames-native-stack work.js",
    );
    let profile = scene.profile("");
    profile.assert_share("node;", "node;_start;...outer ...work.js:3", 0.5);
}
