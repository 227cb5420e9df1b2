//! One line of a capture, split into the columns that every event has.
//!
//! ```text
//! name-1234  (   1230) [002] d.h2.  720.230995: event: fields     the `trace` file
//! name-1234    2d.h2.   1995us+: event: fields                    its latency format
//! name-1234  [002]   720.230995: event:   fields                  trace-cmd report
//! name-1234    2d.h2.   720.230995123: event:   fields            trace-cmd report -l -t
//! name 1230/1234 [002]   720.230995: system:event: fields         perf script
//! ```

use gputrace_trace::{Pid, Tid, Time};

/// The kernel's largest `CONFIG_NR_CPUS`.
const MAX_CPUS: u16 = 8192;
/// Leaves room for the sums that correlators make of times.
const MAX_TIME: Time = Time(1 << 62);
/// A task's name is padded to at most this width, and may hold anything.
const NAME_COLUMNS: usize = 16;
/// No header is wider, which bounds the search for its end.
const MAX_HEADER_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Event(Header<'a>, Body<'a>),
    /// A CPU's buffer dropped events before its next one.
    Dropped {
        cpu: u16,
        count: Option<u64>,
    },
    /// The `trace` file's count of the events that its buffers have overwritten.
    Overwritten(u64),
    Cpus(u16),
    /// A blank line, a comment, or another remark of the tool that printed the capture.
    Remark,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header<'a> {
    pub time: Time,
    /// The time was a bare number, which is nanoseconds only on some clocks.
    pub is_bare_time: bool,
    pub cpu: u16,
    /// The current task, which is 0 on an idle CPU.
    pub tid: Tid,
    pub pid: Option<Pid>,
    /// Shortened in the latency format. ftrace looks it up only as it prints the capture.
    pub name: Option<&'a str>,
    /// Known only where the flags are printed.
    pub in_interrupt: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Body<'a> {
    pub event: &'a str,
    pub fields: &'a str,
}

pub fn parse(line: &str) -> Line<'_> {
    let colons = line.match_indices(':').map(|(index, _)| index);
    let header = (colons.skip_while(|&index| index <= NAME_COLUMNS))
        .take_while(|&index| index < MAX_HEADER_BYTES)
        .find_map(|index| Some((header(&line[..index])?, line[index + 1..].trim_start())));
    let trimmed = line.trim();
    let parsed = match header {
        // A task's name may begin with `#`, so events are looked for first.
        Some((header, rest)) => match rest.strip_prefix("PERF_RECORD_LOST lost ") {
            Some(count) => Some(Line::Dropped {
                cpu: header.cpu,
                count: count.trim().parse().ok(),
            }),
            None => body(rest).map(|body| Line::Event(header, body)),
        },
        None => dropped(trimmed).or_else(|| remark(trimmed)),
    };
    parsed.unwrap_or(Line::Unknown)
}

/// `CPU:2 [LOST 17 EVENTS]` from the kernel, or `CPU:2 [17 EVENTS DROPPED]` from trace-cmd. Either may
/// lack the number.
fn dropped(line: &str) -> Option<Line<'static>> {
    let (cpu, note) = line.split_once("CPU:")?.1.split_once(" [")?;
    let count = (note.strip_suffix("EVENTS DROPPED]"))
        .or_else(|| note.strip_prefix("LOST")?.strip_suffix("EVENTS]"))?;
    Some(Line::Dropped {
        cpu: cpu_number(cpu)?,
        count: count.trim().parse().ok(),
    })
}

fn remark(line: &str) -> Option<Line<'static>> {
    let overwritten = || {
        let counts = line.strip_prefix("# entries-in-buffer/entries-written: ");
        let counts = counts.or_else(|| Some(line.strip_prefix("# latency: ")?.split_once('#')?.1));
        let (kept, written) = counts?.split([' ', ',']).next()?.split_once('/')?;
        written.parse::<u64>().ok()?.checked_sub(kept.parse().ok()?)
    };
    let cpus = || line.strip_prefix("cpus=")?.parse().ok();
    let is_remark = line.is_empty()
        || line.starts_with('#')
        || line.starts_with("version = ")
        || line.starts_with("CPU ") && line.ends_with(" is empty");
    (overwritten().map(Line::Overwritten))
        .or_else(|| cpus().map(Line::Cpus))
        .or(is_remark.then_some(Line::Remark))
}

/// Read from the right, as only the name at its left is free text.
fn header(text: &str) -> Option<Header<'_>> {
    let with_unit = timestamp(text);
    let (text, time) = with_unit.or_else(|| bare_timestamp(text))?;
    let (text, cpu, flags) = cpu_and_flags(text)?;
    let (text, tgid) = match text.strip_suffix(')') {
        Some(text) => text.rsplit_once('(')?,
        None => (text, ""),
    };
    let (name, pid, tid) = task(text.trim_end())?;
    // trace-cmd puts the name of a buffer other than the main one in front.
    let name = match name.split_once(": ") {
        Some((_, rest)) if name.trim_start().len() >= NAME_COLUMNS => rest,
        _ => name,
    };
    Some(Header {
        time,
        is_bare_time: with_unit.is_none(),
        cpu,
        tid,
        pid: pid
            .or(id(tgid.trim()).map(Pid))
            .filter(|&pid| pid != Pid::NONE),
        name: Some(name.trim()).filter(|name| !matches!(*name, "" | "<...>")),
        // The third flag is for hard and soft interrupts and NMIs (`trace_print_lat_fmt`).
        in_interrupt: flags.chars().nth(2).map(|flag| flag != '.'),
    })
}

fn last_word(text: &str) -> Option<(&str, &str)> {
    let (rest, word) = text.rsplit_once([' ', '\t'])?;
    Some((rest.trim_end(), word))
}

fn digits<T: std::str::FromStr>(text: &str) -> Option<T> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_plain)
}

/// The id of a thread or a process.
pub fn id(text: &str) -> Option<u32> {
    digits::<i32>(text).map(i32::cast_unsigned)
}

fn cpu_number(text: &str) -> Option<u16> {
    digits(text).filter(|&cpu| cpu < MAX_CPUS)
}

fn timestamp(text: &str) -> Option<(&str, Time)> {
    // In the latency format, a mark after the unit tells how far off the next event is.
    let (rest, word) = last_word(text.trim_end_matches([' ', '+', '!', '#', '*', '@', '$']))?;
    let time = match word.strip_suffix("us") {
        Some(microseconds) => digits::<u64>(microseconds)?.checked_mul(1000)?,
        None => {
            let (seconds, fraction) = word.split_once('.')?;
            let scale = 10u64.pow(9u32.checked_sub(fraction.len() as u32)?);
            (digits::<u64>(seconds)?.checked_mul(1_000_000_000)?)
                .checked_add(digits::<u64>(fraction)? * scale)?
        }
    };
    (Time(time) < MAX_TIME).then_some((rest, Time(time)))
}

/// trace-cmd 3.1 prints this for the clocks `boot` and `mono`, in 12 columns and with no space before.
fn bare_timestamp(text: &str) -> Option<(&str, Time)> {
    const FLAGS: usize = 5;
    let word = last_word(text)?.1;
    let skipped = match (word.find(']'), word.find(|c: char| !c.is_ascii_digit())) {
        (Some(bracket), _) => bracket + 1,
        (None, Some(flags)) => flags + FLAGS,
        (None, None) => 0,
    };
    let number = word.get(skipped..)?;
    let time = digits(number).filter(|&time| time < MAX_TIME)?;
    Some((text.strip_suffix(number)?.trim_end(), time))
}

fn cpu_and_flags(text: &str) -> Option<(&str, u16, &str)> {
    let bracketed = |word: &str| cpu_number(word.strip_prefix('[')?.strip_suffix(']')?);
    let (rest, last) = last_word(text)?;
    if let Some(cpu) = bracketed(last) {
        return Some((rest, cpu, ""));
    }
    if let Some((rest, word)) = last_word(rest)
        && let Some(cpu) = bracketed(word)
    {
        return Some((rest, cpu, last));
    }
    let (cpu, flags) = last.split_at(last.find(|c: char| !c.is_ascii_digit())?);
    Some((rest, cpu_number(cpu)?, flags))
}

/// The name, and the ids of the process and the thread.
fn task(text: &str) -> Option<(&str, Option<Pid>, Tid)> {
    let as_perf_prints = || {
        let (name, ids) = last_word(text)?;
        let (pid, tid) = ids.split_once('/').unwrap_or(("", ids));
        // A task that has lost its id by its last switch has -1.
        let tid = if tid == "-1" { 0 } else { id(tid)? };
        // perf's name for a task that it does not know is a colon and its id.
        let is_unknown = name.trim_start().strip_prefix(':').and_then(id) == Some(tid);
        Some((
            if is_unknown { "" } else { name },
            id(pid).map(Pid),
            Tid(tid),
        ))
    };
    as_perf_prints().or_else(|| {
        let (name, tid) = text.rsplit_once('-')?;
        Some((name, None, Tid(id(tid)?)))
    })
}

fn body(text: &str) -> Option<Body<'_>> {
    // `trace-cmd report --ts-diff` puts the time since the last event here, and perf a period.
    let text = match text.split_once(' ') {
        Some((word, rest)) if word.starts_with("(+") || digits::<u64>(word).is_some() => rest,
        _ => text,
    };
    let text = text.trim();
    let (event, fields) = text.split_once(' ').unwrap_or((text, ""));
    Some(Body {
        event: event.strip_suffix(':')?.rsplit(':').next()?,
        fields: fields.trim_start(),
    })
}
