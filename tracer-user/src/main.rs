use clap::Parser;

#[derive(Parser)]
enum Command {
    Counters(gputrace::cli::counters::Args),
}

fn main() -> std::process::ExitCode {
    let Command::Counters(args) = Command::parse();
    args.run().map_or_else(
        |error| {
            eprintln!("gputrace: {error:#}");
            std::process::ExitCode::FAILURE
        },
        |()| std::process::ExitCode::SUCCESS,
    )
}
