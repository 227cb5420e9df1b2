//! What the sources of buffers and of trouble share: they are made of parts for each driver, and
//! follow a driver's objects to their process.

use super::fence_hooks;
use crate::kernel::{Types, Unavailable};
use crate::sources::{Hooks, Probe, Probed};

/// Adds a driver's hooks. `types` are its module's.
type AddHooks = fn(&mut Hooks, &mut Probe, Types) -> Result<(), Unavailable>;

/// Hooks that one driver offers, and that the source can do without.
pub struct Feature {
    pub name: &'static str,
    /// A type or function that tells that the driver is loaded.
    pub loaded_if: &'static str,
    pub add: AddHooks,
}

pub const AMDGPU: &str = "btf_trace_amdgpu_cs_ioctl";
pub const I915: &str = "btf_trace_i915_request_add";
pub const XE: &str = "btf_trace_xe_sched_job_exec";

/// A source made of the features whose drivers are loaded.
pub fn source(probe: &mut Probe, features: &[Feature], lacking: &str) -> Probed {
    let (kernel, mut hooks, mut any) = (probe.kernel, Hooks::default(), false);
    for feature in features {
        if let Some(types) = kernel.defining(feature.loaded_if) {
            any = true;
            hooks.optional(feature.name, |hooks| {
                // For the names of devices and fences; the signals are the job sources' affair.
                fence_hooks(probe)?;
                (feature.add)(hooks, probe, types)
            });
        }
    }
    if !any {
        return Err(Unavailable::absent(
            format!("{lacking} is not loaded"),
            "load the GPU's driver",
        ));
    }
    hooks.into_source()
}

/// Enough for `Client::of_pid`, and for a DRM file's process.
pub fn common(probe: &mut Probe, types: Types) -> Result<(), Unavailable> {
    let layout = &mut probe.config.client;
    layout.drm_device = types.field::<u64>("drm_device.dev")?;
    layout.file_pid = types.field::<u64>("drm_file.pid")?;
    layout.pid_tasks = types.start("pid.tasks")?;
    layout.task_pid_links = types.start("task_struct.pid_links")?;
    Ok(())
}

pub fn amdgpu(probe: &mut Probe, types: Types) -> Result<(), Unavailable> {
    common(probe, types)?;
    types.check_first("amdgpu_fpriv.vm")?;
    let layout = &mut probe.config.client;
    layout.drm_files = types.field::<[u64; 2]>("drm_device.filelist")?;
    layout.file_link = types.field::<[u64; 2]>("drm_file.lhead")?;
    layout.file_private = types.field::<u64>("drm_file.driver_priv")?;
    layout.vm_pasid = types.field::<u32>("amdgpu_vm.pasid")?;
    layout.vm_task_info = types.start("amdgpu_vm.task_info")?;
    layout.task_info_is_apart = types.field::<u64>("amdgpu_vm.task_info").is_ok().into();
    layout.task_info_tgid = types.field::<u32>("amdgpu_task_info.tgid")?;
    layout.task_info_name = types.field::<[u8; 16]>("amdgpu_task_info.process_name")?;
    Ok(())
}

pub fn xe(probe: &mut Probe, types: Types) -> Result<(), Unavailable> {
    common(probe, types)?;
    probe.config.client.xe_vm_file = types.field::<u64>("xe_vm.xef")?;
    probe.config.client.xe_file_drm = types.field::<u64>("xe_file.drm")?;
    Ok(())
}
