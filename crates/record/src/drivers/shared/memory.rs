//! Buffers that are created, moved and evicted.

use super::clients::{self, Added};
use crate::kernel::Types;
use crate::sources::{Hooks, Probe, Role, Source};

pub const SOURCE: Source = Source {
    name: "gpu-memory",
    summary: "buffers that are created, moved and evicted, and by whom",
    role: Role::Default,
    max_arguments: 0,
    probe: |probe| {
        let mut hooks = Hooks::default();
        let any = clients::add_drivers(&mut hooks, probe, |driver| driver.memory);
        clients::source(hooks, any)
    },
};

/// A `move` callback's buffer, and whether it is evicted.
pub const MOVE: &[&str] = &["ttm_buffer_object", "_", "ttm_operation_ctx"];

pub fn gem(probe: &mut Probe, types: Types) -> Added {
    let layout = &mut probe.config.memory;
    layout.gem_size = types.field::<u64>("drm_gem_object.size")?;
    layout.gem_drm = types.field::<u64>("drm_gem_object.dev")?;
    layout.gem_handles = types.field::<u32>("drm_gem_object.handle_count")?;
    clients::common(probe, types)
}

pub fn ttm(probe: &mut Probe, types: Types) -> Added {
    types.check_first("ttm_buffer_object.base")?;
    let layout = &mut probe.config.memory;
    layout.ttm_resource = types.field::<u64>("ttm_buffer_object.resource")?;
    layout.ttm_type = types.field::<u32>("ttm_buffer_object.type")?;
    layout.ttm_type_kernel = types.enum_value("ttm_bo_type", "ttm_bo_type_kernel")?;
    layout.resource_domain = types.field::<u32>("ttm_resource.mem_type")?;
    gem(probe, types)
}
