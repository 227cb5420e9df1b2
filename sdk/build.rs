//! The header is the one implementation, so C and Rust in one program share their rings.

fn main() {
    println!("cargo::rerun-if-changed=gputrace.h");
    println!("cargo::metadata=include={}", env!("CARGO_MANIFEST_DIR"));
    if cfg!(not(feature = "disabled")) {
        let mut build = cc::Build::new();
        build.file("src/implementation.c").opt_level(2);
        build.compile("gputrace_sdk");
    }
}
