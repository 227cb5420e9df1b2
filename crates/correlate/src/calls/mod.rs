//! Probed functions, runtime calls and static probes, as spans.
//!
//! A return belongs to the entry that had the same stack pointer. A call that the stack pointer
//! has risen above is over, unless its thread has only switched to another stack.

mod ranges;
pub mod rocm;
mod suspended;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use gputrace_ebpf::call::CallRecord;
use gputrace_ebpf::record::{StackRecord, flag, kind};
use gputrace_trace::text::kernel_text;
use gputrace_trace::{
    Category, Item, Key, Loss, LossClass, Owner, Pid, Span, Stack, Text, ThreadId, Time, Value,
};
use rustc_hash::FxHashMap;

use self::ranges::Ranges;
use self::rocm::{Api, Kernels, Role};
use self::suspended::Suspended;
use crate::thread_of;

/// Deeper calls are counted, and cut to no length.
const MAX_DEPTH: usize = 1 << 15;
/// A stack pointer further off is on another stack, and says nothing about this one.
const STACK_BYTES: u64 = 8 << 20;

/// What a number in the records stands for.
#[derive(Debug)]
pub struct Function {
    pub id: u16,
    pub name: Text,
    pub group: Text,
    pub kind: Kind,
    /// It may end by jumping to another function.
    pub tail_calls: bool,
    /// One call may pass its entry more than once.
    pub loops: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Plain,
    Runtime(&'static Api),
    Static(Vec<Format>),
    /// Only tells of exceptions or `longjmp`s.
    Unwinder,
}

/// How to read a static probe's argument. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Signed(u8),
    Unsigned(u8),
    Float(u8),
    Text,
    Unknown,
}

#[derive(Clone)]
struct Open {
    function: Arc<Function>,
    sp: u64,
    return_address: u64,
    end_probed: bool,
    /// A kernel whose handle the call will give.
    looked_up: Option<Text>,
    /// Its end is the last time at which the call was known to be under way.
    span: Box<Span>,
}

#[derive(Clone, Default)]
pub struct Calls {
    functions: FxHashMap<u32, Arc<Function>>,
    /// Outermost first.
    threads: FxHashMap<ThreadId, Vec<Open>>,
    suspended: Suspended,
    ranges: Ranges,
    kernels: Kernels,
    lost_until: Time,
}

impl Calls {
    pub fn define(&mut self, function: Arc<Function>) {
        self.functions.insert(function.id.into(), function);
    }

    /// `kernel_at` names a kernel by an address in the process.
    pub fn record(
        &mut self,
        (record, text): &(CallRecord, Vec<u8>),
        stack: Option<Stack>,
        kernel_at: impl FnOnce(u64) -> Option<Text>,
        items: &mut Vec<Item>,
    ) {
        let Some(function) = self.functions.get(&record.function).cloned() else {
            return;
        };
        let (thread, time) = (thread_of(record.pid, record.header), record.header.time);
        match record.header.kind {
            kind::CALL_ENTERED => {
                self.suspend_below(thread, record.sp, items);
                self.suspended.overwritten(record, items);
                let text = kernel_text(text);
                self.enter(function, record, &text, stack, kernel_at, items);
            }
            kind::CALL_RETURNED => self.leave(record, items),
            kind::CALL_UNWOUND => {
                self.close_below(thread, record.sp.saturating_add(1), Some(time), items);
            }
            _ => self.drop_function(&function, thread.pid, time, items),
        }
    }

    /// Any stack that is taken shows which calls are over.
    #[inline]
    pub fn observe(&mut self, record: &StackRecord, items: &mut Vec<Item>) {
        let (thread, sp) = (thread_of(record.pid, record.header), record.sp);
        let innermost = self.threads.get(&thread).and_then(|open| open.last());
        if record.ip != 0 && innermost.is_some_and(|call| sp.wrapping_sub(call.sp) < STACK_BYTES) {
            // One word higher, it may be about to meet the probe on its return address.
            self.suspend_below(thread, sp.saturating_sub(8), items);
        }
    }

    /// A blocked thread's stack shows which calls are under way, also where their return would pass
    /// unseen: each still has its return address in place. `data` follows the record.
    pub fn confirm(&mut self, record: &StackRecord, data: &[u8]) {
        let (pid, tid, time) = (record.pid, record.header.tid, record.header.time);
        let copy = data.get(record.kernel_bytes as usize..).unwrap_or_default();
        let word_at = |address: u64| {
            let rest = copy.get(address.checked_sub(record.sp)? as usize..)?;
            Some(u64::from_le_bytes(*rest.first_chunk()?))
        };
        let open = self.threads.get_mut(&ThreadId { pid, tid });
        for call in open.into_iter().flatten() {
            if word_at(call.sp) == Some(call.return_address) {
                call.span.end = call.span.end.max(time);
            }
        }
    }

    /// The returns of the calls that are open may be what was lost.
    pub fn lost(&mut self, until: Time, items: &mut Vec<Item>) {
        self.lost_until = until;
        self.close_all(None, items);
        self.ranges.lost(until);
    }

    /// `last` is for the end of its program too.
    pub fn exit(&mut self, thread: ThreadId, last: bool, time: Time, items: &mut Vec<Item>) {
        self.close_below(thread, u64::MAX, Some(time), items);
        self.suspended.cut(|own| own == thread, items);
        self.ranges.exit(thread, last, time, items);
        if last {
            self.kernels.forget(thread.pid);
        }
    }

    pub fn finish(&mut self, time: Time, items: &mut Vec<Item>) {
        self.close_all(Some(time), items);
        self.ranges.close(|_| true, time, items);
    }

    fn close_all(&mut self, time: Option<Time>, items: &mut Vec<Item>) {
        for thread in self.threads.keys().copied().collect::<Vec<_>>() {
            self.close_below(thread, u64::MAX, time, items);
        }
        self.suspended.cut(|_| true, items);
    }

    fn enter(
        &mut self,
        function: Arc<Function>,
        record: &CallRecord,
        text: &str,
        stack: Option<Stack>,
        kernel_at: impl FnOnce(u64) -> Option<Text>,
        items: &mut Vec<Item>,
    ) {
        let (thread, time) = (thread_of(record.pid, record.header), record.header.time);
        let (owner, name) = (Owner::Thread(thread), function.name.clone());
        let mut span = Box::new(Span::new(owner, Category::Function, name, time..time));
        span.set_text(Key::Group, function.group.clone());
        span.stack = stack;
        let mut looked_up = None;
        match &function.kind {
            Kind::Plain => {}
            Kind::Unwinder => return,
            Kind::Static(formats) => {
                span.arguments
                    .extend(static_arguments(formats, record, text));
                return items.push(Item::Span(span));
            }
            Kind::Runtime(api) => match api.role {
                Role::Register => return self.kernels.name(thread.pid, record.words[1], text),
                Role::Range(step) if !self.ranges.step(step, thread, record, text, items) => return,
                _ => {
                    span.category = Category::Api;
                    let kernel = |handle| self.kernels.find(thread.pid, handle, kernel_at);
                    span.arguments.extend(api.describe(record, text, kernel));
                    looked_up = api.takes_text().then(|| text.into());
                }
            },
        }
        let open = self.threads.entry(thread).or_default();
        // At the same depth, the call before has jumped here or is over.
        while let Some(before) = open.last().filter(|before| before.sp == record.sp) {
            if before.end_probed && before.return_address == record.return_address {
                if before.function.id == function.id && function.loops {
                    return;
                } else if before.function.tail_calls {
                    break;
                }
            }
            close_innermost(open, None, items);
        }
        let call = Open {
            function,
            sp: record.sp,
            return_address: record.return_address,
            end_probed: record.header.flags & flag::END_PROBED != 0 && time > self.lost_until,
            looked_up,
            span,
        };
        match open.len() {
            MAX_DEPTH.. => drop(call.cut(None, items)),
            _ => open.push(call),
        }
    }

    fn leave(&mut self, record: &CallRecord, items: &mut Vec<Item>) {
        let (thread, time) = (thread_of(record.pid, record.header), record.header.time);
        self.suspend_below(thread, record.sp, items);
        self.suspended.returned(record, items);
        let Some(open) = self.threads.get_mut(&thread) else {
            return;
        };
        while let Some(mut call) = open.pop_if(|call| call.sp == record.sp) {
            call.span.end = time;
            if let Some(caller) = open.last_mut().filter(|caller| caller.end_probed) {
                caller.span.end = time;
            }
            if call.span.start <= self.lost_until {
                call.cut(None, items);
                continue;
            }
            if let Kind::Runtime(api) = call.function.kind {
                let [result, output, ..] = record.words;
                match (api.role, &call.looked_up) {
                    (Role::Range(_), Some(name)) => {
                        self.ranges.started(thread, result, name, call.span.start);
                        continue;
                    }
                    (Role::LookUp, Some(name)) if result as u32 == 0 => {
                        self.kernels.name(thread.pid, output, name);
                    }
                    _ => {}
                }
                call.span.arguments.extend(api.outcome(result, output));
            }
            items.push(Item::Span(call.span));
        }
    }

    /// The thread is above these calls, for a reason that is not known.
    fn suspend_below(&mut self, thread: ThreadId, sp: u64, items: &mut Vec<Item>) {
        let Some(open) = self.threads.get_mut(&thread) else {
            return;
        };
        while let Some(call) = open.pop_if(|call| call.sp < sp) {
            extend_caller(open, call.span.end);
            if call.end_probed && matches!(call.function.kind, Kind::Plain) {
                self.suspended.add(thread, call, items);
            } else {
                call.cut(None, items);
            }
        }
    }

    /// `time` is when they were left, if that is known.
    fn close_below(
        &mut self,
        thread: ThreadId,
        sp: u64,
        time: Option<Time>,
        items: &mut Vec<Item>,
    ) {
        let Some(open) = self.threads.get_mut(&thread) else {
            return;
        };
        while open.last().is_some_and(|call| call.sp < sp) {
            close_innermost(open, time, items);
        }
        if sp == u64::MAX {
            self.threads.remove(&thread);
        }
    }

    fn drop_function(&mut self, function: &Function, pid: Pid, time: Time, items: &mut Vec<Item>) {
        for (_, open) in (self.threads.iter_mut()).filter(|(thread, _)| thread.pid == pid) {
            // From the innermost, so that each ends after the calls that it has made.
            for index in (0..open.len()).rev() {
                if open[index].function.id == function.id {
                    let end = match open.get(index + 1) {
                        Some(callee) => callee.span.start,
                        None => open[index].span.end,
                    };
                    let end = open.remove(index).cut(Some(end), items);
                    extend_caller(&mut open[..index], end);
                }
            }
        }
        if matches!(function.kind, Kind::Runtime(api) if matches!(api.role, Role::Range(_))) {
            self.ranges.give_up(pid, time, items);
        }
        items.push(Item::Loss(Loss::new(
            LossClass::ProbedFunctions,
            1,
            time..time,
        )));
    }
}

impl Open {
    /// Returns the end that it gets.
    fn cut(mut self, time: Option<Time>, items: &mut Vec<Item>) -> Time {
        // A call whose return could have passed unseen may have been over long before.
        let end = time.filter(|_| self.end_probed).unwrap_or(self.span.end);
        if !matches!(self.function.kind, Kind::Runtime(api) if matches!(api.role, Role::Range(_))) {
            self.span.end = end;
            self.span.set_cut(true);
            items.push(Item::Span(self.span));
        }
        end
    }
}

fn close_innermost(open: &mut Vec<Open>, time: Option<Time>, items: &mut Vec<Item>) {
    if let Some(call) = open.pop() {
        extend_caller(open, call.cut(time, items));
    }
}

/// Keeps spans nested: a call lasts at least as long as those that it made.
fn extend_caller(open: &mut [Open], end: Time) {
    if let Some(caller) = open.last_mut().filter(|caller| caller.end_probed) {
        caller.span.end = caller.span.end.max(end);
    }
}

fn static_arguments(formats: &[Format], record: &CallRecord, text: &str) -> Vec<(Key, Value)> {
    let argument = |(index, (format, &word)): (usize, (&Format, &u64))| {
        let unused = |bytes: u8| 64 - 8 * u32::from(bytes);
        let value = match *format {
            Format::Signed(bytes) => {
                Value::Integer((word as i64) << unused(bytes) >> unused(bytes))
            }
            Format::Unsigned(bytes) => {
                let word = word << unused(bytes) >> unused(bytes);
                i64::try_from(word).map_or(Value::Address(word), Value::Integer)
            }
            Format::Float(4) => Value::Number(f32::from_bits(word as u32).into()),
            Format::Float(_) => Value::Number(f64::from_bits(word)),
            Format::Text => Value::Text(text.into()),
            Format::Unknown => return None,
        };
        Some((format!("arg{index}").into(), value))
    };
    let words = formats.iter().zip(&record.words);
    words.enumerate().filter_map(argument).collect()
}
