//! The analyses: timeline items in, figures, explanations and views out. They run on any system,
//! and give the same answer for a live recording as for its file.

pub mod compute;
pub mod flight;
pub mod import;
pub mod report;
pub mod summary;
pub mod why;
