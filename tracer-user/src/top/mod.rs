//! `gputrace top`: the summary of one interval after another, from a live recording where that is
//! allowed, and from sysfs and fdinfo.

pub mod batch;
mod interval;
pub mod metrics;
mod readings;
mod recorder;
pub mod screen;
mod table;
mod tasks;
mod view;
mod watch;
pub mod web;

pub use self::tasks::process_of;
pub use self::watch::{Options, Watch};
