//! Shared by the end-to-end tests. Whatever cannot be prepared is a panic, and so a failed test.

pub mod pages;
pub mod prometheus;
mod report;
mod shapes;
mod statistics;
mod steal;
mod ticks;

pub use gputrace_testing::{shared_data, skip};
pub use xtask::command::quote;
pub use xtask::guest::{Gpu, Guest, Kernel, Outcome};
pub use xtask::perfetto::{Table, assert_clean, query, query_clean};
pub use xtask::workloads::{compile, gpu_program, gputrace};

pub use self::report::assert_report_matches_sql;
pub use self::shapes::check_shapes;
pub use self::statistics::{assert_near, median, percentile};
pub use self::steal::with_stolen_ns;
pub use self::ticks::{Ticks, check_ticks, ticks_program};
