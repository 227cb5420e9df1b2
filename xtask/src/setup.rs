//! Installs whatever the tests need and this machine lacks.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::Result;

use crate::command::{cargo, output};
use crate::guest::{self, Kernel};
use crate::{apt, cache, ebpf, perfetto};

/// What a Debian package is needed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Lint,
    /// Tests on the host. Guests run the host's programs, so their tests can use these too.
    Host,
    /// Booting a guest, and running OpenGL in it.
    Boot,
    /// Tests in guests.
    Guest,
    Bench,
}

/// Every Debian package that the linters and tests use, apart from the eBPF toolchain's.
#[rustfmt::skip]
const PACKAGES: &[(Purpose, &[&str])] = &[
    (Purpose::Lint, &["clang-format-22", "cppcheck", "shellcheck", "checkstyle", "python3-pip", "nodejs", "npm"]),
    (Purpose::Lint, &["mypy", "pyflakes3"]),
    // Workloads.
    (Purpose::Host, &["gcc", "g++", "libc6-dev", "libdrm-dev"]),
    // `go tool pprof`.
    (Purpose::Host, &["golang-go"]),
    // A terminal for `top`, and a client for its metrics.
    (Purpose::Host, &["tmux", "curl"]),
    // Programs to unwind, the tools that split their symbols, and perf to compare with.
    (Purpose::Host, &["gcc-multilib", "dwz", "xz-utils", "python3", "linux-perf", "libc6-dbg"]),
    (Purpose::Host, &["glmark2-es2-x11", "libgl1-mesa-dri", "libegl1", "libgles2", "xvfb", "xauth"]),
    // A mount like an AppImage's, and the client that fetches debug files.
    (Purpose::Host, &["squashfuse", "squashfs-tools", "libdebuginfod1"]),
    // Static probes, bpftrace to compare with, and what ROCm's libraries link to.
    (Purpose::Host, &["systemtap-sdt-dev", "bpftrace", "libllvm15", "libnuma1", "libdrm-amdgpu1", "libelf1"]),
    // Windows programs, with DWARF or a PDB.
    (Purpose::Host, &["wine64", "gcc-mingw-w64-x86-64-win32", "clang-14", "lld"]),
    // Captures to import, and what packs them.
    (Purpose::Host, &["trace-cmd", "zstd"]),
    // Perfetto's trace processor and UI.
    (Purpose::Host, &["nodejs", "npm", "python3-pip", "chromium", "fonts-dejavu-core"]),
    // A newer QEMU runs the guests, on the libraries that this one brings.
    (Purpose::Boot, &["qemu-system-x86", "busybox-static", "kmod", "xz-utils", "debian-archive-keyring"]),
    // OpenGL, on both sides of virtio-gpu.
    (Purpose::Boot, &["qemu-system-gui", "xvfb", "glmark2-es2-drm", "libgl1-mesa-dri", "libgl1", "libegl1", "libgles2"]),
    // Frames, drawn on the CPU.
    (Purpose::Host, &["xvfb", "glmark2-x11", "glmark2-es2-x11", "vulkan-tools", "mesa-vulkan-drivers", "libgl1-mesa-dri", "libgl1", "libegl1", "libgles2"]),
    // Programs with windows of many kinds, a peer that logs frames, and programs to plant hitches in.
    (Purpose::Host, &["weston", "libwayland-dev", "libsdl2-tests", "mangohud"]),
    (Purpose::Host, &["godot3-runner", "default-jdk", "liblwjgl-java", "x11-xserver-utils", "mpv", "socat"]),
    (Purpose::Guest, &["sway", "seatd", "xwayland"]),
    // Building modules.
    (Purpose::Guest, &["make", "gcc-12", "libelf1"]),
    // Workloads on Mesa's own OpenGL and Vulkan drivers.
    (Purpose::Host, &["libegl-dev", "libgles-dev", "libvulkan-dev", "mesa-vulkan-drivers"]),
    // Programs that the tests run.
    (Purpose::Host, &["sudo"]),
    (Purpose::Guest, &["linux-perf"]),
    // Peers, and what they need.
    (Purpose::Bench, &["linux-perf", "trace-cmd", "time", "procps"]),
];

pub fn install_packages(purposes: &[Purpose]) -> Result<()> {
    let mut packages: Vec<&str> = PACKAGES
        .iter()
        .filter(|(purpose, _)| purposes.contains(purpose))
        .flat_map(|(_, names)| names.iter().copied())
        .collect();
    packages.sort_unstable();
    packages.dedup();
    apt::install(&packages)
}

/// What the linters, the unit tests and the tests on the host need.
pub fn quick() -> Result<()> {
    install_packages(&[Purpose::Lint, Purpose::Host])?;
    prometheus()?;
    rocm_runtimes()?;
    smi()?;
    pythons()?;
    cargo_deny()?;
    install_perfetto()
}

/// What every test needs.
pub fn full() -> Result<()> {
    install_packages(&[
        Purpose::Lint,
        Purpose::Host,
        Purpose::Boot,
        Purpose::Guest,
        Purpose::Bench,
    ])?;
    prometheus()?;
    rocm_runtimes()?;
    smi()?;
    pythons()?;
    cargo_deny()?;
    together(&[&install_perfetto, &install_guests, &|| {
        ebpf::install_toolchain().map(drop)
    }])
}

/// Runs `jobs` at once, so that some download while others compile.
pub fn together(jobs: &[&(dyn Fn() -> Result<()> + Sync)]) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = jobs.iter().map(|job| scope.spawn(job)).collect();
        threads.into_iter().try_for_each(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

/// The folder of `prometheus` and `promtool`. Debian's package is only unpacked, as installing it
/// would start a server.
pub fn prometheus() -> Result<PathBuf> {
    let root = cache::install_once("prometheus", |stage| {
        apt::Archive::open(apt::Suite::Bookworm)?.unpack(&["prometheus".into()], stage)
    })?;
    Ok(root.join("usr/bin"))
}

/// The `usr` folder of HIP, HSA and ROCTX with their headers. They are only unpacked, as HIP's
/// headers depend on a whole compiler. Debian 12 has no ROCTX.
pub fn rocm_runtimes() -> Result<PathBuf> {
    let root = cache::install_once("rocm-runtimes", |stage| {
        let unpack = |suite, names: &str| {
            let names: Vec<_> = names.split(' ').map(String::from).collect();
            apt::Archive::open(suite)?.unpack(&names, stage)
        };
        unpack(
            apt::Suite::Bookworm,
            "libamdhip64-5 libamdhip64-dev libamd-comgr2 libhsa-runtime64-1 libhsa-runtime-dev libhsakmt1",
        )?;
        unpack(apt::Suite::Trixie, "libroctx64-4 libroctx-dev")
    })?;
    Ok(root.join("usr"))
}

/// conda-forge's build takes seconds to install, and compiling it minutes.
pub fn cargo_deny() -> Result<PathBuf> {
    const VERSION: &str = "0.19.0";
    let root = cache::install_once(&format!("cargo-deny-{VERSION}"), |stage| {
        from_conda(&format!("cargo-deny={VERSION}"), stage).or_else(|_| {
            let words = [
                "install",
                "--debug",
                "--locked",
                "cargo-deny",
                "--version",
                VERSION,
                "--root",
            ];
            output(cargo().args(words).arg(stage)).map(drop)
        })
    })?;
    Ok(root.join("bin/cargo-deny"))
}

/// The folder from which Python imports the linter of Godot 3's scripts.
pub fn gdtoolkit() -> Result<PathBuf> {
    cache::install_once("gdtoolkit-3.6.0", |stage| {
        let words = "-m pip install --quiet gdtoolkit==3.6.0 setuptools<80 --target".split(' ');
        output(Command::new("python3").args(words).arg(stage)).map(drop)
    })
}

/// Installs one conda-forge package, without its dependencies, in the empty folder `prefix`.
pub fn from_conda(package: &str, prefix: &Path) -> Result<()> {
    std::fs::remove_dir(prefix)?;
    let words = "create --yes --no-deps -c conda-forge --prefix".split(' ');
    output(
        Command::new("micromamba")
            .args(words)
            .arg(prefix)
            .arg(package),
    )
    .map(drop)
}

/// The root of ROCm SMI and of AMD SMI's header. They are only unpacked, so that gputrace finds
/// neither unless a test shows it where.
pub fn smi() -> Result<PathBuf> {
    cache::install_once("smi", |stage| {
        let rocm_smi = ["librocm-smi64-1", "librocm-smi-dev"].map(String::from);
        apt::Archive::open(apt::Suite::Bookworm)?.unpack(&rocm_smi, stage)?;
        apt::Archive::open(apt::Suite::Trixie)?.unpack(&["libamd-smi-dev".into()], stage)
    })
}

/// An interpreter for each layout of Python's frames but that of Debian's 3.11.
pub fn pythons() -> Result<Vec<PathBuf>> {
    let install = |build: &str| {
        let root = cache::install_once(&format!("python-{build}"), |stage| {
            let minor = build.trim_start_matches("cp3").trim_end_matches('t');
            let builds = if minor < "13" { "cpython" } else { build };
            from_conda(&format!("python=3.{minor}.*=*_{builds}"), stage)
        })?;
        Ok(root.join("bin/python3"))
    };
    let builds = ["cp310", "cp312", "cp313", "cp314", "cp314t", "cp315"];
    builds.into_iter().map(install).collect()
}

fn install_perfetto() -> Result<()> {
    perfetto::ui_dir()?;
    perfetto::node_modules().map(drop)
}

fn install_guests() -> Result<()> {
    guest::install_qemu()?;
    Kernel::ALL
        .into_iter()
        .try_for_each(|kernel| guest::build_tree(kernel, &kernel.image()?).map(drop))
}
