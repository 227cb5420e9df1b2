//! The text of a marker, in atrace's syntax or gpuvis's. Whatever is neither is an instant.

use gputrace_trace::Tid;

/// What ties an end to its beginning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    /// atrace's: the thread's latest beginning.
    Latest,
    Context(u32),
}

#[derive(Debug, PartialEq)]
pub enum Meaning {
    Instant,
    Begin(Pairing),
    End(Pairing),
    /// With a cookie, which the name qualifies.
    AsyncBegin(i64),
    AsyncEnd(i64),
    Counter(f64),
    /// Timed by the program, in nanoseconds from the write, perhaps for another thread.
    Timed {
        start: i64,
        end: i64,
        tid: Option<Tid>,
    },
}

/// Returns the marker's name, without its syntax.
pub fn parse(text: &str) -> (String, Meaning) {
    let text = text.split('\0').next().unwrap_or_default().trim();
    match atrace(text) {
        Some((name, meaning)) => (name.to_owned(), meaning),
        None => gpuvis(text),
    }
}

/// The pid is skipped: it is the writer's own claim, and from its PID namespace.
fn atrace(text: &str) -> Option<(&str, Meaning)> {
    let mut fields = text.splitn(3, '|');
    let (phase, pid, rest) = (fields.next()?, fields.next(), fields.next());
    if !pid.unwrap_or("").bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let numbered = |meaning: fn(&str) -> Option<Meaning>| {
        let (name, number) = rest?.rsplit_once('|')?;
        Some((name, meaning(number.trim())?))
    };
    match phase {
        "B" => Some((rest?, Meaning::Begin(Pairing::Latest))),
        "E" => Some(("", Meaning::End(Pairing::Latest))),
        "I" => Some((rest?, Meaning::Instant)),
        "S" => numbered(|cookie| cookie.parse().ok().map(Meaning::AsyncBegin)),
        "F" => numbered(|cookie| cookie.parse().ok().map(Meaning::AsyncEnd)),
        "C" => {
            // Chromium adds a category after the value.
            let counter = |value: &str| finite(value).map(Meaning::Counter);
            numbered(counter).or_else(|| {
                let (name, value) = rest?.rsplit_once('|')?.0.rsplit_once('|')?;
                Some((name, counter(value)?))
            })
        }
        _ => None,
    }
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

fn gpuvis(text: &str) -> (String, Meaning) {
    const NS_PER_MS: f64 = 1e6;
    let mut name = text.to_owned();
    let context = |text: &str| text.parse().ok().map(Pairing::Context);
    if let Some(key) = take(&mut name, "begin_ctx=", context) {
        return (name, Meaning::Begin(key));
    }
    if let Some(key) = take(&mut name, "end_ctx=", context) {
        return (name, Meaning::End(key));
    }
    let nanoseconds = |text: &str| text.parse::<i64>().ok();
    let milliseconds = |text: &str| finite(text).map(|ms| (ms * NS_PER_MS).round() as i64);
    let duration = take(&mut name, "lduration=", nanoseconds)
        .or_else(|| take(&mut name, "duration=", milliseconds));
    let offset = take(&mut name, "offset=", nanoseconds);
    if duration.is_none() && offset.is_none() {
        return (name, Meaning::Instant);
    }
    let tid = take(&mut name, "tid=", |text| text.parse().ok());
    // A negative duration lies before the write.
    let anchor = offset.unwrap_or(0);
    let other = anchor.saturating_add(duration.unwrap_or(0));
    let (start, end) = (anchor.min(other), anchor.max(other));
    (name, Meaning::Timed { start, end, tid })
}

/// Cuts the word `KEY=NUMBER` out of the text, with a unit `ms` and brackets that hold nothing else.
fn take<T>(text: &mut String, key: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let in_number = |c: char| c.is_ascii_digit() || c == '-' || c == '.';
    let lower_case = text.to_ascii_lowercase();
    let (value, before, after) = lower_case.match_indices(key).find_map(|(index, _)| {
        let (before, rest) = (&text[..index], &text[index + key.len()..]);
        let (number, after) = rest.split_at(rest.find(|c| !in_number(c)).unwrap_or(rest.len()));
        let unit = after.trim_start().strip_prefix("ms");
        let after = unit
            .filter(|rest| !rest.starts_with(in_word))
            .unwrap_or(after);
        let is_word = !before.ends_with(in_word) && !after.starts_with(in_word);
        Some((parse(number).filter(|_| is_word)?, before.trim_end(), after))
    })?;
    let bracketed = before
        .strip_suffix('(')
        .zip(after.trim_start().strip_prefix(')'));
    let (before, after) = bracketed.unwrap_or((before, after));
    *text = format!("{}{after}", before.trim_end()).trim().to_owned();
    Some(value)
}
