use anyhow::Result;
use gputrace_tests::query_clean;

use super::Scene;

/// `split PROGRAM FILE` moves a program's symbols and DWARF into FILE, and `id_path PROGRAM` is
/// where they are looked for by build id.
pub const TOOLS: &str = r#"
    split() { mkdir -p "$(dirname "$2")"; objcopy --only-keep-debug "$1" "$2"; strip "$1"; }
    id_path() { readelf -n "$1" | sed -En 's|.*Build ID: (..)(.*)|.build-id/\1/\2.debug|p'; }
"#;

#[test]
#[ignore = "needs root and set-up"]
fn names_come_from_every_kind_of_file() -> Result<()> {
    let scene = Scene::new();
    scene
        .add("whole", "nested.c", &[])
        .add("cpp", "mangled.cpp", &[])
        .add("no-id", "nested.c", &["-Wl,--build-id=none"]);
    scene.shell(&format!(
        "{TOOLS}
        rustc -O -C symbol-mangling-version=v0 -C strip=debuginfo $SOURCES/mangled.rs -o rust
        for name in linked zstd mini stale shared twin; do cp whole $name; done
        split linked .debug/linked.debug; objcopy --add-gnu-debuglink=.debug/linked.debug linked
        objcopy --compress-debug-sections=zlib .debug/linked.debug
        objcopy --compress-debug-sections=zstd zstd
        split no-id no-id.debug; objcopy --add-gnu-debuglink=no-id.debug no-id
        split stale stale.debug; objcopy --add-gnu-debuglink=stale.debug stale; cp no-id.debug stale.debug
        split mini table; strip --strip-debug table; xz table; objcopy --add-section .gnu_debugdata=table.xz mini
        dwz -m common.debug -M common.debug shared twin"
    ));
    scene.record(
        "",
        "for name in whole linked zstd no-id stale mini shared cpp rust; do ./$name 50; done",
    );
    let profile = scene.profile("");
    profile.assert_has(&[
        "whole;_start;...;main;outer;inner;spin;",
        "linked;_start;...;main;outer;inner;spin;",
        "zstd;_start;...;main;outer;inner;spin;",
        "no-id;_start;...;main;outer;inner;spin;",
        "shared;_start;...;main;outer;inner;",
        "mini;_start;...;main;outer;inner;",
        "stale;stale+0x...;stale+0x",
        "cpp;...;main;engine::Mesh<float>::draw(int) const;spin",
        "rust;...;std::rt::lang_start_internal;...;<mangled::engine::Mesh<f32>>::draw;",
    ]);
    profile.assert_lacks("stale;...;inner;");

    let line = |mark| scene.shell(&format!("grep -n '{mark}' $SOURCES/nested.c | cut -d: -f1"));
    let lines = format!(
        "select count(distinct track_id) from slice where extract_arg(arg_set_id, 'debug.stack')
         glob '*usleep*inner (nested.c:{})?outer (nested.c:{})*'",
        line("the sleep").trim(),
        line("the call").trim()
    );
    let tables = query_clean(scene.path("gputrace.pftrace"), &[&lines])?;
    assert_eq!(tables[0].scalar::<i64>(), 5, "the programs with DWARF");
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_stripped_program_is_grouped_by_function_and_named_later() {
    let scene = Scene::new();
    scene.add("bare", "nested.c", &["-rdynamic"]);
    let address = |name| {
        let digits = scene.shell(&format!("nm bare | grep ' {name}$' | cut -d' ' -f1"));
        u64::from_str_radix(digits.trim(), 16).unwrap()
    };
    let unnamed = format!(
        "bare;_start;...;main;bare+{:#x};bare+{:#x};",
        address("outer"),
        address("inner")
    );
    scene.shell(&format!(
        "{TOOLS} split bare later/any/name; mkfifo later/fifo; mkdir empty"
    ));
    let advice = scene.record("", "./bare 50");
    assert!(advice.contains("missed most in bare"), "{advice}");
    let printed = scene.shell("$GPUTRACE report 2>&1");
    assert!(printed.contains(" no symbol in the file"), "{printed}");
    scene.profile("").assert_has(&[&unnamed]);
    scene
        .profile("--symbols later")
        .assert_has(&["bare;_start;...;main;outer;inner;"]);

    let complaint = |folder| {
        scene.shell(&format!(
            "$GPUTRACE report --symbols {folder} 2>&1 >/dev/null || true"
        ))
    };
    assert!(complaint("empty").contains("no file under --symbols has the build id"));
    assert!(complaint("absent").contains("cannot read the symbol folder absent"));
}

#[test]
#[ignore = "needs root and set-up"]
fn names_outlast_their_files_and_processes() {
    let scene = Scene::new();
    scene
        .add("first", "nested.c", &[])
        .add("second", "nested.c", &["-DVARIANT=_two"]);
    scene.record(
        "",
        "cp first deleted; ./deleted 400 deleted
        cp first renamed; ./renamed 400; cp second new; mv new renamed; ./renamed 50
        cp first rewritten; ./rewritten 50; sleep 1; cp second rewritten; ./rewritten 50
        for turn in {1..10}; do cp first brief; ./brief 10; rm brief; done",
    );
    scene.profile("").assert_has(&[
        "deleted;_start;...;main;outer;inner;",
        "renamed;_start;...;main;outer;inner;",
        "renamed;_start;...;main;outer_two;inner_two;",
        "rewritten;_start;...;main;outer_two;inner_two;",
        "brief;_start;...;main;outer;inner;",
    ]);
}

#[test]
#[ignore = "needs root and set-up"]
fn a_container_is_seen_through_its_own_root_and_ids() {
    let scene = Scene::new();
    scene.shell("mkdir -p root/{tmp,opt,usr}");
    scene
        .add("root/by-id", "nested.c", &["-static"])
        .add(
            "root/opt/by-link",
            "nested.c",
            &["-static", "-DVARIANT=_two"],
        )
        .add("root/generated", "generated.c", &["-static"]);
    scene.shell(&format!(
        "{TOOLS}
        split root/by-id root/debug/$(id_path root/by-id)
        split root/opt/by-link root/debug/opt/by-link.debug
        objcopy --add-gnu-debuglink=root/debug/opt/by-link.debug root/opt/by-link
        mkdir root/usr/lib; ln -s /debug root/usr/lib/debug"
    ));
    // Each container has ended, and its /tmp with it, before its last frames are named.
    scene.record(
        "",
        r#"for command in '/by-id 400' '/opt/by-link 400' /generated; do
            unshare --mount --pid --fork sh -c "mount -t tmpfs none root/tmp && exec chroot root $command"
        done"#,
    );
    let printed = scene.shell("$GPUTRACE report 2>&1");
    assert!(
        printed.contains(" generated code without a perf map entry"),
        "{printed}"
    );
    scene.profile("").assert_has(&[
        "by-id;_start;...;main;outer;inner;spin;",
        "by-link;_start;...;main;outer_two;inner_two;spin;",
        "generated;_start;...;main;run;early function;",
        "generated;_start;...;main;run;late function;",
        "generated;_start;...;main;run;[anonymous]+0x",
    ]);
}

#[test]
#[ignore = "needs root and set-up"]
fn the_tracer_works_inside_a_container() {
    let scene = Scene::new();
    scene
        .add("inside", "nested.c", &[])
        .add("nested", "nested.c", &[]);
    scene.shell(
        r#"unset ${!SUDO_*}; unshare --mount-proc --pid --fork $GPUTRACE record --sched target -- \
            sh -c './inside 50 & echo $! > pid; wait; unshare --pid --fork ./nested 50'"#,
    );
    let whole = "_start;...;main;outer;inner;";
    scene
        .profile("--pid $(cat pid)")
        .assert_has(&[&format!("inside;{whole}")]);
    scene.profile("").assert_has(&[&format!("nested;{whole}")]);
}
