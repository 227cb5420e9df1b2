//! Command-line arguments are recorded only on request.

use std::process::Command;

use anyhow::Result;
use gputrace_tests::{gputrace, query_clean};

use super::{Guarded, Place, succeeded, text};

const SECRET: &str = "--token=HUNTER2";

#[test]
#[ignore = "needs root and set-up"]
fn arguments_reach_the_trace_and_its_reports_only_on_request() -> Result<()> {
    let family = ["sh", "-c", "sh -c 'sleep 0.1; :' \"$0\"; :", SECRET];
    let idle = ["-c", "read line", SECRET];
    let mut running = Guarded::spawn(
        Command::new("sh")
            .args(idle)
            .stdin(std::process::Stdio::piped()),
    );
    let pid = running.pid();
    for (options, processes, is_in_title) in [
        ([&["--"][..], &family].concat(), 0, false),
        (vec!["-d", "0.1", "-p", &pid], 0, false),
        (vec!["--arguments", "-d", "0.1", "-p", &pid], 1, false),
        ([&["--arguments", "--"][..], &family].concat(), 2, true),
    ] {
        let place = Place::new();
        let said = succeeded(place.record(&options).output()?).stderr;
        assert!(!text(&said).contains(SECRET));
        let queries = [
            "select count(*) from process where cmdline like '%HUNTER2%'",
            "select count(*) from metadata where str_value like '%HUNTER2%'",
        ];
        let counts = query_clean(&place.trace, &queries)?;
        let counts = [0, 1].map(|query| counts[query].scalar::<u64>());
        assert_eq!(counts, [processes, is_in_title.into()], "{options:?}");
        for format in ["text", "json", "html"] {
            let mut report = Command::new(gputrace());
            let report = report.args(["report", "-f", format]).arg(&place.trace);
            let report = succeeded(report.output()?).stdout;
            assert!(
                is_in_title || !text(&report).contains("HUNTER2"),
                "{format}"
            );
        }
    }
    Ok(())
}
