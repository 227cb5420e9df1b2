//! DRM fdinfo, and the traps in turning it into use by process.

use gputrace_record::devices::clients::{Clients, Usage};
use gputrace_record::devices::{discover, fdinfo::FdInfo};
use gputrace_trace::Time;
use proptest::prelude::*;

use crate::{Machine, SECOND, seeded, shared_data};

fn clients(machine: &Machine) -> Clients {
    Clients::new(&machine.path("proc"), &discover(&machine.path("sys")))
}

fn loads(usage: &Usage) -> Vec<(u32, Option<f64>)> {
    usage
        .processes
        .iter()
        .map(|process| (process.pid.0, process.busy))
        .collect()
}

/// The load of one client at each reading, a second apart.
fn history(driver: &str, readings: &[&str]) -> Vec<Option<f64>> {
    let machine = Machine::with_gpus(&[driver]);
    let mut clients = clients(&machine);
    let read = |(second, lines): (u64, &&str)| {
        machine.client((10, 3), 0, 1, lines);
        clients.sample(Time(second * SECOND)).processes[0].busy
    };
    (1..).zip(readings).map(read).collect()
}

#[test]
fn real_files_give_their_stated_values() {
    let Some(folder) = shared_data("fdinfo") else {
        return;
    };
    let read = |name| FdInfo::parse(&std::fs::read_to_string(folder.join(name)).unwrap()).unwrap();

    let amd = read("amdgpu.txt");
    assert_eq!(
        (amd.client_id, amd.bus_id.as_deref()),
        (Some(30), Some("0000:04:00.0"))
    );
    assert_eq!(amd.engines["gfx"].busy_ns, Some(39_456_116_802));
    assert_eq!(
        (amd.vram(), amd.gtt()),
        (Some(557_494_272), Some(23_068_672))
    );

    let arc = read("i915-dg2.txt");
    assert_eq!((arc.client_id, arc.vram()), (Some(1261), Some(22_421_504)));
    assert_eq!(arc.engines["render"].busy_ns, Some(371_387_589));
    assert_eq!(arc.engines["video"].busy_ns, Some(0));

    let integrated = read("i915-igpu.txt");
    assert_eq!(
        (integrated.vram(), integrated.gtt()),
        (None, Some(6_189_056))
    );
    assert_eq!(integrated.client_id, Some(39));
    assert_eq!(integrated.engines["render"].busy_ns, Some(346_249));
    assert_eq!(integrated.engines["video"].capacity, Some(2));
    assert_eq!(integrated.engines.len(), 4);

    let xe = read("xe.txt");
    assert_eq!((xe.client_id, xe.vram()), (Some(3), Some(24_567_808)));
    let rcs = xe.engines["rcs"];
    assert_eq!(
        (rcs.cycles, rcs.total_cycles),
        (Some(28_257_900), Some(7_655_183_225))
    );
    assert_eq!(
        Vec::from_iter(xe.regions.keys()),
        ["gtt", "stolen", "system", "vram0"]
    );
}

#[test]
fn a_client_counts_once_on_each_device_and_not_for_the_broker_that_opened_it() {
    let machine = Machine::with_gpus(&["amdgpu", "amdgpu"]);
    machine.write("proc/1/comm", "systemd\n");
    machine.write("proc/10/comm", "game\n");
    let mut clients = clients(&machine);
    let mut sample = |second: u64| {
        let lines = |ms| {
            format!(
                "engine-gfx: {} ns, memory-vram: 1 KiB",
                second * ms * 1_000_000
            )
        };
        for shared in [(1, 40), (10, 3), (10, 4), (11, 3)] {
            machine.client(shared, 0, 7, &lines(300));
        }
        machine.client((10, 5), 0, 8, &lines(100));
        machine.client((12, 3), 1, 7, &lines(200));
        clients.sample(Time(second * SECOND))
    };
    assert_eq!(loads(&sample(1)), [(10, None), (12, None)]);
    let usage = sample(2);
    assert_eq!(loads(&usage), [(10, Some(40.0)), (12, Some(20.0))]);
    assert_eq!(
        (&*usage.processes[0].name, usage.processes[0].vram),
        ("game", Some(2048))
    );
    assert_eq!(usage.engines["0000:00:00.0"]["gfx"], 40.0);
    assert_eq!(usage.engines["0000:01:00.0"]["gfx"], 20.0);
}

#[test]
fn a_counter_that_steps_back_is_held_until_it_is_passed() {
    let readings = ["500000000", "300000000", "400000000", "600000000"];
    let readings = readings.map(|ns| format!("engine-render: {ns} ns"));
    let loads = history("i915", &readings.each_ref().map(String::as_str));
    assert_eq!(loads, [None, Some(0.0), Some(0.0), Some(10.0)]);
}

#[test]
fn capacity_divides_the_load() {
    let after = "engine-video: 1000000000 ns, engine-capacity-video: 2";
    assert_eq!(
        history("i915", &["engine-video: 0 ns", after])[1],
        Some(50.0)
    );
}

#[test]
fn amdgpu_leaves_an_unused_engine_out() {
    let loads = history("amdgpu", &["x: 0", "x: 0", "engine-dec: 250000000 ns"]);
    assert_eq!(loads, [None, Some(0.0), Some(25.0)]);
}

#[test]
fn a_driver_that_keeps_no_account_shows_no_load() {
    assert_eq!(history("virtio_gpu", &["x: 0", "x: 0"]), [None, None]);
}

#[test]
fn cycles_are_measured_against_their_total_or_the_top_clock() {
    let xe = [
        "cycles-vcs: 100, total-cycles-vcs: 5000, engine-capacity-vcs: 2",
        "cycles-vcs: 700, total-cycles-vcs: 6000, engine-capacity-vcs: 2",
        "cycles-vcs: 600, total-cycles-vcs: 7000, engine-capacity-vcs: 2",
        "cycles-vcs: 900, total-cycles-vcs: 10, engine-capacity-vcs: 2",
        "cycles-vcs: 1100, total-cycles-vcs: 1010, engine-capacity-vcs: 2",
    ];
    assert_eq!(
        history("xe", &xe),
        [None, Some(30.0), Some(0.0), None, Some(10.0)]
    );
    let other = [
        "cycles-gpu: 0",
        "cycles-gpu: 200000000, maxfreq-gpu: 800 MHz",
    ];
    assert_eq!(history("panthor", &other)[1], Some(25.0));
}

#[test]
fn the_unit_may_change_between_readings() {
    for text in ["2097152", "2048 KiB", "2 MiB"] {
        let info = FdInfo::parse(&format!("drm-driver:\txe\ndrm-total-vram0:\t{text}\n"));
        assert_eq!(info.unwrap().vram(), Some(2 << 20));
    }
}

#[test]
fn an_unreadable_file_or_line_costs_only_its_own_figure() {
    let machine = Machine::with_gpus(&["amdgpu"]);
    machine.client((10, 3), 0, 1, "memory-vram: lots, memory-gtt: 1 KiB");
    machine.client((11, 3), 0, 2, "memory-vram: 1 KiB");
    std::fs::remove_file(machine.path("proc/11/fdinfo/3")).unwrap();
    std::fs::create_dir(machine.path("proc/11/fdinfo/3")).unwrap();
    let usage = clients(&machine).sample(Time(SECOND));
    let memory: Vec<_> = usage
        .processes
        .iter()
        .map(|p| (p.pid.0, p.vram, p.gtt))
        .collect();
    assert_eq!(memory, [(10, None, Some(1024))]);
}

#[test]
fn a_process_on_kfd_queues_is_not_measurable_rather_than_idle() {
    let machine = Machine::with_gpus(&["amdgpu"]);
    machine.client((10, 3), 0, 1, "memory-vram: 4 KiB");
    machine.open(10, 4, "/dev/kfd", "");
    machine.client((11, 3), 0, 2, "memory-vram: 4 KiB");
    let mut clients = clients(&machine);
    clients.sample(Time(SECOND));
    let usage = clients.sample(Time(2 * SECOND));
    assert_eq!(loads(&usage), [(10, None), (11, Some(0.0))]);
    assert!(usage.processes[0].uses_kfd && !usage.processes[1].uses_kfd);
}

#[test]
fn a_quiet_process_is_walked_rarely_and_a_new_one_at_once() {
    let machine = Machine::with_gpus(&["amdgpu"]);
    machine.open(16, 3, "/dev/null", "");
    let mut clients = clients(&machine);
    for second in 1..=33 {
        clients.sample(Time(second * SECOND));
    }
    // The number of descriptors stays the same, so only a walk can notice this one.
    std::fs::remove_file(machine.path("proc/16/fd/3")).unwrap();
    machine.client((16, 3), 0, 1, "x: 0");
    machine.client((17, 3), 0, 2, "x: 0");
    assert_eq!(loads(&clients.sample(Time(34 * SECOND))), [(17, None)]);
    assert_eq!(clients.sample(Time(50 * SECOND)).processes.len(), 2);
    std::fs::remove_dir_all(machine.path("proc/17")).unwrap();
    assert_eq!(loads(&clients.sample(Time(51 * SECOND))), [(16, Some(0.0))]);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_text_parses_without_a_panic(
        text in "(drm-(driver|total-|total-cycles-|engine-|memory-)[a-z0-9é]{0,5}:[ \t]?[0-9]{0,21}( MiB| ns)?\n){0,8}"
    ) {
        if let Some(info) = FdInfo::parse(&text) {
            prop_assert!(text.contains("drm-driver:"));
            prop_assert!(info.regions.keys().all(|name| !name.starts_with("cycles-")));
        }
    }
}
