//! The `gputrace` command. `docs/architecture.md` is the map.

mod cli;
mod top;

fn main() -> std::process::ExitCode {
    cli::main()
}
