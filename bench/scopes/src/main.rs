//! `gputrace-bench-scopes GPUTRACE REPEATS`, as root: prints the nanoseconds that a scope costs its thread
//! in each of several repeats, as JSON. `docs/overhead.md` has the method.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

/// A repeat's figure is the median of its bursts.
const BURSTS: usize = 21;
/// As many as a busy frame has. Each profiler's ring holds several bursts.
const RECORDED: u32 = 4000;
const IDLE: u32 = 1_000_000;
const FRAME: Duration = Duration::from_millis(16);

type Case = (&'static str, fn(u32));

static FLAG: AtomicBool = AtomicBool::new(false);

/// The same for every case: a function that is not inlined, with a scope around a trivial body.
macro_rules! case {
    ($name:literal, $($scope:tt)*) => {{
        #[inline(never)]
        fn timed(number: u32) {
            $($scope)*
            black_box(number);
        }
        ($name, |count| (0..count).for_each(timed))
    }};
}

#[cold]
#[inline(never)]
fn flag_was_set() {
    black_box(());
}

const WITH_TRACER: [Case; 3] = [
    case!("gputrace", gputrace_sdk::scope!("bench", "recorded");),
    case!("microprofile", microprofile::scope!("bench", "recorded", 0);),
    case!("Tracy", let _zone = tracy_client::span!("recorded");),
];
const WITHOUT_TRACER: [Case; 2] = [
    case!("gputrace alone", gputrace_sdk::scope!("bench", "idle");),
    case!(
        "a flag test",
        if FLAG.load(Relaxed) {
            flag_was_set()
        }
    ),
];

fn thread_ns() -> f64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    now.tv_sec as f64 * 1e9 + now.tv_nsec as f64
}

/// The cases take turns, and each is first in turn.
fn repeat(cases: &[Case], count: u32, between: fn(), results: &mut BTreeMap<&str, Vec<f64>>) {
    let mut bursts = vec![Vec::new(); cases.len()];
    for burst in 0..BURSTS {
        between();
        for index in (burst..burst + cases.len()).map(|turn| turn % cases.len()) {
            let start = thread_ns();
            cases[index].1(count);
            bursts[index].push((thread_ns() - start) / f64::from(count));
        }
    }
    for ((name, _), mut bursts) in cases.iter().zip(bursts) {
        bursts.sort_by(f64::total_cmp);
        let rounded = (bursts[BURSTS / 2] * 1000.0).round() / 1000.0;
        results.entry(name).or_default().push(rounded);
    }
}

fn attach(gputrace: &str) -> Child {
    let mut tracer = Command::new(gputrace)
        .args("record --sched none -e cpu:off -e blocking:off -o - -p".split(' '))
        .arg(std::process::id().to_string())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .expect("cannot run gputrace");
    while !gputrace_sdk::is_active() {
        let ended = tracer.try_wait().expect("the tracer is our child");
        assert!(ended.is_none(), "{:?}", tracer.wait_with_output());
        sleep(FRAME);
    }
    tracer
}

/// Returns what the tracer printed.
fn detach(tracer: Child) -> String {
    // SAFETY: the call takes no pointer, and the child is not yet reaped.
    unsafe { libc::kill(tracer.id() as i32, libc::SIGINT) };
    let output = tracer.wait_with_output().expect("the tracer is our child");
    assert!(output.status.success(), "{output:?}");
    assert!(!gputrace_sdk::is_active());
    String::from_utf8_lossy(&output.stderr).into()
}

fn main() {
    let [_, gputrace, repeats] = &Vec::from_iter(std::env::args())[..] else {
        panic!("usage: gputrace-bench-scopes GPUTRACE REPEATS");
    };
    // microprofile opens a web server on every interface.
    // SAFETY: the call takes no pointer.
    let isolated = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
    assert!(isolated, "run it as root");
    FLAG.store(black_box(false), Relaxed);
    let _tracy = tracy_client::Client::start();
    microprofile::init();
    microprofile::set_enable_all_groups(true);
    // microprofile takes up a new group at the end of a frame.
    WITH_TRACER.iter().for_each(|case| case.1(1));
    let end_frame = || {
        microprofile::flip();
        sleep(FRAME);
    };
    let mut results = BTreeMap::new();
    let repeats: u32 = repeats.parse().expect("REPEATS is a number");
    for _ in 0..repeats {
        repeat(&WITHOUT_TRACER, IDLE, || {}, &mut results);
        let tracer = attach(gputrace);
        repeat(&WITH_TRACER, RECORDED, end_frame, &mut results);
        let messages = detach(tracer);
        // A dropped scope is cheaper than a recorded one, so a loss voids the figures. A single
        // round only shows that the benchmark runs, and may be on a busy machine.
        assert!(
            repeats == 1 || messages.contains("nothing was lost"),
            "{messages}"
        );
    }
    println!("{results:?}");
}
