//! Offsets in i915's structs.

layout! {
    Layout {
        request_engine, request_context, request_hwsp, context_gem, context_pid,
        engine_name, engine_i915, gt_i915, i915_device, region, region_type,
    }
    [fence_ops]
}
