//! Track events back into items. The writer never leaves two slices open on one track.

use anyhow::{Context, Result, bail, ensure};
use gputrace_proto::{TrackEvent, debug_annotation::Value as Stored, track_event::Type};
use rustc_hash::FxHashMap;

use super::intern::Interned;
use super::tracks::{Track, Tracks};
use crate::perfetto::category;
use crate::timeline::Fence;
use crate::timeline::{
    Block, Counter, Cut, Imported, Item, Job, JobId, JobKey, JobRef, Loss, Owner, ShortBlocks,
    Span, Stack, Submission, Text, ThreadId, TimeKey, Timing, Value, Wait, Waiter, WorkKind,
};
use crate::{Nanos, Pid, Tid, Time};

const MAX_OPEN_SLICES: usize = 1 << 16;
const MAX_ARGUMENTS: usize = 128;

#[derive(Default)]
pub struct Slices {
    open: FxHashMap<u64, Slice>,
}

/// Holds no ids, as a long job's slice outlasts its segment.
struct Slice {
    category: Text,
    name: Text,
    start: Time,
    end: Time,
    arguments: Vec<(Text, Value)>,
    stack: Option<Stack>,
    origin: Option<Stack>,
    flows_out: usize,
    /// Those that pass through its start, or end at its end.
    flows: Vec<u64>,
}

impl Slices {
    pub fn decode(
        &mut self,
        time: Time,
        event: TrackEvent,
        tracks: &Tracks,
        interned: &Interned,
    ) -> Result<Option<Item>> {
        let track = tracks.get(event.track_uuid())?;
        match event.r#type() {
            Type::Counter => {
                let track = track
                    .counter
                    .clone()
                    .context("a value is on a track of slices")?;
                Ok(Some(Item::Counter(Counter {
                    time,
                    track,
                    value: event.double_counter_value(),
                })))
            }
            Type::SliceBegin => {
                ensure!(
                    self.open.len() < MAX_OPEN_SLICES,
                    "more than {MAX_OPEN_SLICES} slices are open"
                );
                let slice = Slice::begin(time, &event, interned)?;
                let long = &*slice.category == category::JOB && slice.flag("long");
                let begun = long
                    .then(|| slice.job(track))
                    .transpose()?
                    .map(Item::JobBegun);
                self.open.insert(event.track_uuid(), slice);
                Ok(begun)
            }
            Type::SliceEnd => {
                let mut slice = self
                    .open
                    .remove(&event.track_uuid())
                    .context("a slice ends that never began")?;
                slice.add_arguments(&event, interned)?;
                slice.end = time.max(slice.start);
                slice.flows_out = event.flow_ids.len();
                slice.flows.extend(event.terminating_flow_ids);
                slice.into_item(track).map(Some)
            }
            // An instant is only where a flow ends.
            Type::Unspecified | Type::Instant => Ok(None),
        }
    }
}

impl Slice {
    fn begin(time: Time, event: &TrackEvent, interned: &Interned) -> Result<Self> {
        let mut slice = Self {
            category: interned.text(event.category_iids.first().copied().unwrap_or(0))?,
            name: interned.text(event.name_iid())?,
            start: time,
            end: time,
            arguments: Vec::with_capacity(event.debug_annotations.len()),
            stack: None,
            origin: None,
            flows_out: 0,
            flows: event.flow_ids.clone(),
        };
        slice.add_arguments(event, interned)?;
        Ok(slice)
    }

    fn add_arguments(&mut self, event: &TrackEvent, interned: &Interned) -> Result<()> {
        ensure!(
            self.arguments.len() + event.debug_annotations.len() <= MAX_ARGUMENTS,
            "a slice has more than {MAX_ARGUMENTS} arguments"
        );
        for annotation in &event.debug_annotations {
            let name = interned.text(annotation.name_iid())?;
            let value = match annotation.value.context("an argument has no value")? {
                Stored::StringValueIid(id) if &*name == "stack" => {
                    self.stack = Some(interned.stack(id)?);
                    continue;
                }
                Stored::StringValueIid(id) if &*name == "origin_stack" => {
                    self.origin = Some(interned.stack(id)?);
                    continue;
                }
                Stored::StringValueIid(id) => Value::Text(interned.text(id)?),
                Stored::BoolValue(flag) => Value::Flag(flag),
                Stored::UintValue(number) => Value::Integer(number as i64),
                Stored::IntValue(number) => Value::Integer(number),
                Stored::DoubleValue(number) => Value::Number(number),
                Stored::PointerValue(address) => Value::Address(address),
            };
            self.arguments.push((name, value));
        }
        Ok(())
    }

    fn into_item(self, track: &Track) -> Result<Item> {
        let (start, end) = (self.start, self.end);
        let thread = || match track.owner {
            Owner::Thread(thread) => Ok(thread),
            _ => bail!("a thread's slice is on another kind of track"),
        };
        Ok(match &*self.category {
            category::JOB => Item::Job(self.job(track)?),
            category::SUBMIT => Item::Submission(Box::new(Submission {
                job: JobId(self.required(JobKey::Job.name())?),
                thread: thread()?,
                start,
                end,
                stack: self.stack,
                origin: self.origin,
            })),
            category::WAIT => Item::Wait(Box::new(Wait {
                thread: thread()?,
                start,
                end,
                job: self.number(JobKey::Job.name()).map(JobId),
                waiter: (self.number("waiter").zip(self.time(TimeKey::JobStart))).map(
                    |(number, job_start)| Waiter {
                        number: number as u8,
                        job_start,
                    },
                ),
                cut: self.cut(),
                stack: self.stack,
            })),
            category::BLOCKED => {
                let waker = self.tid("waker");
                Item::Block(Box::new(Block {
                    thread: thread()?,
                    start,
                    end,
                    waker,
                    holder: self.tid("holder"),
                    cut: self.cut(),
                    stack: self.stack,
                }))
            }
            category::SHORT_BLOCKS => Item::ShortBlocks(Box::new(ShortBlocks {
                thread: thread()?,
                start,
                end,
                blocked_ns: Nanos(self.required("blocked_ns")?),
                stack: self.stack,
            })),
            category::LOSS => {
                let class = self.text("class").context("a loss has no class")?;
                Item::Loss(Loss::new(class.into(), self.required("count")?, start..end))
            }
            _ => Item::Span(Box::new(Span {
                owner: track.owner.clone(),
                category: self.category.into(),
                name: self.name,
                start,
                end,
                arguments: self
                    .arguments
                    .into_iter()
                    .map(|(name, value)| (name.into(), value))
                    .collect(),
                stack: self.stack,
                flows: self.flows,
            })),
        })
    }

    fn job(&self, track: &Track) -> Result<Box<Job>> {
        let thread = self
            .pid("pid")
            .zip(self.tid("tid"))
            .map(|(pid, tid)| ThreadId { pid, tid });
        let reference = |key: JobKey, pid| {
            let (id, pid) = (JobId(self.number(key.name())?), self.pid(pid));
            Some(JobRef { id, pid })
        };
        let timing = match self.text("timing").as_deref() {
            Some("measured") => Timing::Measured,
            _ if self.flag("end_is_upper_bound") => Timing::UpperBound,
            _ if self.flag("shared_end") => Timing::SharedEnd,
            _ => Timing::Estimated,
        };
        Ok(Box::new(Job {
            id: JobId(self.required(JobKey::Job.name())?),
            engine: track
                .engine
                .clone()
                .context("a job is not on an engine's track")?,
            name: self.name.clone(),
            fence: Fence {
                context: self.required("context")?,
                seqno: self.required("seqno")?,
            },
            submitted: thread.zip(self.time(TimeKey::Submitted)),
            handed: self.time(TimeKey::Handed),
            ready: self.time(TimeKey::Ready),
            start: self.start,
            end: self.end,
            timing,
            cut: self.cut(),
            internal: self.flag("internal"),
            error: self.number("error").unwrap_or(0) as i32,
            depends_on: reference(JobKey::DependsOn, "depends_on_pid"),
            behind: reference(JobKey::Behind, "behind_pid"),
            waiters: self.flows_out as u8,
            frame: self.number("frame"),
            imported: (timing == Timing::Measured)
                .then(|| self.imported())
                .flatten(),
        }))
    }

    /// An imported job's own arguments follow its `kind`.
    fn imported(&self) -> Option<Box<Imported>> {
        let kind = match &*self.text("kind")? {
            "copy" => WorkKind::Copy,
            _ => WorkKind::Kernel,
        };
        let tid = self.tid("tid").unwrap_or(Tid::NONE);
        let own = self
            .arguments
            .iter()
            .skip_while(|(key, _)| &**key != "kind");
        let own = own.filter(|(_, value)| matches!(value, Value::Integer(_) | Value::Number(_)));
        Some(Box::new(Imported {
            kind,
            thread: self.pid("pid").map(|pid| ThreadId { pid, tid }),
            arguments: own.cloned().collect(),
        }))
    }

    fn argument(&self, name: &str) -> Option<&Value> {
        self.arguments
            .iter()
            .find(|(key, _)| &**key == name)
            .map(|(_, value)| value)
    }

    fn number(&self, name: &str) -> Option<u64> {
        match self.argument(name)? {
            Value::Integer(number) => Some(*number as u64),
            _ => None,
        }
    }

    fn text(&self, name: &str) -> Option<Text> {
        match self.argument(name)? {
            Value::Text(text) => Some(text.clone()),
            _ => None,
        }
    }

    fn required(&self, name: &str) -> Result<u64> {
        self.number(name)
            .with_context(|| format!("a slice lacks its {name}"))
    }

    fn time(&self, key: TimeKey) -> Option<Time> {
        self.number(key.name()).map(Time)
    }

    fn pid(&self, name: &str) -> Option<Pid> {
        self.number(name).map(|id| Pid(id as u32))
    }

    fn tid(&self, name: &str) -> Option<Tid> {
        self.number(name).map(|id| Tid(id as u32))
    }

    fn flag(&self, name: &str) -> bool {
        self.argument(name) == Some(&Value::Flag(true))
    }

    fn cut(&self) -> Cut {
        Cut {
            start: self.flag("cut_start"),
            end: self.flag("cut_end"),
        }
    }
}
