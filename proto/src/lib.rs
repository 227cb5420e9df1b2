//! The subset of Perfetto's schema that gputrace writes, generated from `perfetto.proto`.

include!(concat!(env!("OUT_DIR"), "/gputrace.perfetto.rs"));
