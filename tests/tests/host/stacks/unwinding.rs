use anyhow::Result;
use gputrace_tests::query_clean;

use super::Scene;

#[test]
#[ignore = "needs root and set-up"]
fn awkward_frames_are_unwound_and_the_rest_is_marked() {
    let scene = Scene::new();
    scene
        .add(
            "awkward",
            "awkward.c",
            &["-fomit-frame-pointer", "-Wno-maybe-uninitialized"],
        )
        .add("plugin.so", "plugin.c", &["-shared", "-fPIC"])
        .add("static", "nested.c", &["-static"]);
    scene.record("", "./awkward ./plugin.so; ./static 50");
    let profile = scene.profile("");
    profile.assert_has(&[
        "awkward;_start;...;main;through_libc;...;compare;leaf;",
        "awkward;_start;...;main;through_vdso;clock_gettime;...;",
        "awkward;_start;...;main;through_signal;raise;...;[signal];handler;leaf;",
        "awkward;[cut: on another stack];...;[signal];handler;leaf;",
        "awkward;_start;...;main;through_plugin;in_plugin;",
        "awkward;_start;...;main;realigned;use;leaf;",
        "awkward;[cut: beyond the copied stack];too_large;use;leaf;",
        "awkward;...;sparse;use;leaf;",
        "static;_start;...;main;outer;inner;",
    ]);
    profile.assert_lacks("awkward;[cut...;sparse;");
    profile.assert_lacks("awkward;...;main;main;");
}

#[test]
#[ignore = "needs root and set-up"]
fn call_graph_chooses_how_stacks_are_taken() {
    let scene = Scene::new();
    scene
        .add("framed", "nested.c", &["-O0"])
        .add(
            "awkward",
            "awkward.c",
            &["-fomit-frame-pointer", "-Wno-maybe-uninitialized"],
        )
        .add("plugin.so", "plugin.c", &["-shared", "-fPIC"]);
    scene.record("--call-graph fp", "./framed 50");
    scene
        .profile("")
        .assert_has(&["framed;...main;outer;inner;"]);
    scene.record("--call-graph none", "./framed 50");
    scene.profile("").assert_has(&["framed;inner;"]);
    scene.record("--call-graph dwarf,8192", "./awkward ./plugin.so");
    scene.profile("").assert_has(&[
        "awkward;_start;...;main;realigned;use;leaf;",
        "awkward;[cut: beyond the copied stack];sparse;use;leaf;",
    ]);
}

#[test]
#[ignore = "needs root and set-up"]
fn a_storm_of_switches_costs_no_long_block_its_stack() -> Result<()> {
    let scene = Scene::new();
    let printed = scene
        .add("switcher", "switcher.c", &[])
        .record("", "./switcher > counts");
    assert!(
        printed.contains("blocks under 1 ms count in full"),
        "{printed}"
    );
    let counts = std::fs::read_to_string(scene.path("counts"))?;
    let (sleeps, rate) = counts.split_once(' ').unwrap();
    println!("switches a second: {rate}{printed}");
    let blocks = "select count(*) filter (where stack glob '*long_sleep*main*_start*'),
                         count(*) filter (where stack is null and dur >= 1e6)
                  from (select dur, extract_arg(arg_set_id, 'debug.stack') as stack
                        from slice where category = 'blocked')";
    let tables = query_clean(scene.path("gputrace.pftrace"), &[blocks])?;
    assert_eq!(tables[0].row::<(i64, i64)>(), (sleeps.parse()?, 0));
    Ok(())
}
