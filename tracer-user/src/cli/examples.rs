//! The examples that end each `--help`.

pub const START: &str = "Examples:
  gputrace record ./game    # run a program, and record it to gputrace.pftrace
  gputrace why              # why its late frames were late
  gputrace open             # the worst one, in Perfetto
  gputrace top              # who uses the GPU now";

pub const RECORD: &str = "Examples:
  gputrace record ./game --level 3                    # until it exits
  gputrace record -p 4242 -d 5s -o game.pftrace       # a running program
  gputrace record -g -F max -p 4242 -- sleep 5        # as with perf
  gputrace record -p 4242 --keep 10s --on-spike 30ms  # a trace for each stutter";

pub const REPORT: &str = "Examples:
  gputrace report game.pftrace
  gputrace report game.pftrace -o game.html             # a page to work in
  gputrace report game.pftrace --stacks gpu -o gpu.svg  # a flame graph
  gputrace report new.pftrace --baseline old.pftrace    # what changed";

pub const WHY: &str = "Examples:
  gputrace why game.pftrace
  gputrace why game.pftrace --frame 812      # one frame's chain of causes
  gputrace why game.pftrace --budget 16.7ms  # all that missed 60 fps";

pub const OPEN: &str = "Examples:
  gputrace open game.pftrace              # at the worst frame
  gputrace open game.pftrace --frame 812";

pub const TOP: &str = "Examples:
  gputrace top
  gputrace top -p 4242 --web  # one program's frames, in a browser
  gputrace top --json -n 1    # one interval, for a script
  gputrace top --listen 9835  # for Prometheus";

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn every_example_is_a_command_line_that_parses() {
        let all = [START, RECORD, REPORT, WHY, OPEN, TOP];
        for line in all.iter().flat_map(|text| text.lines().skip(1)) {
            let words = line.split_whitespace().take_while(|&word| word != "#");
            let parsed = crate::cli::Cli::try_parse_from(words);
            assert_eq!(parsed.err().map(|error| error.to_string()), None, "{line}");
        }
    }
}
