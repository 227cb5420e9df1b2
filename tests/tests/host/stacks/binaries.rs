//! Programs that are built or run in other ways than the usual one.

use std::fs;

use super::Scene;
use super::symbols::TOOLS;

#[test]
#[ignore = "needs root and set-up"]
fn thirty_two_bit_code_is_unwound() {
    let scene = Scene::new();
    scene
        .add("plain", "nested.c", &["-m32"])
        .add("narrow", "unusual.c", &["-m32"]);
    scene.record(
        "",
        "./plain 300; for way in thread calls signal fiber; do ./narrow $way 100; done",
    );
    let profile = scene.profile("");
    profile.assert_share(
        "plain;...inner;",
        "plain;_start;...;main;outer;inner;",
        0.99,
    );
    profile.assert_share("narrow;...vsyscall;", "narrow;_start;...;main;", 0.5);
    profile.assert_has(&[
        "narrow;_start;...;main;in_calls;...;__kernel_vsyscall;",
        "narrow;_start;...;main;...;[signal];handler;leaf;",
        "narrow;_start;...;main;...;[signal];informed_handler;leaf;",
        "narrow;...;in_thread;leaf;",
        "narrow;...;in_fiber;leaf;",
    ]);
    profile.assert_lacks("narrow;[cut...;leaf;");
    assert!(
        scene
            .profile("--stacks off-cpu")
            .weight("plain;_start;...;inner;usleep;")
            >= 2_000_000
    );
}

#[test]
#[ignore = "needs root and set-up"]
fn unwind_tables_are_found_wherever_they_are() {
    let scene = Scene::new();
    scene
        .add("debug", "nested.c", &["-fno-asynchronous-unwind-tables"])
        .add("whole", "nested.c", &[])
        .add("unusual", "unusual.c", &[]);
    scene.shell(&format!(
        "{TOOLS} cp debug split; split split split.debug; objcopy --add-gnu-debuglink=split.debug split
        objcopy --compress-debug-sections=zlib split.debug
        cp whole headless; mkdir later; mv whole later/"
    ));
    // `e_shoff`, `e_shnum` and `e_shstrndx`, as sstrip leaves them.
    let mut bytes = fs::read(scene.path("headless")).unwrap();
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    fs::write(scene.path("headless"), bytes).unwrap();
    scene.record(
        "",
        "for name in debug split headless; do ./$name 50; done; ./unusual fiber 50; ./unusual untabled 50",
    );
    let profile = scene.profile("--symbols later");
    profile.assert_has(&[
        "debug;_start;...;main;outer;inner;",
        "split;_start;...;main;outer;inner;",
        "headless;_start;...;main;outer;inner;",
        "unusual;__start_context;in_fiber;leaf;",
        "unusual;_start;...;main;in_untabled;[unwound by scanning];kernel;",
    ]);
    profile.assert_lacks("...[unwound by scanning]...;inner;");
}

#[test]
#[ignore = "needs root and set-up"]
fn code_that_is_moved_to_other_memory_keeps_its_names() {
    const WHOLE: &str = "moved;_start;...;main;leaf;";
    let scene = Scene::new();
    scene
        .add("moved", "unusual.c", &[])
        .record("", "./moved moved 400");
    scene.profile("").assert_share("moved;", WHOLE, 0.95);
    scene.shell(
        "./moved moved 60000 & trap 'kill $!' EXIT
        until grep -q 'r-xp 00000000 00:00 0 *$' /proc/$!/maps; do sleep 0.01; done
        $GPUTRACE record --sched target -p $! -d 300ms",
    );
    scene.profile("").assert_share("moved;", WHOLE, 0.95);
}

#[test]
#[ignore = "needs root and set-up"]
fn a_go_program_has_names_and_whole_stacks_stripped_or_not() {
    const SOURCE: &str = "package main
var sum int
//go:noinline
func inner() { for i := 0; i < 1000000; i++ { sum += i } }
//go:noinline
func outer(done chan bool) { for i := 0; i < 200; i++ { inner() }; done <- true }
func main() { done := make(chan bool); go outer(done); <-done }";
    let scene = Scene::new();
    fs::write(scene.path("main.go"), SOURCE).unwrap();
    scene.shell("go build -o whole main.go; go build -ldflags '-s -w' -o bare main.go");
    scene.record("", "./whole; ./bare");
    let profile = scene.profile("");
    for name in ["whole", "bare"] {
        let whole = format!("{name};runtime.goexit...;main.outer;main.inner;");
        profile.assert_share(&format!("{name};...main.inner;"), &whole, 0.95);
    }
    let lines = scene.shell(
        "$GPUTRACE report -o cpu.pb.gz; go tool pprof -symbolize=none -top -lines -tagfocus process=bare cpu.pb.gz",
    );
    assert!(
        lines.contains("main.go:4") && lines.contains("main.go:6"),
        "{lines}"
    );
}

#[test]
#[ignore = "needs root and set-up"]
fn a_users_own_mount_gives_names_and_one_that_hangs_costs_only_its_own() {
    let scene = Scene::new();
    scene.shell("chmod 755 .; mkdir tree mount");
    scene
        .add("tree/app", "nested.c", &[])
        .add("beside", "nested.c", &[]);
    // The second program has its first pages in memory by the time that the server stops.
    let script = r#"
        mksquashfs tree image -quiet -no-progress
        setpriv --ruid 65534 --rgid 65534 --clear-groups squashfuse -f image mount & server=$!
        trap 'kill -CONT $server; kill $server $app' EXIT
        until grep -q " $PWD/mount " /proc/self/mounts; do kill -0 $server; sleep 0.01; done
        user='setpriv --reuid 65534 --regid 65534 --clear-groups'
        $GPUTRACE record --sched target -o works.pftrace -- $user mount/app 200
        $user mount/app 60000 & app=$!
        ./beside 60000 & beside=$!
        trap 'kill -CONT $server; kill $server $app $beside' EXIT
        sleep 0.3; kill -STOP $server
        timeout -s KILL 20 $GPUTRACE record --sched target -p $app,$beside -d 500ms"#;
    fs::write(scene.path("mounted"), script).unwrap();
    scene.shell("unset ${!SUDO_*}; unshare --mount bash -e mounted");
    let whole = "_start;...;main;outer;inner;";
    (scene.profile("works.pftrace")).assert_share("app;", &format!("app;{whole}"), 0.9);
    let profile = scene.profile("");
    profile.assert_share("beside;", &format!("beside;{whole}"), 0.95);
    profile.assert_has(&["app;...app+0x"]);
}
