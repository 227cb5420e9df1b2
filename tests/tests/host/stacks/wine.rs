use std::path::Path;

use gputrace_tests::quote;

use super::Scene;

/// Runs Debian's 64-bit Wine in a prefix, and waits for its helpers to end.
fn in_wine(prefix: &Path, script: &str) -> String {
    format!(
        "export WINEPREFIX={} WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= PATH=/usr/lib/wine:$PATH
        unset DISPLAY; trap 'wineserver64 -k; wineserver64 -w' EXIT
        {script}",
        quote(prefix)
    )
}

#[test]
#[ignore = "needs root and set-up"]
fn a_windows_program_shows_its_own_functions() {
    let scene = Scene::new();
    let prefix = xtask::cache::install_once("wine-prefix", |stage| {
        scene.shell(&in_wine(stage, "wine64 wineboot --init"));
        Ok(())
    });
    let prefix = prefix.unwrap();
    scene.shell(
        "x86_64-w64-mingw32-gcc -O2 -g -Wall -Werror $SOURCES/windows.c -o dwarf.exe
        x86_64-w64-mingw32-strip --strip-debug dwarf.exe -o coff.exe
        x86_64-w64-mingw32-strip dwarf.exe -o exports.exe
        clang-14 --target=x86_64-w64-mingw32 -O2 -g -gcodeview -fuse-ld=lld -s -Wl,--pdb=pdb.pdb \
            -L$(dirname $(x86_64-w64-mingw32-gcc -print-libgcc-file-name)) $SOURCES/windows.c -o pdb.exe
        cp pdb.exe later.exe; mkdir apart; mv later.exe apart/",
    );
    let programs = "for name in dwarf coff exports pdb apart/later; do wine64 $name.exe; done";
    scene.record("", &in_wine(&prefix, programs));
    let profile = scene.profile("");
    profile.assert_has(&[
        "dwarf.exe;RtlUserThreadStart;...;main;frame;update;physics;integrate;",
        "dwarf.exe;RtlUserThreadStart;...;main;frame;update;system_calls;...;[Wine system call];...NtYieldExecution;",
        "coff.exe;RtlUserThreadStart;...;main;frame;update;physics;",
        "exports.exe;RtlUserThreadStart;...;exports.exe+0x...;update;physics;",
        "pdb.exe;RtlUserThreadStart;...;frame...;update...;physics...;integrate",
    ]);
    profile.assert_lacks("exports.exe;...;update;update;");
    profile.assert_lacks("later.exe;...;frame");
    for function in ["physics", "system_calls"] {
        let (cut, all) = (
            format!("...[cut...;{function};"),
            format!("...;{function};"),
        );
        assert!(
            profile.weight(&cut) * 50 <= profile.weight(&all),
            "{}",
            profile.excerpt(&cut)
        );
    }
    scene
        .profile("--symbols .")
        .assert_has(&["later.exe;...;frame...;update...;physics...;integrate"]);
    let asleep =
        "coff.exe;RtlUserThreadStart;...;frame;update;system_calls;...Sleep...;[Wine system call];";
    assert!(scene.profile("--stacks off-cpu").weight(asleep) >= 15_000_000);
}
