//! `counters list`, `info` and `sample` over sysfs snapshots, and users' definition files.

use std::fs;

use anyhow::Result;
use gputrace_tests::shared_data;
use serde_json::json;

use super::{assert_refused, expected, json, run, stems, text};

fn definition(name: &str, formula: &str) -> String {
    format!("[[counter]]\nname = \"{name}\"\nformula = \"{formula}\"\n")
}

/// The expected values are LACT's readings of the same files.
#[test]
fn every_snapshot_gives_its_stated_values() {
    let Some(folder) = shared_data("sysfs") else {
        return;
    };
    let snapshots = stems(&folder, ".expected.json");
    assert!(snapshots.len() >= 14);
    for snapshot in snapshots {
        let (root, recorded) = (folder.join(&snapshot), expected(&folder, &snapshot));
        let sample = json(&[&"sample", &"*", &"-i", &"1ms", &"--sysfs", &root]);
        let stated = |paths: &[&str]| {
            paths
                .iter()
                .find_map(|path| recorded["stats"].pointer(path)?.as_f64())
        };
        let temperatures = [
            "/temps/edge/current",
            "/temps/gpu/current",
            "/temps/pkg/current",
        ];
        for (name, value) in [
            ("gpu.busy", stated(&["/busy_percent"])),
            ("gpu.memory.used", stated(&["/vram/used"])),
            ("gpu.memory.total", stated(&["/vram/total"])),
            ("gpu.power.limit", stated(&["/power/cap_current"])),
            ("gpu.temperature", stated(&temperatures)),
            (
                "gpu.temperature.hotspot",
                stated(&["/temps/junction/current"]),
            ),
            (
                "gpu.temperature.memory",
                stated(&["/temps/mem/current", "/temps/vram/current"]),
            ),
            ("gpu.fan", stated(&["/fan/speed_current"])),
        ] {
            assert_eq!(
                sample["counters"][name].as_f64(),
                value,
                "{name} of {snapshot}"
            );
        }
        // LACT states none for the capture whose files are padded with NUL bytes.
        if let Some(millivolts) = stated(&["/voltage/gpu"]) {
            assert_eq!(sample["counters"]["gpu.voltage"], millivolts / 1000.0);
        }
        // LACT keeps whole megahertz.
        let clock = sample["counters"]["gpu.clock"].as_f64().map(f64::floor);
        assert_eq!(clock, stated(&["/clockspeed/gpu_clockspeed"]), "{snapshot}");
        if recorded["driver"] == "amdgpu" {
            assert_eq!(
                sample["counters"]["gpu.power"].as_f64(),
                stated(&["/power/average"]),
                "{snapshot}"
            );
            assert_eq!(
                sample["counters"]["hwmon.power1_input"].as_f64(),
                stated(&["/power/current"])
            );
        }
        assert_eq!(
            json(&[&"list", &"--sysfs", &root])["devices"][0]["driver"],
            recorded["driver"]
        );
    }
}

#[test]
fn look_up_ignores_case_takes_globs_and_suggests_near_misses() {
    let Some(root) = shared_data("sysfs/amd-rx6900xt") else {
        return;
    };
    let info = &json(&[&"info", &"GPU.Power", &"--sysfs", &root])[0];
    // The UUID is Python's uuid5(NAMESPACE_URL, "gputrace:counter:gpu.power").
    let facts = ["name", "kind", "unit", "sample_type", "needs", "uuid"].map(|key| &info[key]);
    let uuid = "fbc301fe-8c01-54d0-bf04-85a7d1501db8";
    assert_eq!(
        json!(facts),
        json!([
            "gpu.power",
            "derived",
            "W",
            "polled",
            ["hwmon.power1_average"],
            uuid
        ])
    );

    let listed = json(&[
        &"list",
        &"gpu.j*,*vram_u*",
        &"--kind",
        &"software,derived",
        &"--sysfs",
        &root,
    ]);
    assert_eq!(listed["counters"].as_array().map(Vec::len), Some(1));
    assert_eq!(listed["counters"][0]["name"], "gpu.jobs");
    assert_refused(
        &[&"sample", &"gpu.temprature", &"--sysfs", &root],
        "did you mean gpu.temperature?",
    );
    assert_refused(
        &[&"sample", &"gpu.jobs", &"--sysfs", &root],
        "record --counters",
    );
    assert_refused(
        &[&"sample", &"oa.busy", &"--sysfs", &root],
        "no source on this machine",
    );
}

#[test]
fn an_unsupported_device_says_so_and_a_broken_sensor_costs_one_figure() -> Result<()> {
    let root = tempfile::tempdir()?;
    let device = root.path().join("card0/device");
    fs::create_dir_all(&device)?;
    fs::write(device.join("uevent"), "DRIVER=amdgpu\n")?;
    assert!(text(&[&"list", &"--sysfs", &root.path()]).contains("not supported on this device"));

    fs::write(device.join("gpu_busy_percent"), "N/A\n")?;
    fs::write(device.join("mem_info_vram_used"), "7\n")?;
    let output = run(&[&"sample", &"--json", &"--sysfs", &root.path()]);
    let sample: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    assert_eq!(
        sample["counters"],
        json!({"gpu.busy": null, "gpu.memory.used": 7})
    );
    assert!(String::from_utf8(output.stderr)?.contains("gpu_busy_percent"));
    assert_refused(
        &[&"sample", &"gpu.busy", &"--sysfs", &root.path()],
        "no counter could be read",
    );
    Ok(())
}

#[test]
fn a_users_counters_are_evaluated_where_their_inputs_exist() -> Result<()> {
    let Some(root) = shared_data("sysfs/amd-rx6900xt") else {
        return Ok(());
    };
    let file = tempfile::NamedTempFile::with_suffix(".toml")?;
    let definitions = [
        definition("my.twice", "2 * My.Headroom"),
        definition("my.headroom", "gpu.power.limit - gpu.power"),
        definition("my.elsewhere", "oa.busy + 1") + "description = \"\\u001b[2J\"\n",
    ];
    fs::write(
        &file,
        format!("\u{feff}{}", definitions.concat().replace('\n', "\r\n")),
    )?;
    let sample = json(&[
        &"sample",
        &"my.*",
        &"--definitions",
        &file.path(),
        &"--sysfs",
        &root,
    ]);
    assert_eq!(
        sample["counters"],
        json!({"my.headroom": 253.0, "my.twice": 506.0})
    );
    let info = text(&[
        &"info",
        &"my.elsewhere",
        &"--definitions",
        &file.path(),
        &"--sysfs",
        &root,
    ]);
    assert!(
        info.contains("no source on this machine: nothing gives its input oa.busy"),
        "{info}"
    );
    assert!(!info.contains('\x1b'));
    Ok(())
}

#[test]
fn a_bad_definition_is_refused_with_its_line() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let good = definition("a", "gpu.busy");
    let cycle = definition("b", "c + a") + &definition("c", "b");
    for (name, contents, message) in [
        (
            "c.toml",
            good.clone() + &cycle,
            "line 6: the formulas form a cycle: b -> c -> b",
        ),
        (
            "c.toml",
            definition("a", "gpu.bussy"),
            "line 3: unknown counter `gpu.bussy`; did you mean gpu.busy",
        ),
        (
            "c.toml",
            definition("a", "(1 + 2"),
            "line 3: in `a`: expected `)` at the end",
        ),
        (
            "c.toml",
            definition("a", "1 + * 2"),
            "expected a number, a counter or `(` at `* 2`",
        ),
        (
            "c.toml",
            definition("a", "sqrt(2)"),
            "unknown function `sqrt`",
        ),
        (
            "c.toml",
            definition("a", &"(".repeat(100_000)),
            "deeper than 64",
        ),
        (
            "c.toml",
            definition("a", &"1+".repeat(100_000)),
            "more than 20000 steps",
        ),
        (
            "c.toml",
            definition("GPU.busy", "1"),
            "already is a counter named `GPU.busy`",
        ),
        (
            "c.toml",
            definition("a b", "1"),
            "line 2: \"a b\" cannot name a counter",
        ),
        (
            "c.toml",
            good.replace("formula", "fromula"),
            "line 3: not valid TOML for counters: unknown field `fromula`",
        ),
        ("c.toml", good + "only = \"amd\"", "`only` must be"),
        ("c.toml", definition("a", "2 – 1"), "`–` (U+2013)"),
        (
            "c.toml",
            definition("a", "1").replace(' ', "\u{a0}"),
            "(U+00A0)",
        ),
        ("c.toml", "```toml".into(), "remove the ``` lines"),
        ("c.toml", String::new(), "defines no counter"),
        (
            "c.xml",
            "<metrics>\n<set/></metrics>".into(),
            "line 2: <set> has no `hw_config_guid`",
        ),
        ("c.xml", "<a>".repeat(100_000), "deeper than 32"),
        (
            "c.txt",
            "name=A\nX\neqn=0,1,+".into(),
            "line 3: `1` is outside the list of 1",
        ),
    ] {
        let file = folder.path().join(name);
        fs::write(&file, contents)?;
        assert_refused(&[&"list", &"--definitions", &file], message);
    }
    Ok(())
}

#[test]
fn gpuperfapi_counters_have_no_live_source_but_run_on_saved_values() -> Result<()> {
    let Some(file) = shared_data("gpuperfapi/public_counter_definitions_gfx11.txt") else {
        return Ok(());
    };
    let info = text(&[&"info", &"gpubusy", &"--definitions", &file]);
    assert!(
        info.contains("no source on this machine: nothing gives its inputs CPF_"),
        "{info}"
    );

    let values = tempfile::NamedTempFile::with_suffix(".json")?;
    fs::write(
        &values,
        r#"{"CPF_PERF_SEL_CPF_STAT_BUSY": 30, "CPF_PERF_SEL_ALWAYS_COUNT": 40}"#,
    )?;
    let decoded = json(&[&"decode", &values.path(), &"--definitions", &file]);
    assert_eq!(
        (decoded["GPUBusy"].as_f64(), decoded.get("TexUnitBusy")),
        (Some(75.0), None)
    );
    Ok(())
}

#[test]
fn a_reader_that_has_had_enough_is_no_failure() -> Result<()> {
    for arguments in [
        &["counters", "list", "--all"][..],
        &["counters", "list", "--json"],
        &["doctor"],
    ] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let mut command = std::process::Command::new(gputrace_tests::gputrace());
        let output = command.args(arguments).stdout(writer).output()?;
        assert!(output.status.success(), "{arguments:?}: {output:?}");
    }
    Ok(())
}
