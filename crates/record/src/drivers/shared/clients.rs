//! What the sources of buffers and of trouble share: they are made of parts for each driver, and
//! follow a driver's objects to their process.

use super::fence_hooks;
use crate::drivers::{DRIVERS, Driver};
use crate::kernel::{Types, Unavailable, lacks_types};
use crate::sources::{Hooks, Probe, Probed};

pub type Added = Result<(), Unavailable>;

/// Hooks that one driver offers, and that the source can do without.
pub struct Feature {
    pub name: &'static str,
    /// It gets the types of the driver's module.
    pub add: fn(&mut Hooks, &mut Probe, Types) -> Added,
}

/// Adds features if a module defines the type or function `loaded_if`, and returns whether one does.
pub fn add(hooks: &mut Hooks, probe: &mut Probe, loaded_if: &str, features: &[Feature]) -> bool {
    let defining = probe.kernel.defining(loaded_if);
    let Some(types) = defining.filter(|_| !features.is_empty()) else {
        return false;
    };
    for feature in features {
        hooks.optional(feature.name, |hooks| {
            // Only the offsets are wanted. The sources of jobs hook the fences' signals.
            fence_hooks(probe)?;
            (feature.add)(hooks, probe, types)
        });
    }
    true
}

/// Adds the chosen features of each driver that is loaded, and returns whether there was one.
pub fn add_drivers(
    hooks: &mut Hooks,
    probe: &mut Probe,
    features: fn(&Driver) -> &[Feature],
) -> bool {
    let add = |any, driver: &&Driver| add(hooks, probe, driver.loaded_if, features(driver)) | any;
    DRIVERS.iter().fold(false, add)
}

/// The source of `hooks`, if `any` driver has added some.
pub fn source(mut hooks: Hooks, any: bool) -> Probed {
    let untyped = DRIVERS.iter().find_map(|driver| lacks_types(driver.name));
    match (any, untyped) {
        (false, Some(why)) => return Err(why),
        (false, None) => {
            return Err(Unavailable::absent(
                "no driver that reports these is loaded",
                "load the GPU's driver",
            ));
        }
        (true, Some(why)) => hooks.optional("records from one driver", |_| Err(why)),
        (true, None) => {}
    }
    hooks.into_source()
}

/// Enough for `Client::of_pid`, and for a DRM file's process.
pub fn common(probe: &mut Probe, types: Types) -> Added {
    let layout = &mut probe.config.client;
    layout.drm_device = types.field::<u64>("drm_device.dev")?;
    layout.file_pid = types.field::<u64>("drm_file.pid")?;
    layout.pid_tasks = types.start("pid.tasks")?;
    layout.task_pid_links = types.start("task_struct.pid_links")?;
    Ok(())
}
