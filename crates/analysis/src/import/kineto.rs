//! The traces of PyTorch's profiler, which Kineto writes in Chrome's JSON format.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use gputrace_trace::text::shorten;
use gputrace_trace::{Category, Nanos, Pid, Text, ThreadId, Tid, Time, WorkKind};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer};
use serde_json::value::RawValue;

use super::json::{self, Name};
use super::kinds::Foreign;
use super::rows::{AgentId, Call, LARGEST_TASK, LATEST, Row, Shape, Shared, Sizes, Work};
use super::run::{Form, Run};

/// Categories that only repeat what other events say, or that are the profiler's own.
const REDUNDANT: [&str; 4] = ["trace", "gpu_user_annotation", "cuda_sync", "overhead"];
/// Further kinds of events that are left out count as one.
const MAX_REASONS: usize = 16;
/// The most threads with ids that Linux cannot have given.
const MAX_STAND_INS: usize = 1 << 20;

/// A value whose type depends on the event and on PyTorch's version.
type Raw = Option<Box<RawValue>>;

#[derive(Deserialize)]
struct Event {
    ph: Option<Name>,
    cat: Option<Name>,
    name: Option<Name>,
    pid: Raw,
    tid: Raw,
    ts: Raw,
    dur: Raw,
    args: Option<Arguments>,
}

#[derive(Default, Deserialize)]
struct Arguments {
    name: Raw,
    correlation: Raw,
    device: Raw,
    stream: Raw,
    grid: Raw,
    block: Raw,
    bytes: Raw,
    #[serde(rename = "shared memory")]
    shared_memory: Raw,
}

#[derive(Deserialize)]
pub struct Properties {
    id: Option<u32>,
    name: Option<Name>,
}

#[derive(Deserialize)]
pub struct Distributed {
    pub rank: Option<i64>,
}

#[derive(Default)]
pub struct Events {
    run: Run,
    shared: Shared,
    /// By the text of the pid, and of the tid for a thread.
    names: FxHashMap<(String, Option<String>), String>,
    stand_ins: FxHashMap<String, u32>,
    left_out: BTreeMap<String, u64>,
    count: usize,
}

impl<'de> Deserialize<'de> for Events {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        let mut events = Self::default();
        json::each(parser, |event| {
            events.count += 1;
            let number = events.count;
            events.add(event).with_context(|| format!("event {number}"))
        })?;
        Ok(events)
    }
}

/// Old versions write ids as strings.
fn text(value: &Raw) -> Option<&str> {
    Some(value.as_ref()?.get().trim_matches('"'))
}

fn parsed<T: DeserializeOwned>(value: &Raw) -> Option<T> {
    serde_json::from_str(value.as_ref()?.get()).ok()
}

/// A field that need not be there, but is a whole number if it is.
fn integer(name: &str, value: &Raw) -> Result<Option<i64>> {
    let parse = |text: &str| {
        (text.strip_suffix(".0").unwrap_or(text).parse().ok())
            .with_context(|| format!("its {name} is `{}`, not a whole number", shorten(text, 40)))
    };
    text(value).map(parse).transpose()
}

/// Microseconds as nanoseconds. They can have 19 digits, which is more than an `f64` holds.
pub(super) fn nanoseconds(text: &str) -> Option<i64> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (sign, whole) = whole
        .strip_prefix('-')
        .map_or((1, whole), |rest| (-1, rest));
    let fraction = fraction.get(..fraction.len().min(18))?;
    let mut value = (!whole.is_empty()).then_some(0i128)?;
    for digit in whole.chars().chain(fraction.chars()) {
        value = value
            .checked_mul(10)?
            .checked_add(digit.to_digit(10)?.into())?;
    }
    let shift = i32::from(exponent.parse::<i16>().ok()?) + 3 - fraction.len() as i32;
    let scale = 10i128.checked_pow(shift.unsigned_abs())?;
    let ns = match shift {
        0.. => value.checked_mul(scale)?,
        _ => value.checked_add(scale / 2)? / scale,
    };
    (sign * ns).try_into().ok()
}

/// Python names a method with its object's address, which would give each object its own scope.
fn without_address(name: &str) -> Cow<'_, str> {
    match name.rsplit_once(" at 0x") {
        Some((head, _)) if name.starts_with('<') && name.ends_with('>') => {
            format!("{head}>").into()
        }
        _ => name.into(),
    }
}

impl Events {
    fn add(&mut self, mut event: Event) -> Result<()> {
        let [phase, mut category, name] = [&mut event.ph, &mut event.cat, &mut event.name]
            .map(|name| name.take().unwrap_or_default().0);
        let arguments = event.args.take().unwrap_or_default();
        category.make_ascii_lowercase();
        match &*phase {
            "X" if !REDUNDANT.contains(&&*category) => {}
            "M" => {
                self.add_name(&name, &event, &arguments);
                return Ok(());
            }
            // Flows, instants and counters have no length.
            "X" | "s" | "t" | "f" | "i" | "I" | "C" => return Ok(()),
            _ => {
                self.leave_out(format!("of the phase `{}`", shorten(&phase, 8)));
                return Ok(());
            }
        }
        let runtime = if name.starts_with("hip") {
            "hip"
        } else {
            "cuda"
        };
        // The shorter names are those before PyTorch 1.13.
        let role = match &*category {
            "kernel" => Err(WorkKind::Kernel),
            "gpu_memcpy" | "gpu_memset" | "memcpy" | "memset" => Err(WorkKind::Copy),
            "cpu_op" | "operator" => Ok(("operator", Category::Scope)),
            "user_annotation" => Ok(("annotation", Category::Scope)),
            "python_function" => Ok((super::PYTHON, Category::Function)),
            "cuda_runtime" | "cuda_driver" | "runtime" => Ok((runtime, Category::Api)),
            "xpu_runtime" | "xpu_driver" => Ok(("xpu", Category::Api)),
            other => {
                self.leave_out(format!("of the category `{}`", shorten(other, 40)));
                return Ok(());
            }
        };
        let Some(time) = time(&event)? else {
            self.leave_out("with no start or a negative length".into());
            return Ok(());
        };
        let correlation = || -> Result<u64> {
            Ok(integer("correlation", &arguments.correlation)?.unwrap_or(0) as u64)
        };
        let row = match role {
            Ok((group, category)) => {
                let can_launch = category == Category::Api;
                let describe = || (group.into(), category, can_launch);
                let callee = (self.shared).callee([group, &without_address(&name)], describe);
                let thread = ThreadId {
                    pid: Pid(self.task(text(&event.pid).context("it has no pid")?)?),
                    tid: Tid(self.task(text(&event.tid).context("it has no tid")?)?),
                };
                let correlation = if can_launch { correlation()? } else { 0 };
                Row::Call(Call::new(callee, thread, correlation, time))
            }
            Err(kind) => {
                ensure!(!name.is_empty(), "it has no name");
                let shape = shape(kind, self.shared.name(&name), &event, &arguments)?;
                Row::Work(Work::new(self.shared.shape(shape), correlation()?, time))
            }
        };
        self.run.add(row);
        Ok(())
    }

    fn add_name(&mut self, kind: &str, event: &Event, arguments: &Arguments) {
        let tid = match kind {
            "process_name" => None,
            "thread_name" => text(&event.tid).map(Into::into),
            _ => return,
        };
        if let Some((pid, name)) = text(&event.pid).zip(parsed::<Name>(&arguments.name)) {
            // Kineto writes `thread 6240 (python3)`.
            let inner = || {
                name.0
                    .strip_prefix("thread ")?
                    .split_once(" (")?
                    .1
                    .strip_suffix(')')
            };
            (self.names).insert((pid.into(), tid), inner().unwrap_or(&name.0).into());
        }
    }

    fn leave_out(&mut self, mut reason: String) {
        if self.left_out.len() >= MAX_REASONS && !self.left_out.contains_key(&reason) {
            reason = "of other kinds".into();
        }
        *self.left_out.entry(reason).or_default() += 1;
    }

    /// Kineto gives some threads their pthread's address as an id. Those get one past Linux's last.
    fn task(&mut self, id: &str) -> Result<u32> {
        if let Some(id) = self.known_task(id) {
            return Ok(id);
        }
        ensure!(
            self.stand_ins.len() < MAX_STAND_INS,
            "there are too many threads"
        );
        let stand_in = LARGEST_TASK + 1 + self.stand_ins.len() as u32;
        self.stand_ins.insert(id.into(), stand_in);
        Ok(stand_in)
    }

    fn known_task(&self, id: &str) -> Option<u32> {
        let own = id.strip_suffix(".0").unwrap_or(id).parse().ok();
        (own.filter(|&id| id <= LARGEST_TASK)).or_else(|| self.stand_ins.get(id).copied())
    }

    /// The events' times count from `base`, or else from 1970.
    pub fn into_run(
        mut self,
        base: Option<u64>,
        rank: Option<i64>,
        gpus: &[Properties],
    ) -> Result<Run> {
        let mut run = std::mem::take(&mut self.run);
        if run.rows() == 0 {
            bail!(Foreign(
                "a Chrome trace without any operator, call or kernel of PyTorch's profiler"
            ));
        }
        let base = base.unwrap_or(0);
        let end = run.time().map_or(Time::ZERO, |time| time.end);
        ensure!(end + Nanos(base) <= LATEST, "its times are too large");
        run.shift(base as i64);
        (run.form, run.rank) = (Form::Pytorch, rank.filter(|&rank| rank >= 0));

        // The calls of threads that began before the profiler have 0 as both ids.
        let pid = run
            .calls
            .iter()
            .map(|call| call.thread.pid)
            .find(|&pid| pid != Pid::NONE);
        run.named_pid = pid.or(Some(Pid(LARGEST_TASK)));
        for call in run
            .calls
            .iter_mut()
            .filter(|call| call.thread.pid == Pid::NONE)
        {
            call.thread.pid = pid.unwrap_or(Pid(LARGEST_TASK));
        }
        let threads: FxHashSet<_> = run.threads().collect();
        let pids: FxHashSet<_> = threads.iter().map(|thread| thread.pid).collect();
        for ((pid, tid), name) in &self.names {
            let tid = tid
                .as_ref()
                .map_or(Some(0), |tid| self.known_task(tid).filter(|&id| id != 0));
            if let Some((pid, tid)) = self.known_task(pid).zip(tid)
                && let id = (ThreadId {
                    pid: Pid(pid),
                    tid: Tid(tid),
                })
                && pid != 0
                && (threads.contains(&id) || (tid == 0 && pids.contains(&id.pid)))
            {
                run.names.push((id, self.shared.name(name)));
            }
        }
        run.names.sort();

        let named = gpus
            .iter()
            .filter_map(|gpu| Some((gpu.id?, gpu.name.as_ref()?.0.clone())));
        run.gpu_names = named.collect();
        let note = |(reason, count)| format!("events {reason} are left out ({count})");
        run.notes = self.left_out.into_iter().map(note).collect();
        Ok(run)
    }
}

/// `None` for an event whose times the profiler did not get.
fn time(event: &Event) -> Result<Option<Range<Time>>> {
    let [start, length] = [("ts", &event.ts), ("dur", &event.dur)].map(|(name, value)| {
        let text = text(value).with_context(|| format!("it has no {name}"))?;
        nanoseconds(text).with_context(|| {
            format!(
                "its {name} is `{}`, not a time in microseconds",
                shorten(text, 40)
            )
        })
    });
    let (start, length) = (start?, length?);
    Ok((start > 0 && length >= 0).then(|| Time(start as u64)..Time(start as u64 + length as u64)))
}

fn shape(kind: WorkKind, name: Text, event: &Event, arguments: &Arguments) -> Result<Shape> {
    // A GPU stands as a process, and a stream as its thread.
    let either =
        |name, own: &Raw, other: &Raw| integer(name, if own.is_some() { own } else { other });
    let device = either("device", &arguments.device, &event.pid)?.and_then(|id| id.try_into().ok());
    let stream = either("stream", &arguments.stream, &event.tid)?.unwrap_or(0);
    let mut details = vec![("stream", stream)];
    let sizes = [&arguments.grid, &arguments.block].map(parsed::<[i64; 3]>);
    if let [Some(grid), Some(block)] = sizes {
        // Kineto counts a grid in blocks, and the trace in work-items.
        let items = (0..3).map(|axis| grid[axis].saturating_mul(block[axis]));
        details.extend(Sizes::GRID.into_iter().zip(items));
        details.extend(Sizes::WORKGROUP.into_iter().zip(block));
    }
    details.extend(parsed(&arguments.shared_memory).map(|bytes| ("lds_bytes", bytes)));
    details.extend(parsed(&arguments.bytes).map(|bytes| ("bytes", bytes)));
    Ok(Shape {
        kind,
        name,
        agent: AgentId::Gpu(device.context("it names no device")?),
        queue: stream as u64,
        details,
    })
}
