//! What several drivers have in common: fences, the DRM scheduler, GEM and TTM.

pub mod fence;
pub mod incident;
pub mod job;
pub mod memory;
pub mod scheduler;
pub mod trouble;
