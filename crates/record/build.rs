//! Refuses to embed an eBPF object that is older than its source.

use std::path::Path;
use std::{fs, io};

#[path = "../../tracer-ebpf/stamp.rs"]
mod stamp;

fn main() -> io::Result<()> {
    let package = Path::new("../../tracer-ebpf").canonicalize()?;
    for watched in stamp::SOURCES.into_iter().chain([stamp::STAMP]) {
        println!("cargo::rerun-if-changed=../../tracer-ebpf/{watched}");
    }
    if fs::read_to_string(package.join(stamp::STAMP))? != stamp::of_sources(&package)? {
        println!(
            "cargo::error={} is stale; run `cargo xtask ebpf`",
            stamp::OBJECT
        );
    }
    Ok(())
}
