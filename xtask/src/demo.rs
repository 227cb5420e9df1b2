//! A trace of a real OpenGL program, for people without a GPU.

use anyhow::Result;

use crate::command::build_gputrace;
use crate::guest::{Gpu, Guest, Kernel};
use crate::setup::{self, Purpose};

const KERNEL: Kernel = Kernel::V6_12;
const SCRIPT: &str = "gputrace record -o /out/demo.pftrace -- \
                      glmark2-es2-drm --visual-config alpha=0 -b build:duration=3 -b shading:duration=3";

pub fn run() -> Result<()> {
    eprintln!("building gputrace");
    setup::together(&[&|| build_gputrace().map(drop), &|| {
        setup::install_packages(&[Purpose::Boot])?;
        KERNEL.image().map(drop)
    }])?;
    eprintln!("recording glmark2 on virtio-gpu, in a guest on Linux {KERNEL}");
    let outcome = Guest::new(KERNEL)
        .gpu(Gpu::Virtio)
        .name("demo")
        .echo()
        .run(SCRIPT)?;
    println!(
        "\nThe trace is {}\nTo see it, open it at https://ui.perfetto.dev",
        outcome.path("demo.pftrace").display()
    );
    Ok(())
}
