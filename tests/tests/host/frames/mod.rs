//! Frame counts of unmodified programs, drawn on the CPU in an X server of the test's own.

mod peers;
mod stutters;
mod windows;

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gputrace_tests::{compile, gputrace, query_clean};
use xtask::command::output;
use xtask::x_server::XServer;

const LAVAPIPE: &str = "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json";
const COUNTS: &str = "
    select process.name, extract_arg(slice.arg_set_id, 'debug.api'), count(*)
    from slice join process_track track on track.id = track_id join process using (upid)
    where category = 'frame' group by upid, 2 order by min(ts)";

type Counts = Vec<(String, String, i64)>;

struct Ended(Child);

impl Drop for Ended {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer, and the child is not yet reaped.
        unsafe { libc::kill(self.0.id() as i32, libc::SIGTERM) };
        let _ = self.0.wait();
    }
}

struct Screen(XServer);

impl Screen {
    fn start() -> Result<Self> {
        XServer::start("640x640x24").map(Self)
    }

    fn show<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("DISPLAY", &self.0.display)
            .env("LIBGL_ALWAYS_SOFTWARE", "1")
            .env("VK_ICD_FILENAMES", LAVAPIPE)
    }
}

fn trace() -> Result<(tempfile::TempDir, PathBuf)> {
    let folder = tempfile::tempdir()?;
    let trace = folder.path().join("frames.pftrace");
    Ok((folder, trace))
}

fn record(trace: &Path) -> Command {
    let mut command = Command::new(gputrace());
    command.args("record --sched target --call-graph none -o".split(' '));
    // As root, which owns the test's folders.
    command.arg(trace).env_remove("SUDO_UID");
    command
}

fn ask(trace: &Path, arguments: &str) -> Result<String> {
    output(
        Command::new(gputrace())
            .args(arguments.split(' '))
            .arg(trace),
    )
}

fn json(trace: &Path, arguments: &str) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&ask(trace, arguments)?)?)
}

fn counts(trace: &Path) -> Result<Counts> {
    Ok(query_clean(trace, &[COUNTS])?[0].rows())
}

fn expected(rows: &[(&str, &str, i64)]) -> Counts {
    let own = |&(name, api, count): &(&str, &str, i64)| (name.into(), api.into(), count);
    rows.iter().map(own).collect()
}

/// Each program is told how many frames to draw. The last runs OpenGL on top of Vulkan.
#[test]
#[ignore = "needs root and set-up"]
fn glmark2_and_vkcube_have_as_many_frames_as_they_draw() -> Result<()> {
    let (screen, (_folder, trace)) = (Screen::start()?, trace()?);
    let script = "
        glmark2 -s 64x64 -b build:nframes=31
        glmark2-es2 -s 64x64 -b build:nframes=32
        vkcube --c 33
        MESA_LOADER_DRIVER_OVERRIDE=zink GALLIUM_DRIVER=zink glmark2 -s 64x64 -b build:nframes=34";
    let drawn = expected(&[
        ("glmark2", "glx", 31),
        ("glmark2-es2", "egl", 32),
        ("vkcube", "vulkan", 33),
        ("glmark2", "glx", 34),
    ]);
    let run = || {
        let printed = output(screen.show(record(&trace).args(["--", "sh", "-ec", script])))?;
        assert!(printed.contains("zink"), "{printed}");
        counts(&trace)
    };
    let mut found = run()?;
    // A program can draw its first frames before the probe is set, when the machine stalls.
    let is_part = |(name, api, count): &(String, String, i64)| {
        (drawn.iter()).any(|whole| (&whole.0, &whole.1) == (name, api) && *count <= whole.2)
    };
    if found != drawn && found.iter().all(is_part) {
        found = run()?;
    }
    assert_eq!(found, drawn);
    Ok(())
}

/// The probe is on the `ret`, or on the stack protector's branch before it.
#[test]
#[ignore = "needs root and set-up"]
fn a_presents_return_lies_between_the_programs_own_times() -> Result<()> {
    const RETURNS: &str = "select extract_arg(arg_set_id, 'debug.returned_ns') from slice
        where category = 'frame' order by ts";
    let guarded = "-fstack-protector-all";
    for (name, flags) in [
        (
            "slow-swap",
            ["-fno-stack-protector", "-fomit-frame-pointer"],
        ),
        ("slow-swap-guarded", [guarded, "-fomit-frame-pointer"]),
        ("slow-swap-framed", [guarded, "-fno-omit-frame-pointer"]),
    ] {
        let (_folder, trace) = trace()?;
        let flags = [flags[0], flags[1], "-rdynamic"];
        let program = compile(name, &["frames/slow-swap.c"], &flags);
        let printed = output(record(&trace).arg("--").arg(program))?;
        let own = printed.lines().filter_map(|line| {
            let (inside, after) = line.strip_prefix("swap ")?.split_once(' ')?;
            Some(inside.parse::<i64>().ok()?..after.parse().ok()?)
        });
        let returns: Vec<(Option<i64>,)> = query_clean(&trace, &[RETURNS])?[0].rows();
        // A recording's first frame is written before its call returns.
        let pairs = own.zip(&returns).skip(1);
        let agreeing = pairs.filter(|(own, seen)| seen.0.is_some_and(|time| own.contains(&time)));
        assert_eq!(agreeing.count(), 9, "{name}: {printed}{returns:?}");
    }
    Ok(())
}

/// vkcube never calls the loader's `vkQueuePresentKHR`, and made its device long before.
#[test]
#[ignore = "needs root and set-up"]
fn a_running_vulkan_program_has_frames() -> Result<()> {
    let (screen, (_folder, trace)) = (Screen::start()?, trace()?);
    let cube = Ended(screen.show(&mut Command::new("vkcube")).spawn()?);
    let (pid, start) = (cube.0.id().to_string(), Instant::now());
    let has_drawn = || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task"));
        threads.into_iter().flatten().flatten().any(|thread| {
            let read = |name| std::fs::read_to_string(thread.path().join(name)).unwrap_or_default();
            let status = read("status");
            let sleeps = status
                .lines()
                .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            read("comm").starts_with("llvmpipe")
                && sleeps.is_some_and(|sleeps| sleeps.trim().parse().unwrap_or(0) > 10)
        })
    };
    while !has_drawn() {
        ensure!(start.elapsed().as_secs() < 60, "vkcube does not draw");
        std::thread::sleep(Duration::from_millis(50));
    }
    output(record(&trace).args(["-p", &pid, "-d", "2s"]))?;
    let counts = counts(&trace)?;
    assert!(
        matches!(&counts[..], [(_, api, 3..)] if api == "vulkan"),
        "{counts:?}"
    );

    let run = |arguments: &[&str]| output(Command::new(gputrace()).args(arguments));
    let report = run(&["report", "--format=json", trace.to_str().unwrap()])?;
    let report: serde_json::Value = serde_json::from_str(&report)?;
    assert_eq!(report["processes"][0]["frames"]["count"], counts[0].2);
    let top = run(&["top", "--batch", "-n", "2", "-p", &pid])?;
    assert!(
        top.contains(&format!("Frames of vkcube ({pid}): ")),
        "{top}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_deleted_library_is_probed_in_its_loader_and_in_a_forked_child() -> Result<()> {
    let (folder, trace) = trace()?;
    let library = folder.path().join("any name.bin");
    let built = compile(
        "libswap.so",
        &["frames/swap.c"],
        &["-shared", "-fPIC", "-s"],
    );
    std::fs::copy(built, &library)?;
    let loader = compile("late-loader", &["frames/late-loader.c"], &[]);
    output(record(&trace).arg("--").args([loader, library]))?;
    let mut counts = counts(&trace)?;
    counts.sort();
    assert_eq!(
        counts,
        expected(&[("late-loader", "egl", 7), ("late-loader", "egl", 12)])
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_program_that_presents_nothing_gets_frames_from_a_timer() -> Result<()> {
    let (_folder, trace) = trace()?;
    let arguments = "--frame-every 100ms -d 1.5s -- sh -c".split(' ');
    output(record(&trace).args(arguments).arg("while :; do :; done"))?;
    let sql = "select count(*), min(dur), max(dur), max(ts + dur) - min(ts), trace_dur()
               from slice where category = 'frame'";
    let (count, least, most, covered, whole): (i64, i64, i64, i64, i64) =
        query_clean(&trace, &[sql])?[0].row();
    assert_eq!(
        (least, most, covered),
        (100_000_000, 100_000_000, count * most)
    );
    assert!(covered > whole / 2, "{covered} of {whole} ns");
    Ok(())
}
