//! `--json` and `--batch`. The arithmetic on fdinfo has its own tests, in `crates/record/tests/`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use gputrace_tests::{compile, shared_data, with_stolen_ns};
use serde_json::{Value, json};

use super::{Machine, Running, intervals, text, top};

const ONCE: &str = "-n 1 -i 10ms";

/// The expected values are LACT's readings of the same files.
#[test]
#[ignore = "needs root and set-up"]
fn every_sysfs_snapshot_gives_its_stated_values() -> Result<()> {
    let Some(folder) = shared_data("sysfs") else {
        return Ok(());
    };
    let entries = folder.read_dir()?.map(|entry| entry.unwrap().path());
    let snapshots: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(snapshots.len() >= 14);
    for root in snapshots {
        let recorded: Value =
            serde_json::from_slice(&fs::read(root.with_extension("expected.json"))?)?;
        let device = &intervals(top(ONCE).arg("--sysfs").arg(&root))[0]["devices"][0];
        assert_eq!(device["driver"], recorded["driver"]);
        let temperatures = "/temps/edge/current /temps/gpu/current /temps/pkg/current";
        let mut counters = vec![
            ("gpu.busy", "/busy_percent"),
            ("gpu.clock", "/clockspeed/gpu_clockspeed"),
            ("gpu.memory.used", "/vram/used"),
            ("gpu.memory.total", "/vram/total"),
            ("gpu.power.limit", "/power/cap_current"),
            ("gpu.temperature", temperatures),
        ];
        // Intel's power is a rate of energy, which a still picture lacks.
        counters
            .extend((recorded["driver"] == "amdgpu").then_some(("gpu.power", "/power/average")));
        for (name, paths) in counters {
            let stated = (paths.split(' ')).find_map(|p| recorded["stats"].pointer(p)?.as_f64());
            let shown = device["counters"][name].as_f64();
            // LACT keeps whole megahertz.
            let shown = shown.map(|v| if name == "gpu.clock" { v.floor() } else { v });
            assert_eq!(shown, stated, "{name} of {}", root.display());
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn every_fdinfo_file_gives_its_stated_values() -> Result<()> {
    let Some(folder) = shared_data("fdinfo") else {
        return Ok(());
    };
    let machine = Machine::new();
    let files = [
        (
            "amdgpu.txt",
            "amdgpu",
            "0000:04:00.0",
            "/vram_bytes",
            557_494_272,
        ),
        (
            "amdgpu.txt",
            "amdgpu",
            "0000:04:00.0",
            "/gtt_bytes",
            23_068_672,
        ),
        (
            "i915-dg2.txt",
            "i915",
            "0000:0a:00.0",
            "/vram_bytes",
            22_421_504,
        ),
        (
            "i915-igpu.txt",
            "i915",
            "0000:00:02.0",
            "/gtt_bytes",
            6_189_056,
        ),
        ("xe.txt", "xe", "0000:03:00.0", "/vram_bytes", 24_567_808),
    ];
    for (file, driver, slot, figure, bytes) in files {
        machine.gpu(0, driver, slot);
        machine.write("proc/7/fdinfo/3", &fs::read_to_string(folder.join(file))?);
        let process = &intervals(&mut machine.top(ONCE))[0]["processes"][0];
        assert_eq!(process.pointer(figure), Some(&json!(bytes)), "{file}");
        // The counters stand still: no load, and for xe no cycles to measure it against.
        assert_eq!(
            process["gpu_ns"],
            json!((driver != "xe").then_some(0)),
            "{file}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn unknown_is_not_zero_in_json_or_in_text() {
    let machine = Machine::laptop("\x1b[2Jgame");
    let interval = &intervals(&mut machine.top(ONCE))[0];
    let counters = |gpu: usize| &interval["devices"][gpu]["counters"];
    assert_eq!(counters(0)["gpu.temperature"], 61.0);
    assert_eq!(counters(0)["gpu.power"], Value::Null);
    assert!(counters(1)["gpu.busy"].is_null() && counters(1)["gpu.temperature"].is_null());
    assert_eq!(interval["power"]["0000:01:00.0"], "asleep");
    let figures = |index: usize| {
        let names = ["pid", "vram_bytes", "gpu_ns", "gpu_jobs", "gpu_wait_ns"];
        json!(names.map(|name| &interval["processes"][index][name]))
    };
    assert_eq!(figures(0), json!([10, 300 << 20, 0, null, null]));
    assert_eq!(figures(1), json!([11, 200 << 20, null, null, null]));
    assert_eq!(interval["not_measurable"], json!([11]));

    // A pipe implies --batch.
    let text = text(&mut machine.top("-n 2 -i 10ms"));
    for part in [
        "VRAM 1.0G/8.0G  61 °C\n",
        "G  asleep\n",
        r"\u{1b}[2Jgame",
        "not measurable",
    ] {
        assert_eq!(text.matches(part).count(), 2, "{part} in\n{text}");
    }
    assert!(!text.contains('\x1b'));
}

/// Runs `work`, and meanwhile notes CLOCK_BOOTTIME and the kernel's account of a process's CPU time.
fn with_cpu_account<T: Send>(pid: u32, work: impl FnOnce() -> T + Send) -> (T, Vec<[f64; 2]>) {
    let first = |path: &str| -> f64 {
        let text = fs::read_to_string(path).unwrap();
        text.split(' ').next().unwrap().parse().unwrap()
    };
    std::thread::scope(|scope| {
        let (work, mut account) = (scope.spawn(work), Vec::new());
        let schedstat = format!("/proc/{pid}/schedstat");
        loop {
            let is_last = work.is_finished();
            account.push([first("/proc/uptime") * 1e9, first(&schedstat)]);
            if is_last {
                return (work.join().unwrap(), account);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    })
}

#[test]
#[ignore = "needs root and set-up"]
fn a_pid_is_shown_alone_with_its_cpu_time_whether_traced_or_not() {
    let (target, _bystander) = (Running::fifth_busy("target"), Running::fifth_busy("other"));
    let pid = target.0.id();
    for (option, traced) in [("", true), ("--no-trace", false)] {
        let mut top = top(&format!("-p {pid} -n 1 -i 2s {option}"));
        let ((intervals, account), stolen) =
            with_stolen_ns(|| with_cpu_account(pid, || intervals(&mut top)));
        let [interval] = &intervals[..] else {
            panic!("{intervals:?}");
        };
        assert_eq!(interval["traced"], traced);
        assert_eq!(interval["processes"].as_array().unwrap().len(), 1);
        let process = &interval["processes"][0];
        assert_eq!(process["name"], "target");
        let hottest = process["functions"][0]["name"].as_str();
        assert_eq!(hottest, traced.then_some("burn"), "{interval}");

        let figure = |value: &Value| value.as_f64().unwrap();
        let (end, length) = (
            figure(&interval["boottime_ns"]),
            figure(&interval["duration_ns"]),
        );
        let used_by = |time| account.iter().rfind(|entry| entry[0] <= time).unwrap()[1];
        let (shown, kernel) = (
            figure(&process["cpu_ns"]),
            used_by(end) - used_by(end - length),
        );
        let (excess, allowed) = ((shown - kernel) / length, -0.04..=0.04 + stolen / length);
        assert!(allowed.contains(&excess), "{excess} is not in {allowed:?}");
    }
}

#[test]
#[ignore = "needs root and set-up"]
fn a_pid_includes_its_descendants_and_their_exit_ends_top() -> Result<()> {
    let script = r#"read line; timeout 1 "$0" child"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).stdin(Stdio::piped());
    let mut shell = Running(
        shell
            .arg(compile("fifth-busy", &["fifth-busy.c"], &[]))
            .spawn()?,
    );
    let mut command = top(&format!("-p {} -i 200ms -n 300 --json", shell.0.id()));
    let mut top = Running(command.stdout(Stdio::piped()).spawn()?);
    let mut lines = BufReader::new(top.0.stdout.take().unwrap()).lines();
    lines.next().unwrap()?;
    drop(shell.0.stdin.take());
    let lines: Vec<_> = lines.collect::<Result<_, _>>()?;
    assert!(lines.iter().any(|line| line.contains(r#""name":"child""#)));
    assert!(lines.len() < 299 && top.0.wait()?.success());
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_reader_that_leaves_ends_top_quietly() -> Result<()> {
    let machine = Machine::laptop("game");
    let mut top = Running(machine.top("-i 10ms").stdout(Stdio::piped()).spawn()?);
    drop(top.0.stdout.take());
    assert!(top.0.wait()?.success());
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn bad_input_is_refused_with_its_cause() {
    for (arguments, status, cause) in [
        ("--no-trace -p 99999999", 1, "there is no process 99999999"),
        (
            "--sysfs /no/such",
            1,
            "/no/such is not a folder; give --sysfs",
        ),
        (
            "--procfs /no/such",
            1,
            "/no/such is not a folder; give --procfs",
        ),
        ("--no-trace -i 1ms", 2, "10ms or more"),
        ("--no-trace -n 0", 2, "--count"),
        ("--no-trace --listen nowhere", 2, "give a port"),
        ("--no-trace --listen 0 --json", 2, "cannot be used with"),
    ] {
        let output = top(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}
