//! i915's events in a capture, from `i915_trace.h`.

use anyhow::Result;

use super::INTERNAL_CLASSES;
use crate::ftrace::{DriverEvent, Fields, Request, Stage};

pub fn parse<'a>(event: &str, fields: Fields<'a>) -> Result<Option<DriverEvent<'a>>> {
    // Linux 4.17 dropped the `gem`.
    let old_step = event.strip_prefix("i915_gem_request_");
    let Some(step) = old_step.or_else(|| event.strip_prefix("i915_request_")) else {
        return Ok(None);
    };
    // The oldest events lack the context, and so do not identify a request.
    if old_step.is_some() && fields.find("ctx").is_none() {
        return Ok(None);
    }
    let fence = || fields.fence_from("ctx", "seqno");
    let stage = match step {
        "queue" => Stage::Asked,
        "add" => Stage::Queued,
        "submit" => Stage::Ready,
        "execute" => Stage::Handed,
        "in" => Stage::Loaded,
        "out" if fields.find("completed?") == Some("0") => Stage::Preempted,
        "out" => Stage::Finished,
        "retire" => Stage::Retired,
        "wait_begin" => return Ok(Some(DriverEvent::WaitBegin(fence()?))),
        "wait_end" => return Ok(Some(DriverEvent::WaitEnd)),
        _ => return Ok(None),
    };
    let engine = match fields.find("ring") {
        Some(_) => by_id(fields.number("ring")?, old_step.is_some()),
        None => by_class(fields.pair("engine")?),
    };
    Ok(Some(DriverEvent::Request(Request {
        stage,
        fence: fence()?,
        device: format!("card{}", fields.number::<u32>("dev")?),
        engine,
    })))
}

/// Older events give an `intel_engine_id`, into which Ice Lake's video engines were inserted.
fn by_id(id: usize, is_before_ice_lake: bool) -> String {
    let names: &[&str] = match is_before_ice_lake {
        true => &["rcs0", "bcs0", "vcs0", "vcs1", "vecs0"],
        false => &[
            "rcs0", "bcs0", "vcs0", "vcs1", "vcs2", "vcs3", "vecs0", "vecs1",
        ],
    };
    (names.get(id)).map_or_else(|| format!("ring{id}"), |&name| name.into())
}

/// The name that the driver gives the engine of this `uabi_class` and `uabi_instance`.
fn by_class((class, instance): (u64, u64)) -> String {
    const CLASSES: [&str; 5] = ["rcs", "bcs", "vcs", "vecs", "ccs"];
    /// `I915_ENGINE_CLASS_INVALID_VIRTUAL`, in 16 bits.
    const VIRTUAL: u64 = 0xfffe;
    let name = CLASSES.get(class as usize).unwrap_or(&"other");
    match INTERNAL_CLASSES
        .iter()
        .position(|internal| internal == name)
    {
        Some(internal) if instance == VIRTUAL => format!("v{internal}x"),
        _ => format!("{name}{instance}"),
    }
}
