//! The live page of a program on the mock amdgpu, in a browser on the host.

use std::{fs, thread};

use anyhow::Result;
use gputrace_tests::pages::{assert_captured, has, visit};
use gputrace_tests::{Gpu, Guest, Kernel, compile, gputrace, query_clean, quote};

#[test]
#[ignore = "boots a guest"]
fn a_program_that_has_exited_is_said_to_and_its_last_seconds_can_be_captured() -> Result<()> {
    let sources = ["gpu/programs/stutter.c", "frames/swap.c", "gpu"];
    let stutter = compile("stutter", &sources, &["-I/usr/include/libdrm", "-rdynamic"]);
    gputrace();
    let out = xtask::paths::target().join("guest/page");
    xtask::cache::recreate(&out)?;
    let guest = Guest::new(Kernel::V6_12).gpu(Gpu::MockAmdgpu).name("page");
    let script = format!(
        "bash tests/pages/relay.sh {} 1 0 block 16 /tmp/frames",
        quote(stutter)
    );
    let guest = thread::spawn(move || guest.run(script));
    let visited = visit("exit", &out.to_string_lossy(), "");
    fs::write(out.join("done"), "")?;
    guest.join().expect("it does not panic")?;

    let (seen, folder) = visited?;
    assert!(
        has(&seen["stages"], "GPU time") && has(&seen["cells"], "gfx"),
        "{seen}"
    );
    let jobs = "select count(*) from slice where category = 'gpu.job'";
    let trace = folder.join("last.pftrace");
    assert!(query_clean(&trace, &[jobs])?[0].scalar::<u64>() >= 20);
    assert_captured(trace, &seen["late"], "true")
}
