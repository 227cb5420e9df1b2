//! The programs, the hitches that are planted in each, and what `why` should say of them.

pub struct Hitch {
    /// As the program or `outside.sh` knows it.
    pub kind: &'static str,
    /// Any of these is right.
    pub causes: &'static [&'static str],
    /// The sentence has one of these words, or the activity is one of them.
    pub names: &'static [&'static str],
}

pub struct Program {
    pub name: &'static str,
    /// For a client in a guest: the call of `desktop.sh` that starts its compositor.
    pub compositor: Option<&'static str>,
    /// A shell runs these in a new folder. `$W` is the folder of the workloads.
    pub build: &'static str,
    pub command: &'static str,
    pub clean_up: &'static str,
    pub warm_up_s: u32,
    /// Its functions that run in every frame, and so are innocent.
    pub steady: &'static [&'static str],
    pub hitches: &'static [Hitch],
}

const fn hitch(
    kind: &'static str,
    causes: &'static [&'static str],
    names: &'static [&'static str],
) -> Hitch {
    Hitch {
        kind,
        causes,
        names,
    }
}

const SIGNAL: Hitch = hitch("signal", &["stopped"], &["signal"]);
const HOG: Hitch = hitch("hog", &["preempted"], &["encoder"]);
const SHADER: Hitch = hitch("shader", &["cpu"], &["shader-compile"]);
/// `--sched target` leaves the server unnamed.
const X_SERVER: Hitch = hitch("server-stop", &["compositor"], &["the display server"]);
const QUOTA: Hitch = hitch("quota", &["cpu-quota"], &["quota"]);
const FREEZER: Hitch = hitch("freezer", &["stopped"], &["freezer"]);

const PLAIN: Program = Program {
    name: "",
    compositor: None,
    build: "",
    command: "",
    clean_up: "",
    warm_up_s: 3,
    steady: &[],
    hitches: &[],
};

pub const ALL: [Program; 7] = [
    Program {
        name: "godot",
        build: "cp $W/godot/* .",
        command: "godot3-runner --audio-driver Dummy --path . -s game.gd",
        hitches: &[
            hitch("script", &["cpu"], &["script"]),
            hitch("image", &["cpu"], &["decoding"]),
            SHADER,
            hitch("save", &["lock"], &["compression"]),
            hitch("child", &["cpu"], &["md5sum"]),
            hitch("sleep", &["io"], &["asleep"]),
            hitch("font", &["cpu"], &["text-layout"]),
            hitch("regex", &["cpu"], &["pcre2"]),
            hitch("readback", &["cpu"], &["readback"]),
            HOG,
        ],
        ..PLAIN
    },
    Program {
        name: "wine",
        build: "x86_64-w64-mingw32-gcc -O2 -g -Wall -Wextra -Werror $W/direct3d.c -o game.exe -ld3d9
            export WINEPREFIX=$CACHE/wine-prefix WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=
            [ -d $WINEPREFIX ] || { /usr/lib/wine/wine64 wineboot -i; /usr/lib/wine/wineserver -w; }",
        command: "/usr/lib/wine/wine64 game.exe",
        clean_up: "/usr/lib/wine/wineserver -k",
        warm_up_s: 5,
        steady: &["simulate", "wined3d_cs"],
        // A wait in Wine is a futex or a read from its server, so either cause is right.
        hitches: &[
            hitch("loop", &["cpu"], &["find_paths"]),
            hitch("growth", &["cpu"], &["move_crowd"]),
            hitch("event", &["cpu", "lock"], &["bake_lights"]),
            hitch("lock", &["cpu", "lock"], &["rebuild_world"]),
            hitch("poll", &["cpu"], &["bake_lights"]),
            hitch("sleep", &["io"], &["await_login"]),
            hitch("faults", &["memory"], &["fill_arena"]),
            hitch("library", &["cpu"], &["library-loading", "load_plugin"]),
            hitch("pipe", &["cpu"], &["unpack_level"]),
            hitch("flush", &["io"], &["save_game"]),
            hitch("condition", &["cpu", "lock"], &["stream_chunk"]),
            hitch("registry", &["cpu"], &["read_settings"]),
            hitch("heap", &["cpu"], &["spawn_particles"]),
            hitch("threads", &["cpu", "memory"], &["spawn_jobs"]),
            hitch("yield", &["cpu"], &["pack_atlas"]),
            SIGNAL,
        ],
        ..PLAIN
    },
    Program {
        name: "jvm",
        build: "export PATH=/usr/lib/jvm/default-java/bin:$PATH CLASSPATH=/usr/share/java/lwjgl.jar:.
            javac -Xlint:all,-path -Werror -d . $W/Game.java",
        command: "java -Djava.library.path=/usr/lib/jni -XX:+PreserveFramePointer \
            -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Game",
        clean_up: "rm -f /tmp/perf-$(cat pid).map",
        warm_up_s: 4,
        hitches: &[
            hitch("collection", &["lock"], &["garbage-collection"]),
            hitch("loop", &["cpu"], &["findPaths"]),
            hitch("lock", &["lock"], &["buildChunk"]),
            hitch("save", &["cpu"], &["compression"]),
            hitch("monitor", &["lock"], &["profiles"]),
            hitch("socket", &["cpu"], &["buildChunk"]),
            hitch("process", &["lock"], &["sha1sum"]),
            hitch("regex", &["cpu"], &["filterChat", "Pattern"]),
            hitch("exceptions", &["cpu"], &["parseSaves", "exceptions"]),
            hitch("futures", &["lock"], &["buildChunk"]),
            hitch("journal", &["io"], &["writeJournal"]),
            hitch("queue", &["lock"], &["buildChunk"]),
            X_SERVER,
        ],
        ..PLAIN
    },
    Program {
        name: "mpv",
        command: "mpv --no-config --quiet --vo=gpu --gpu-sw --gpu-context=x11egl --gpu-dumb-mode=no \
            --input-ipc-server=mpv.socket av://lavfi:testsrc2=size=160x120:rate=60",
        hitches: &[
            hitch("video-shader", &["cpu"], &["shader-compile"]),
            SIGNAL,
            HOG,
            X_SERVER,
        ],
        ..PLAIN
    },
    Program {
        name: "chromium",
        // llvmpipe can free a fence while its own thread is still in `lp_fence_signal`, and the write
        // that follows makes Chromium's allocator end the GPU process. So it gets no such thread.
        build: "export LP_NUM_THREADS=0",
        // Recording needs root, as whom Chromium starts only without its sandbox.
        command: "chromium --no-sandbox --no-first-run --disable-quic --disable-background-networking \
            --disable-component-update --disable-sync --user-data-dir=profile --window-size=320,240 \
            --use-angle=gl --ignore-gpu-blocklist --disable-gpu-shader-disk-cache \
            '--js-flags=--perf-basic-prof --perf-basic-prof-path=/tmp --interpreted-frames-native-stack' \
            --app=file://$W/browser/game.html#$STUTTERS",
        warm_up_s: 10,
        hitches: &[
            hitch("script", &["cpu"], &["findPaths"]),
            hitch("layout", &["cpu"], &["measureMenu"]),
            SHADER,
            X_SERVER,
        ],
        ..PLAIN
    },
    Program {
        name: "sway",
        compositor: Some("start_sway"),
        command: "vkcube-wayland",
        warm_up_s: 4,
        hitches: &[
            hitch("server-stop", &["compositor"], &["sway"]),
            hitch("server-hog", &["compositor"], &["encoder"]),
            QUOTA,
            FREEZER,
        ],
        ..PLAIN
    },
    Program {
        name: "weston",
        // QEMU looks for finished fences every 10 ms, which is longer than Weston usually allows.
        compositor: Some("REPAINT_MS=15 start_weston"),
        command: "weston-simple-egl",
        warm_up_s: 4,
        hitches: &[
            hitch("server-stop", &["compositor"], &["weston"]),
            hitch("server-hog", &["compositor"], &["encoder"]),
            QUOTA,
            SIGNAL,
        ],
        ..PLAIN
    },
];
