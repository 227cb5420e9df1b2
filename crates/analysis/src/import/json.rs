//! JSON files: PyTorch's traces and rocprofv3's results, told apart by their keys in one pass.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, SeqAccess, Visitor};

use super::kinds::Foreign;
use super::run::Run;
use super::{MAX_ROWS, kineto, rocprof_json};

/// The longest string or number.
const MAX_TOKEN_BYTES: usize = 16 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    trace_events: Option<kineto::Events>,
    device_properties: Option<List<kineto::Properties>>,
    distributed_info: Option<kineto::Distributed>,
    base_time_nanoseconds: Option<u64>,
    #[serde(rename = "rocprofiler-sdk-tool")]
    processes: Option<List<rocprof_json::Process>>,
    /// Only to name a file that is neither.
    schema: Option<IgnoredAny>,
    nodes: Option<IgnoredAny>,
}

pub fn read(input: impl BufRead) -> Result<Vec<Run>> {
    let strict = BufReader::with_capacity(1 << 16, Strict::new(input));
    let mut parser = serde_json::Deserializer::from_reader(strict);
    let explain = |error: serde_json::Error| match error.is_eof() {
        true => anyhow!(
            "it is cut short at line {}; copy or write it again",
            error.line()
        ),
        false => anyhow!("{error}; give the file as the profiler wrote it"),
    };
    let document = Document::deserialize(&mut parser).map_err(explain)?;
    let runs = if let Some(processes) = document.processes {
        let runs = processes.0.into_iter().map(rocprof_json::Process::into_run);
        runs.collect::<Result<_>>()?
    } else if let Some(events) = document.trace_events {
        let rank = document.distributed_info.and_then(|info| info.rank);
        let gpus = document.device_properties.unwrap_or_default().0;
        vec![events.into_run(document.base_time_nanoseconds, rank, &gpus)?]
    } else if document.schema.and(document.nodes).is_some() {
        bail!(Foreign("PyTorch's execution trace, which has no times"));
    } else {
        bail!(Foreign(
            "JSON without the key `traceEvents` or `rocprofiler-sdk-tool`"
        ));
    };
    parser.end().map_err(explain)?;
    Ok(runs)
}

/// A JSON array that is refused as soon as it is too long.
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> List<T> {
    /// Gives the elements from the last on, and frees their memory as it goes.
    pub fn consume(mut self) -> impl Iterator<Item = T> {
        std::iter::from_fn(move || {
            if self.0.len().is_multiple_of(1 << 16) {
                self.0.shrink_to_fit();
            }
            self.0.pop()
        })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        let mut list = Vec::new();
        each(parser, |element| {
            list.push(element);
            Ok(())
        })?;
        Ok(Self(list))
    }
}

/// Hands over an array's elements one at a time.
pub fn each<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    parser: D,
    take: impl FnMut(T) -> Result<()>,
) -> Result<(), D::Error> {
    struct Each<T, F>(F, PhantomData<T>);

    impl<'de, T: Deserialize<'de>, F: FnMut(T) -> Result<()>> Visitor<'de> for Each<T, F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
            let mut count = 0;
            while let Some(element) = array.next_element()? {
                count += 1;
                if count > MAX_ROWS {
                    let problem = format!("an array has over {MAX_ROWS} elements");
                    return Err(de::Error::custom(problem));
                }
                self.0(element).map_err(|error| de::Error::custom(format!("{error:#}")))?;
            }
            Ok(())
        }
    }

    parser.deserialize_seq(Each(take, PhantomData))
}

/// A string that a program chose, which need not be UTF-8.
#[derive(Default)]
pub struct Name(pub String);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        struct Bytes;

        impl Visitor<'_> for Bytes {
            type Value = Name;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Name, E> {
                Ok(Name(String::from_utf8_lossy(bytes).into()))
            }
        }

        parser.deserialize_bytes(Bytes)
    }
}

/// Both profilers print with C++ streams, so their files can hold what JSON forbids: `nan` or
/// `inf` for a ratio, and control characters in a name. These become `null` and spaces.
struct Strict<R> {
    input: R,
    ready: Vec<u8>,
    given: usize,
    /// The number or word that is being read, outside strings.
    word: Vec<u8>,
    /// The length so far of the string that is being read.
    string: Option<usize>,
    is_escaped: bool,
}

impl<R: BufRead> Strict<R> {
    fn new(input: R) -> Self {
        Self {
            input,
            ready: Vec::new(),
            given: 0,
            word: Vec::new(),
            string: None,
            is_escaped: false,
        }
    }

    /// Returns whether there was more to read.
    fn refill(&mut self) -> io::Result<bool> {
        let (ready, word) = (&mut self.ready, &mut self.word);
        ready.clear();
        self.given = 0;
        let bytes = self.input.fill_buf()?;
        for &byte in bytes {
            if let Some(length) = &mut self.string {
                *length += 1;
                ready.push(byte.max(b' '));
                if byte == b'"' && !self.is_escaped {
                    self.string = None;
                }
                self.is_escaped = byte == b'\\' && !self.is_escaped;
            } else if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.') {
                word.push(byte);
            } else {
                if !word.is_empty() {
                    end_word(word, ready);
                }
                ready.push(byte);
                self.string = (byte == b'"').then_some(0);
            }
        }
        let length = bytes.len();
        self.input.consume(length);
        if length == 0 {
            end_word(word, ready);
        }
        if self.string.unwrap_or(word.len()) > MAX_TOKEN_BYTES {
            return Err(io::Error::other("a string or a number is over 16 MiB long"));
        }
        Ok(length > 0 || !ready.is_empty())
    }
}

fn end_word(word: &mut Vec<u8>, ready: &mut Vec<u8>) {
    let bare = word.strip_prefix(b"-").unwrap_or(word);
    let is_bare = |name: &&str| bare.eq_ignore_ascii_case(name.as_bytes());
    let is_no_number = ["nan", "inf", "infinity"].iter().any(is_bare);
    ready.extend_from_slice(if is_no_number { b"null" } else { word });
    word.clear();
}

impl<R: BufRead> Read for Strict<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.given == self.ready.len() && self.refill()? {}
        let length = (&self.ready[self.given..]).read(buffer)?;
        self.given += length;
        Ok(length)
    }
}
