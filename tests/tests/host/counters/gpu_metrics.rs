//! `counters decode`, against dumps from real GPUs and against the kernel's own structs.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::{Kernel, shared_data};
use serde_json::{Map, Value};
use xtask::command::output;

use super::{assert_refused, expected, json, stems};

fn raw_fields(table: &Path) -> Map<String, Value> {
    serde_json::from_value(json(&[&"decode", &table, &"--raw"])).unwrap()
}

#[test]
fn every_field_of_every_real_dump_is_as_expected() {
    let Some(folder) = shared_data("gpu_metrics") else {
        return;
    };
    let dumps = stems(&folder, ".bin");
    assert!(dumps.len() >= 11);
    for dump in dumps {
        let mut fields = Map::new();
        for (name, value) in expected(&folder, &dump).as_object().unwrap() {
            match value.as_array() {
                Some(values) => fields.extend(
                    (0..)
                        .zip(values)
                        .map(|(n, v)| (format!("{name}.{n}"), v.clone())),
                ),
                None => fields.extend([(name.clone(), value.clone())]),
            }
        }
        fields.retain(|name, value| {
            let absent = [0xffff, 0xffff_ffff, u64::MAX].contains(&value.as_u64().unwrap());
            !absent && !name.starts_with("padding") && name != "structure_size"
        });
        assert_eq!(
            raw_fields(&folder.join(format!("{dump}.bin"))),
            fields,
            "{dump}"
        );
    }
}

/// The first two are the values of MangoHud's own tests.
#[test]
fn units_follow_the_family() {
    let Some(folder) = shared_data("gpu_metrics") else {
        return;
    };
    for (dump, values) in [
        (
            "v1_3_dgpu",
            "busy=64 power=33 clock=2165 memory.clock=1000 temperature=36 throttled=0 voltage=1.025",
        ),
        (
            "v2_2_apu",
            "busy=100 power=18.844 power.graphics=6.161 clock=1040 memory.clock=687 temperature=81.75 \
             throttled=1 throttled.power=1 throttled.thermal=0 throttled.current=0",
        ),
        (
            "v2_1_phoenix",
            "busy=0.79 power=3.401 clock=800 temperature=25 throttled=none",
        ),
        (
            "v3_0_strixpoint",
            "busy=3 power=9.839 clock=849 memory.clock=836 temperature=38.12",
        ),
        // Its firmware flags the hotspot at 31 °C.
        (
            "v1_3_rx7800xt",
            "temperature.hotspot=31 throttled.thermal=0",
        ),
    ] {
        let decoded = json(&[&"decode", &folder.join(format!("{dump}.bin"))]);
        for (name, value) in values.split(' ').filter_map(|pair| pair.split_once('=')) {
            assert_eq!(
                decoded[format!("gpu.{name}")].as_f64(),
                value.parse().ok(),
                "{name} of {dump}"
            );
        }
    }
    let apu = json(&[&"decode", &folder.join("v2_2_apu.bin")]);
    let reasons =
        ["spl", "fppt", "sppt"].map(|name| apu[format!("gpu_metrics.throttle.{name}")].as_u64());
    assert_eq!(reasons, [Some(0), Some(1), Some(1)]);
}

#[test]
fn renoir_has_its_own_units_and_its_own_memory_clock() -> Result<()> {
    let mut table = [0; 128];
    table[..4].copy_from_slice(&[128, 0, 2, 2]);
    let (activity, socket_power, soc_power) = (28, 40, 44);
    (table[activity], table[socket_power], table[soc_power + 1]) = (50, 12, 4);
    let (current_uclk, current_fclk) = (80, 82);
    (table[current_uclk], table[current_fclk]) = (6, 200);
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, table)?;
    let decoded = json(&[&"decode", &file.path()]);
    assert_eq!([&decoded["gpu.busy"], &decoded["gpu.power"]], [0.5, 12.0]);
    assert_eq!(decoded["gpu.memory.clock"], 200);
    Ok(())
}

#[test]
fn a_bad_table_gets_a_message_that_names_the_cause() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    for (bytes, message) in [
        (&[][..], "truncated: 0 bytes"),
        (&[120, 0, 1, 3, 0, 0], "truncated: 6 bytes of the 120"),
        (&[6, 0, 1, 3, 0, 0], "states 6 bytes, and v1.3 needs 120"),
        (&[4, 0, 7, 1], "unknown gpu_metrics revision v7.1"),
        (
            &[8, 0, 1, 9, 255, 255, 255, 127],
            "truncated in attribute 1 of 2147483647",
        ),
        (
            &[16, 0, 1, 9, 1, 0, 0, 0, 1, 0, 0x20, 0, 0, 0, 0, 0],
            "truncated in attribute 1 of 1",
        ),
        (
            &[16, 0, 1, 9, 1, 0, 0, 0, 1, 0, 0x90, 0, 0, 0, 0, 0],
            "unknown type 9",
        ),
    ] {
        std::fs::write(&file, bytes)?;
        assert_refused(&[&"decode", &file.path()], message);
    }
    Ok(())
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let text = &text[text.find(start).expect(start)..];
    &text[..text.find(end).expect(end)]
}

/// C statements that give each member of a struct its own value, and print it.
fn fill_members(
    header: &str,
    name: &str,
    path: &str,
    label: &str,
    program: &mut String,
) -> Result<()> {
    for line in between(header, &format!("struct {name} {{"), "};").lines() {
        let words: Vec<_> = line
            .split(';')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect();
        match words[..] {
            ["struct", inner, member] if member.starts_with("xcp_stats[") => {
                for n in 0..8 {
                    fill_members(
                        header,
                        inner,
                        &format!("{path}.xcp_stats[{n}]"),
                        &format!("xcp{n}."),
                        program,
                    )?;
                }
            }
            [kind, member] if kind.starts_with("uint") && !member.starts_with("padding") => {
                match member.split_once('[') {
                    Some((member, _)) => {
                        writeln!(program, "ARRAY(\"{label}{member}\", {path}.{member});")?
                    }
                    None => writeln!(program, "SCALAR(\"{label}{member}\", {path}.{member});")?,
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The C compiler lays out the structs of Debian's newest kernel; nothing of ours says where a
/// field is.
#[test]
#[ignore = "needs set-up"]
fn every_revision_matches_the_kernels_structs() -> Result<()> {
    let tree = xtask::guest::build_tree(Kernel::V7, &Kernel::V7.image()?)?;
    let read = |file| std::fs::read_to_string(tree.join("source/drivers/gpu/drm/amd").join(file));
    let header = read("include/kgd_pp_interface.h")?;
    let macros = read("pm/swsmu/smu_cmn.h")?;
    let instinct = read("pm/swsmu/smu13/smu_v13_0_6_ppt.h")?;
    let mut program = [
        include_str!("gpu_metrics.h"),
        between(
            &header,
            "#define NUM_HBM_INSTANCES",
            "struct amd_pm_funcs {",
        ),
        between(
            &header,
            "struct metrics_table_header {",
            "struct amdgpu_pmmetrics_header {",
        ),
        between(&macros, "#define SMU_MATTR", "#endif"),
        between(&instinct, "#define SMU_13_0_6_NUM_XGMI_LINKS", "extern"),
        between(
            &instinct,
            "#define SMU_13_0_6_METRICS_FIELDS",
            "DECLARE_SMU_METRICS_CLASS",
        ),
        "DECLARE_SMU_METRICS_CLASS(self_describing, SMU_13_0_6_METRICS_FIELDS)\n",
        "int main(void) { { struct self_describing t; self_describing_init(&t, 1, 9);\n",
        "BEGIN(1, 9, t.header); SMU_13_0_6_METRICS_FIELDS(ATTRIBUTE, ATTRIBUTES) END(t); }\n",
    ]
    .concat();
    let revisions = (0..=8)
        .map(|n| (1, n))
        .chain((0..=4).map(|n| (2, n)))
        .chain([(3, 0)]);
    for (format, content) in revisions {
        let name = format!("gpu_metrics_v{format}_{content}");
        writeln!(
            program,
            "{{ struct {name} t = {{0}}; t.common_header.structure_size = sizeof t;"
        )?;
        writeln!(program, "BEGIN({format}, {content}, t.common_header);")?;
        fill_members(&header, &name, "t", "", &mut program)?;
        program += "END(t); }\n";
    }
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("tables.c"), program + "}\n")?;
    output(
        Command::new("cc")
            .args(["tables.c", "-o", "tables"])
            .current_dir(&folder),
    )?;
    let tables = output(Command::new(folder.path().join("tables")).current_dir(&folder))?;

    assert_eq!(tables.lines().count(), 16);
    for table in tables.lines() {
        let (file, fields) = table.split_once(' ').unwrap();
        assert_eq!(
            raw_fields(&folder.path().join(file)),
            serde_json::from_str(fields)?,
            "{file}"
        );
    }
    Ok(())
}
