//! `game [FRAMES]`: `game.c` in Rust.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::thread::{sleep, spawn};
use std::time::Duration;

use gputrace_sdk::{self as sdk, Format, count, counter, enter, exclude, last_frame, scope, span};

static ENEMIES: AtomicI64 = AtomicI64::new(0);

fn cpu_microseconds() -> i64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    now.tv_sec * 1_000_000 + now.tv_nsec / 1000
}

fn work(microseconds: i64) {
    let end = cpu_microseconds() + microseconds;
    while cpu_microseconds() < end {}
}

fn update() {
    scope!("game", "update");
    work(1000);
    for _ in 0..3 {
        scope!("physics", "step", color = 0x3070e0);
        count!("bodies", 10);
        work(1000);
    }
    exclude!("debug overlay");
    work(2000);
}

fn draw() {
    scope!("render", "draw");
    for pass in 0..2 {
        scope!("render", "pass {}", pass);
        work(500);
    }
}

fn save(wanted: bool) {
    scope!("game", "autosave", if wanted);
    if wanted {
        work(150_000);
        sdk::trigger("slow autosave");
    }
}

fn main() {
    let frames = std::env::args().nth(1);
    let frames = frames.map_or(40, |text| text.parse().expect("a number of frames"));
    sdk::group("physics", "simulation", 0x30a050);
    sdk::group("game", "simulation", 0xe0a030);
    sdk::configure_counter("memory/textures", Format::Bytes, Some(64 << 20));
    sdk::watch_counter("world/enemies", Some(&ENEMIES));
    let loading = span!("assets", "level {}", 1);
    let loader = spawn(move || {
        sdk::thread_name("background asset loader");
        let reading = enter!("assets", "read");
        sleep(Duration::from_millis(30));
        drop((reading, loading));
    });
    sdk::frame();
    for frame in 1..=frames {
        let steps = last_frame!("physics", "step");
        println!("{}", steps.map_or(-1, |time| time.as_nanos() as i64));
        update();
        draw();
        save(frame == 35);
        {
            scope!("game", "rest");
            sleep(Duration::from_millis(2));
        }
        ENEMIES.store(2 * frame, Relaxed);
        counter!("memory/textures").add(3 << 19);
        counter!("memory/textures").sub(1 << 19);
        counter!("world/time").set_float(frame as f64 / 4.0);
        sdk::frame();
    }
    loader.join().expect("the loader does not panic");
}
