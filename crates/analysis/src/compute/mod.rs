//! What a compute job's owner asks: where each GPU's time went, why it sat idle, which rank is
//! slow, and which step. See `docs/compute.md`.

pub mod doing;
pub mod idle;
pub mod names;
pub mod ranks;
pub mod split;
pub mod steps;
#[cfg(test)]
mod tests;
