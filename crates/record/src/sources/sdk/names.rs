//! A program's table of names, as the tracer has copied it.

use std::sync::Arc;

use gputrace_correlate::scopes::{SdkEvent, Site};
use gputrace_trace::text::kernel_text;
use gputrace_trace::{CounterTrack, Key, Owner, Pid, Text, Value};

use super::Switches;
use super::layout::Name;

pub struct Entry {
    pub site: Arc<Site>,
    /// A scope whose group is switched off.
    pub is_off: bool,
    counter: Option<Counter>,
}

struct Counter {
    track: Arc<CounterTrack>,
    is_real: bool,
    limit: Option<(Arc<CounterTrack>, f64)>,
}

impl Entry {
    /// `lookup` gives the name of an id, if there is one.
    pub fn new(
        name: &Name,
        pid: Pid,
        switches: &Switches,
        lookup: impl Fn(u32) -> Option<Name>,
    ) -> Self {
        let text = |name: &Name| Text::from(kernel_text(&name.text));
        let parent = |name: &Name| lookup(name.parent).filter(|_| name.parent != 0);
        let group = match name.kind {
            Name::GROUP => Some(*name),
            Name::SCOPE => parent(name),
            _ => None,
        };
        let (mut arguments, mut is_off) = (Vec::new(), false);
        if let Some(group) = group {
            let category = parent(&group).as_ref().map(text);
            is_off = !switches.admit(&text(&group), category.as_deref().unwrap_or(""));
            let color = [name.color, group.color].into_iter().find(|&rgb| rgb != 0);
            let color = color.map(|rgb| format!("#{:06x}", rgb & 0xff_ffff).into());
            let texts = [
                (Key::Group, Some(text(&group))),
                (Key::GroupCategory, category),
                (Key::Color, color),
            ];
            let known = texts.into_iter();
            arguments.extend(known.filter_map(|(key, text)| Some((key, Value::Text(text?)))));
        } else if name.kind == Name::SCOPE {
            arguments.push((Key::Excluded, Value::Flag(true)));
        }
        let track = |suffix| {
            let is_bytes = name.flags & Name::IS_BYTES != 0;
            Arc::new(CounterTrack {
                owner: Owner::Process(pid),
                name: format!("{}{suffix}", text(name)).into(),
                unit: if is_bytes { "bytes" } else { "" }.into(),
            })
        };
        Self {
            site: Arc::new(Site {
                name: text(name),
                arguments,
            }),
            is_off,
            counter: (name.kind == Name::COUNTER).then(|| Counter {
                track: track(""),
                is_real: name.flags & Name::IS_REAL != 0,
                limit: (name.limit != 0)
                    .then(|| (track(CounterTrack::LIMIT_SUFFIX), name.limit as f64)),
            }),
        }
    }

    pub fn is_counter(&self) -> bool {
        self.counter.is_some()
    }

    /// A counter's value, and its limit beside it so that any part of a trace has that too.
    pub fn readings(&self, bits: u64) -> impl Iterator<Item = SdkEvent> {
        let readings = self.counter.iter().flat_map(move |counter| {
            let value = match counter.is_real {
                true => f64::from_bits(bits),
                false => bits as i64 as f64,
            };
            let reading = value.is_finite().then(|| (counter.track.clone(), value));
            reading.into_iter().chain(counter.limit.clone())
        });
        readings.map(|(track, value)| SdkEvent::Value { track, value })
    }

    /// With the name that the program gave at run time, if it gave one.
    pub fn named(&self, text: &[u8]) -> Arc<Site> {
        match text {
            [] => self.site.clone(),
            _ => Arc::new(Site {
                name: kernel_text(text).into(),
                arguments: self.site.arguments.clone(),
            }),
        }
    }
}
