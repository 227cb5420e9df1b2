//! KFD, amdgpu's compute driver. See `docs/kfd.md`.

mod calls;
mod events;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_trace::{Device, Value};

pub use self::calls::Calls;
pub use self::events::Events;

/// The GPU of each of KFD's ids.
pub type Nodes = BTreeMap<u32, Arc<Device>>;

fn place(nodes: &Nodes, id: u32) -> Value {
    Value::Text(match nodes.get(&id) {
        Some(device) => device.bus_id.as_str().into(),
        None if id == 0 => "system".into(),
        None => format!("node {id}").into(),
    })
}

fn named(names: &[&str], number: u64) -> Value {
    Value::Text(match names.get(number as usize) {
        Some(&name) => name.into(),
        None => number.to_string().into(),
    })
}
