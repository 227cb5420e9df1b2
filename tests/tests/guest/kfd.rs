//! Debian's KFD on the mock Radeon, against a workload's own record; and Debian's ROCm SMI on it.

use anyhow::Result;
use gputrace_tests::{Gpu, Guest, Kernel, compile, gputrace, query_clean, quote};
use serde_json::{Value, json};
use xtask::{command::output, setup};

const VRAM: i64 = 8 << 20;

#[test]
#[ignore = "boots a guest"]
fn calls_events_and_memory_are_as_the_workload_made_them() -> Result<()> {
    gputrace();
    let load = quote(compile(
        "kfd-load",
        &["kfd/kfd-load.c"],
        &["-Itests/workloads/kfd"],
    ));
    let rocm = quote(setup::smi()?.join("usr"));
    let outcome = Guest::new(Kernel::V6_12).gpu(Gpu::MockAmdgpuKfd).run(format!(
        "ROCM_PATH={rocm} gputrace record -e cpu:off --counters 'rocm_smi.memory.total' -o /out/trace -- \
            sh -c \"{load} >/out/steps; cat /sys/kernel/debug/dri/0/amdgpu_gpu_recover
                sleep 2\"
        {load} setpriv --reuid 1000 sh -c 'gputrace top --json -n 1 -i 100ms >/out/top' >/dev/null
        mkdir /tmp/btf; cp /sys/kernel/btf/{{vmlinux,drm}} /tmp/btf; mount --bind /tmp/btf /sys/kernel/btf
        gputrace record -e cpu:off -o /out/untyped -- {load} >/out/untyped-steps"
    ))?;
    let steps = outcome.read("steps")?;
    let steps = |wanted: &str| -> Vec<(i64, i64)> {
        let lines = steps
            .lines()
            .filter_map(|line| line.strip_prefix(wanted)?.strip_prefix(' '));
        let times = lines.filter_map(|times| times.split_once(' '));
        times
            .map(|(start, end)| (start.parse().unwrap(), end.parse().unwrap()))
            .collect()
    };
    let pid = steps("pid")[0].0;

    // A packaged driver has no BTF, which the calls do not need.
    let calls = "select count(*) from slice where name = 'kfd_allocate'";
    let untyped = query_clean(outcome.path("untyped"), &[calls])?[0].scalar::<usize>();
    assert!(untyped > 0 && untyped == steps("kfd_allocate").len());

    let slices = "select category, name, ts, ts + dur,
            (select json_group_object(substr(key, 7), ifnull(string_value, int_value))
             from args where args.arg_set_id = slice.arg_set_id and key like 'debug.%')
        from slice where category in ('api', 'gpu.wait', 'gpu.queue', 'gpu.reset') order by ts";
    let tables = query_clean(outcome.path("trace"), &[slices])?;
    let slices: Vec<(String, String, i64, i64, String)> = tables[0].rows();
    let named = |wanted: &str| -> Vec<(i64, i64, Value)> {
        let found = slices.iter().filter(|slice| slice.1 == wanted);
        found
            .map(|slice| (slice.2, slice.3, serde_json::from_str(&slice.4).unwrap()))
            .collect()
    };
    for name in [
        "kfd_allocate",
        "kfd_create_queue",
        "kfd_destroy_queue",
        "kfd_free",
    ] {
        assert_eq!(named(name).len(), steps(name).len(), "{name}");
        for ((start, end, arguments), (called, returned)) in
            named(name).into_iter().zip(steps(name))
        {
            assert!(called <= start && end <= returned, "{name}");
            assert_eq!(arguments["result"], 0);
            assert!(arguments["stack"].as_str().unwrap().contains("main"));
        }
    }
    let domains: Vec<_> = named("kfd_allocate")
        .iter()
        .map(|call| call.2["domain"].clone())
        .collect();
    assert_eq!(domains[..3], ["vram", "userptr", "gtt"]);
    let freed = [
        &named("kfd_allocate")[0].2["bytes"],
        &named("kfd_free")[0].2["bytes"],
    ]
    .map(Value::clone);
    assert_eq!(freed, [VRAM, VRAM]);
    let queue = &named("kfd_create_queue")[0].2;
    assert_eq!(queue["type"], "compute");

    let (evicted, (taken, returned)) = (&named("queues evicted")[0], steps("evict")[0]);
    assert!(
        (taken..returned).contains(&evicted.0) && evicted.0 < evicted.1,
        "{evicted:?}"
    );
    assert_eq!(evicted.2, json!({"cause": "userptr", "pid": pid}));
    let (called, returned) = steps("wait")[0];
    assert!(
        named("wait for GPU")
            .iter()
            .any(|wait| called <= wait.0 && wait.1 <= returned)
    );
    assert_eq!(named("compute reset").len(), 1);
    // The real library starts, but counts no device on the mock, also when a C program asks it.
    let said = &outcome.output;
    assert!(
        said.contains("rocm-smi: it does not list this GPU"),
        "{said}"
    );

    let mut report = std::process::Command::new(gputrace());
    let report = output(
        report
            .args(["report", "-f", "json"])
            .arg(outcome.path("trace")),
    )?;
    for (summary, vram) in [(report, Value::Null), (outcome.read("top")?, VRAM.into())] {
        let summary: Value = serde_json::from_str(&summary)?;
        assert_eq!(summary["devices"][0]["bus_id"], queue["gpu"]);
        let mut processes = summary["processes"].as_array().unwrap().iter();
        let process = processes
            .find(|process| process["name"] == "kfd-load")
            .unwrap();
        assert_eq!(
            (&process["gpu_ns"], &process["vram_bytes"]),
            (&Value::Null, &vram)
        );
    }
    Ok(())
}
