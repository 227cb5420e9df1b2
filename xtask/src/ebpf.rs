//! Builds the checked-in eBPF object, and proves that it comes from the source.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{output, run};
use crate::{apt, cache, paths};

#[path = "../../tracer-ebpf/stamp.rs"]
mod stamp;

/// The object depends on the compiler, so it is always built by this one, with its LLVM.
const RUST: &str = "1.95.0";
const LLVM: &str = "/usr/lib/llvm-22";
const LINKER: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";

pub struct Toolchain {
    library_source: PathBuf,
    linker: PathBuf,
}

pub fn install_toolchain() -> Result<Toolchain> {
    apt::install(&[
        "llvm-22-dev",
        "libpolly-22-dev",
        "libzstd-dev",
        "zlib1g-dev",
    ])?;
    let linker = cache::install_once(&format!("bpf-linker-{LINKER}"), |stage| {
        let path = format!("{LLVM}/bin:{}", std::env::var("PATH")?);
        run(crate::command::cargo()
            .args([
                "install",
                "--quiet",
                // LLVM does the work, so optimising the linker itself gains nothing.
                "--debug",
                "bpf-linker",
                "--version",
                LINKER,
                "--locked",
            ])
            .args(["--no-default-features", "--features", "llvm-22", "--root"])
            .arg(stage)
            .env("PATH", path)
            .env("LLVM_PREFIX", LLVM))
    })?;
    Ok(Toolchain {
        library_source: library_source()?,
        linker: linker.join("bin/bpf-linker"),
    })
}

/// `core` has to be built for the BPF target. An installed toolchain is changed only as a last
/// resort: installing over it would replace the compiler under the builds that run meanwhile.
fn library_source() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let rustup = |words: &str| output(Command::new("rustup").args(words.split(' ')));
    let sysroot = || rustup(&format!("run {RUST} rustc --print=sysroot"));
    if sysroot().is_err() {
        rustup(&format!(
            "toolchain install {RUST} --no-self-update --profile minimal -c rust-src,clippy"
        ))?;
    }
    let own = Path::new(sysroot()?.trim()).join(LIBRARY);
    if own.exists() {
        return Ok(own);
    }
    let from_conda = cache::install_once(&format!("rust-src-{RUST}"), |stage| {
        crate::setup::from_conda(&format!("rust-src={RUST}"), stage)
    });
    match from_conda {
        Ok(root) => Ok(root.join(LIBRARY)),
        Err(_) => rustup(&format!("component add --toolchain {RUST} rust-src")).map(|_| own),
    }
}

/// Rebuilds the object and records which sources it came from.
pub fn build() -> Result<()> {
    fs::copy(compile()?, folder().join(stamp::OBJECT))?;
    fs::write(folder().join(stamp::STAMP), stamp::of_sources(&folder())?)?;
    Ok(())
}

/// Fails unless the checked-in object has the code that the source compiles to.
pub fn verify() -> Result<()> {
    ensure!(
        disassemble(&compile()?)? == disassemble(&folder().join(stamp::OBJECT))?,
        "the checked-in eBPF object differs from its source; run `cargo xtask ebpf`"
    );
    Ok(())
}

pub fn lint() -> Result<()> {
    // Passing a map's key or value by value copies it, on a stack of 512 bytes.
    let by_reference = ["-A", "clippy::needless_borrows_for_generic_args"];
    run(cargo("clippy")?
        .args(["--", "-D", "warnings"])
        .args(by_reference))
}

fn folder() -> PathBuf {
    paths::workspace().join("tracer-ebpf")
}

fn compile() -> Result<PathBuf> {
    run(&mut cargo("build")?)?;
    let built = paths::target()
        .join("bpf")
        .join(TARGET)
        .join("ebpf/gputrace-programs");
    let stripped = built.with_extension("o");
    run(Command::new(format!("{LLVM}/bin/llvm-objcopy"))
        .arg("--strip-debug")
        .arg(built)
        .arg(&stripped))?;
    drop_line_info(&stripped)?;
    Ok(stripped)
}

/// The kernel is not given the source lines, yet aya would sort them out for each function at
/// every start. Their length is the sixth word of `struct btf_ext_header`.
fn drop_line_info(object: &Path) -> Result<()> {
    const HEADER_START: [u8; 8] = [0x9f, 0xeb, 1, 0, 32, 0, 0, 0];
    let mut bytes = fs::read(object)?;
    let header = (bytes.windows(8).position(|own| own == HEADER_START))
        .context("the eBPF object has no .BTF.ext")?;
    bytes[header + 20..][..4].fill(0);
    Ok(fs::write(object, bytes)?)
}

/// Code, relocations and constants. Types and mangled names are left out: they hash local paths.
fn disassemble(object: &Path) -> Result<String> {
    let dump = |arguments: &[&str]| {
        let listing = output(
            Command::new(format!("{LLVM}/bin/llvm-objdump"))
                .args(arguments)
                .arg(object),
        )?;
        anyhow::Ok(listing.replace(&*object.to_string_lossy(), ""))
    };
    Ok(dump(&["--disassemble", "--reloc", "--demangle"])?
        + &dump(&["--full-contents", "-j.rodata", "-jmaps"])?)
}

fn cargo(verb: &str) -> Result<Command> {
    let toolchain = install_toolchain()?;
    let registry = std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cargo")))
        .unwrap_or_default()
        .join("registry/src");
    let mut flags = vec![
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // Otherwise each struct is zeroed by a loop over its bytes, which the verifier unrolls.
        "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
        format!("-Clinker={}", toolchain.linker.display()),
        format!(
            "--remap-path-prefix={}=library",
            toolchain.library_source.display()
        ),
        format!("--remap-path-prefix={}=.", paths::workspace().display()),
    ];
    for index in fs::read_dir(registry)? {
        flags.push(format!(
            "--remap-path-prefix={}=crates",
            index?.path().display()
        ));
    }
    let mut command = Command::new("rustup");
    command
        .args([
            "run",
            RUST,
            "cargo",
            verb,
            "--quiet",
            "--package",
            "gputrace-ebpf",
        ])
        .args([
            "--features",
            "programs",
            "--profile",
            "ebpf",
            "--target",
            TARGET,
        ])
        .args(["-Zbuild-std=core", "--target-dir"])
        .arg(paths::target().join("bpf"))
        .current_dir(paths::workspace())
        // An incremental build gives other code.
        .env("CARGO_INCREMENTAL", "0")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain.library_source)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}
