//! Debian's own stripped programs, against perf on the same work.

use super::{Profile, Scene};

const WORK: &str = r#"
    /usr/bin/python3 -c 'import json, re
for _ in range(120): re.findall(r"\d+", json.dumps([{"n": n} for n in range(3000)]))'
    xz -T2 -3 --block-size=1MiB < input > /dev/null
    LIBGL_ALWAYS_SOFTWARE=1 glmark2-es2 --off-screen -s 800x600 -b shading:shading=phong:nframes=60:duration=600 > /dev/null
"#;

/// Samples that reached their thread's entry, and those in code that has unwind information.
#[derive(Debug, Default)]
struct Share {
    whole: u64,
    possible: u64,
}

impl Share {
    fn percent(&self) -> f64 {
        100.0 * self.whole as f64 / self.possible as f64
    }
}

/// Generated code has no unwind information; nor has a process that is half-way through exec.
fn ours(profile: &Profile, process: &str) -> Share {
    let mut share = Share::default();
    for (stack, weight) in profile
        .0
        .iter()
        .filter(|(stack, _)| stack.starts_with(process))
    {
        if !stack.contains("[anonymous]") && !stack.contains("[unknown]") && has_user_side(stack) {
            share.possible += weight;
            share.whole += weight * u64::from(!stack.contains("[cut"));
        }
    }
    share
}

fn has_user_side(stack: &str) -> bool {
    !stack.contains(";do_exit;")
}

/// perf marks no stack as whole, so one counts if it ends where a thread of these programs begins:
/// in the program itself below the C library's start-up code, in libc, or in the dynamic linker.
fn perfs(script: &str, process: &str) -> Share {
    let mut share = Share::default();
    for sample in script
        .split("\n\n")
        .filter(|sample| sample.trim_start().starts_with(process))
    {
        let frames: Vec<&str> = sample
            .lines()
            .filter(|line| line.starts_with('\t'))
            .collect();
        let user: Vec<_> = frames
            .iter()
            .filter(|frame| !frame.contains("[kernel"))
            .collect();
        if user.first().is_none_or(|leaf| {
            leaf.contains("/tmp/perf-") || leaf.contains("anon") || leaf.contains("([unknown])")
        }) {
            continue;
        }
        let entries = ["__libc_start_main", "clone3", "start_thread", "_dl_start"];
        share.possible += 1;
        share.whole += u64::from(
            user.iter()
                .any(|frame| entries.iter().any(|entry| frame.contains(entry))),
        );
    }
    share
}

#[test]
#[ignore = "needs root and set-up"]
fn stock_programs_unwind_to_their_entry_as_often_as_with_perf() {
    let scene = Scene::new();
    std::fs::write(scene.path("work"), WORK).unwrap();
    scene.shell("head -c 3M /usr/bin/python3 > input");
    scene.record("", "xvfb-run -a bash -e work");
    let profile = scene.profile("");
    let script = scene.shell(
        "xvfb-run -a perf record -q -N -o perf.data -e cpu-clock -F 199 --call-graph dwarf -- bash -e work
        perf script -i perf.data --no-inline -F comm,ip,sym,dso 2> /dev/null",
    );
    for (process, threads) in [
        ("python3", &["python3"][..]),
        ("xz", &["xz"]),
        ("glmark2-es2", &["glmark2", "llvmpipe"]),
    ] {
        let ours = ours(&profile, &format!("{process};"));
        let perfs = threads.iter().map(|thread| perfs(&script, thread)).fold(
            Share::default(),
            |sum, share| Share {
                whole: sum.whole + share.whole,
                possible: sum.possible + share.possible,
            },
        );
        println!("{process}: gputrace {ours:?}, perf {perfs:?}");
        assert!(ours.possible > 100 && perfs.possible > 20);
        // The two runs sample different instants, and a few instructions have no tables.
        let bar = 99f64.max(perfs.percent() - 0.5);
        assert!(
            ours.percent() >= bar,
            "{}",
            profile.excerpt(&format!("{process};"))
        );
    }
    let shaders = profile.weight("glmark2-es2;...[anonymous]");
    let cut = profile.weight("glmark2-es2;[cut...[anonymous]");
    println!("in llvmpipe's generated code: {shaders} samples, {cut} cut");
    assert!(shaders > 10 && cut * 20 < shaders);
}
