//! GPU scopes from an application's own timestamps. The GPU is imaginary: each command takes 100 µs,
//! results come three frames late, and its clock has 20 bits of microseconds, so it wraps every second.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gputrace_sdk::{Queue, Timer, gpu_scope};

const BITS: u32 = 20;

#[derive(Clone)]
struct Gpu {
    switched_on: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    frame: u32,
    busy_until: u64,
    /// With the frame from which each can be read.
    results: HashMap<u32, (u32, u64)>,
}

impl Gpu {
    fn microseconds(&self) -> u64 {
        self.switched_on.elapsed().as_micros() as u64 + (1 << BITS) - 20_000
    }

    fn begin_frame(&self) {
        let mut state = self.state.lock().unwrap();
        (state.frame, state.busy_until) = (state.frame + 1, self.microseconds());
    }

    fn draw(&self, commands: u64) {
        self.state.lock().unwrap().busy_until += 100 * commands;
    }
}

impl Timer for Gpu {
    fn write(&self, _: *mut c_void, query: u32) {
        let mut state = self.state.lock().unwrap();
        let result = (state.frame + 3, state.busy_until % (1 << BITS));
        state.results.insert(query, result);
    }

    fn read(&self, query: u32) -> Option<u64> {
        let state = self.state.lock().unwrap();
        let &(ready, ticks) = state.results.get(&query)?;
        (state.frame >= ready).then_some(ticks)
    }

    fn reset(&self, query: u32) {
        self.state.lock().unwrap().results.remove(&query);
    }

    fn now(&self) -> Option<u64> {
        Some(self.microseconds() % (1 << BITS))
    }
}

fn main() {
    let gpu = Gpu {
        switched_on: Instant::now(),
        state: Arc::default(),
    };
    let queue = Queue::new("imaginary", gpu.clone(), 1000.0, BITS);
    for frame in 0..23 {
        gpu.begin_frame();
        // SAFETY: this timer has no use for a native command buffer.
        let commands = unsafe { queue.commands(std::ptr::null_mut()) };
        {
            gpu_scope!(commands, "render", "scene");
            for pass in 1..=2 {
                gpu_scope!(commands, "render", "pass {}", pass);
                gpu.draw(pass);
            }
            gpu.draw(4);
        }
        if frame < 20 {
            commands.submit();
        }
        queue.collect();
        std::thread::sleep(Duration::from_millis(2));
        gputrace_sdk::frame();
    }
}
