//! The `gputrace` command: its subcommands, `top`, and their servers. `docs/architecture.md` is the map.

mod cli;
mod http;
mod progress;
mod signals;
mod top;

pub use cli::main;
