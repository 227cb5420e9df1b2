fn main() -> std::process::ExitCode {
    gputrace::main()
}
