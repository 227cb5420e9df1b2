//! `--listen`, judged by Prometheus itself. The histograms are in the guest test.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::prometheus;
use serde_json::{Value, json};

use super::{Machine, Running, eventually, text};

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--fail", "--noproxy", "*", url]);
    curl
}

/// Starts a server on a port of its choice, and reads the address from its log.
fn start(command: &mut Command, machine: &Machine, mark: &str) -> Result<(Running, String)> {
    let log = tempfile::NamedTempFile::new_in(&machine.0)?;
    let server = Running(command.stderr(File::create(&log)?).spawn()?);
    let address = eventually(|| {
        let text = fs::read_to_string(&log).unwrap();
        let rest = text
            .split_once(mark)
            .and_then(|(_, r)| r.split_once(['/', '\n']));
        rest.map(|(address, _)| address.to_owned())
            .ok_or(text.clone())
    });
    Ok((server, address))
}

#[test]
#[ignore = "needs root and set-up"]
fn prometheus_scrapes_it_and_answers_a_query() -> Result<()> {
    let machine = Machine::laptop("secret");
    let driver = r#"a"} 1 \n"#;
    machine.gpu(2, driver, "0000:02:00.0");
    let (_top, top) = start(&mut machine.top("-i 100ms --listen 0"), &machine, "http://")?;
    assert!(top.starts_with("127.0.0.1:"), "{top}");
    let page = text(&mut curl(&format!("http://{top}/metrics")));
    assert!(!page.contains("secret"), "{page}");
    machine.write("page", &page);
    prometheus::check(&machine.path("page"))?;

    let job = json!({"job_name": "gpu", "scrape_interval": "200ms", "static_configs": [{"targets": [top]}]});
    machine.write("config", &json!({"scrape_configs": [job]}).to_string());
    let mut server = Command::new(xtask::setup::prometheus()?.join("prometheus"));
    server.args(["--config.file=config", "--storage.tsdb.path=data"]);
    server
        .arg("--web.listen-address=127.0.0.1:0")
        .current_dir(&machine.0);
    let (_server, server) = start(&mut server, &machine, r#"msg="Listening on" address="#)?;
    let ask = |query: &str| {
        eventually(|| {
            let mut request = curl(&format!("http://{server}/api/v1/query"));
            request.args(["--data-urlencode", &format!("query={query}")]);
            let output = request.output().unwrap();
            let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
            let series = answer["data"]["result"]
                .as_array()
                .filter(|s| !s.is_empty());
            series.cloned().ok_or(format!("{output:?}"))
        })
    };
    let full = ask("gputrace_gpu_memory_used_bytes / gputrace_gpu_memory_size_bytes");
    assert_eq!(full[0]["value"][1], "0.125");
    assert_eq!(ask("gputrace_gpu_busy_ratio")[0]["value"][1], "0.37");
    assert_eq!(
        ask("gputrace_gpu_asleep == 1")[0]["metric"]["device"],
        "0000:01:00.0"
    );
    let odd = ask(r#"gputrace_gpu_info{device="0000:02:00.0"}"#);
    assert_eq!(odd[0]["metric"]["driver"], driver);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_port_in_use_is_refused_with_the_fix() -> Result<()> {
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let output = (Machine::new().top(&format!("--listen {}", taken.local_addr()?))).output()?;
    let message = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(1));
    assert!(
        message.contains("another port") && message.contains("in use"),
        "{message}"
    );
    Ok(())
}
