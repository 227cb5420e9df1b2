//! `gputrace top`: a screen, text, JSON, a web page or Prometheus metrics.

use std::io::{IsTerminal, stdin, stdout};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gputrace_trace::Pid;
use tokio::net::TcpListener;

use super::{say, sudo};
use crate::top::metrics::{self, Metrics};
use crate::top::{Options, Watch, batch, screen, web};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("probing").args(["functions", "usdt"]).multiple(true).requires("pid"))]
pub struct Args {
    /// Show and trace only these processes and their descendants, until they exit
    #[arg(short, long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<Pid>,
    /// The length of an interval, such as 1s or 250ms
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// Stop after this many intervals
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Count scopes only in each process's last frames, so many of them [default: the interval's]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    frames: Option<u32>,
    /// Start with only these groups or categories of SDK scopes on; -NAME leaves one out
    #[arg(long, value_name = "[-]GLOB,...", allow_hyphen_values = true)]
    groups: Option<gputrace_record::sources::sdk::Switches>,
    /// Print text rather than draw a screen, as for a pipe
    #[arg(short, long, help_heading = "Instead of the screen")]
    batch: bool,
    /// Print a line of JSON for each interval
    #[arg(long, help_heading = "Instead of the screen")]
    json: bool,
    /// Serve Prometheus metrics at PORT on loopback, or at IP:PORT, with no screen
    #[arg(long, value_name = "ADDR", value_parser = address, conflicts_with_all = ["pid", "batch", "json"], help_heading = "Instead of the screen")]
    listen: Option<SocketAddr>,
    /// Serve a live page at PORT on loopback, or at IP:PORT, with no screen
    #[arg(long, value_name = "ADDR", value_parser = address, num_args = 0..=1, default_missing_value = "9836", conflicts_with_all = ["listen", "batch", "json"], help_heading = "Instead of the screen")]
    web: Option<SocketAddr>,
    /// The GPU counters to read; those beyond the default ones show in --json
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "default",
        help_heading = "Counters"
    )]
    counters: Vec<String>,
    /// Add the derived counters of a file
    #[arg(long, value_name = "FILE", help_heading = "Counters")]
    definitions: Vec<PathBuf>,
    /// Read only sysfs and fdinfo, even as root
    #[arg(long, help_heading = "Without tracing")]
    no_trace: bool,
    /// Where sysfs is mounted, or a copy of its class/drm folder; implies --no-trace
    #[arg(long, value_name = "DIR", help_heading = "Without tracing")]
    sysfs: Option<PathBuf>,
    /// Where procfs is mounted; implies --no-trace
    #[arg(long, value_name = "DIR", help_heading = "Without tracing")]
    procfs: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Probes")]
    probes: gputrace_record::sources::calls::Options,
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = gputrace_trace::text::duration(text).ok();
    (interval.filter(|&interval| interval >= SHORTEST_INTERVAL))
        .ok_or_else(|| "give a time of 10ms or more, such as 1s or 250ms".into())
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':'));
    match port.unwrap_or(text).parse() {
        Ok(port) => Ok(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)),
        Err(_) => (text.parse())
            .map_err(|_| "give a port, for loopback, or IP:PORT such as 0.0.0.0:9835".into()),
    }
}

fn root(given: &Option<PathBuf>, option: &str, usual: &str) -> Result<PathBuf> {
    let path = given.clone().unwrap_or(usual.into());
    ensure!(
        path.is_dir(),
        "{} is not a folder; give {option} the place where {usual} is mounted",
        path.display()
    );
    Ok(path)
}

impl Args {
    pub async fn run(self) -> Result<()> {
        // Other roots may describe other GPUs and other pids than tracing would see.
        let trace = !self.no_trace && self.sysfs.is_none() && self.procfs.is_none();
        let is_watched =
            !self.batch && !self.json && self.listen.is_none() && stdout().is_terminal();
        if trace && is_watched && sudo::can_ask() && sudo::would_help() {
            say("tracing needs root; with --no-trace, top shows what it can without");
            sudo::run_again();
        }
        let option = if self.web.is_some() {
            "--web"
        } else {
            "--listen"
        };
        let listener = match self.listen.or(self.web) {
            Some(address) => Some(TcpListener::bind(address).await.with_context(|| {
                format!("cannot listen on {address}; give {option} another port or address")
            })?),
            None => None,
        };
        let metrics = Metrics::default();
        let recent = self.web.map(|_| web::Recent::default());
        let mut watch = Watch::start(Options {
            sysfs: root(&self.sysfs, "--sysfs", "/sys")?,
            procfs: root(&self.procfs, "--procfs", "/proc")?,
            trace,
            pids: self.pid,
            interval: self.interval,
            count: self.count,
            frames: self.frames.map(|frames| frames as usize),
            switches: self.groups.unwrap_or_default(),
            probes: self.probes,
            counters: self.counters,
            definitions: self.definitions,
            metrics: self.listen.map(|_| metrics.clone()),
            recent: recent.clone(),
        })
        .await?;
        let is_dumb = std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        let can_draw = stdout().is_terminal() && stdin().is_terminal() && !is_dumb;
        if can_draw && !self.batch && !self.json && listener.is_none() {
            return screen::run(&mut watch).await;
        }
        watch.remark.iter().for_each(say);
        let Some(listener) = listener else {
            return batch::run(&mut watch, self.json).await;
        };
        if let Some(recent) = recent {
            return web::serve(listener, recent, &mut watch).await;
        }
        say(format!("serving http://{}/metrics", listener.local_addr()?));
        metrics::serve(listener, metrics, &mut watch).await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_loopback_unless_it_says_otherwise() {
        let parse = |text| super::address(text).map(|address| address.to_string());
        for text in ["9835", ":9835", "localhost:9835"] {
            assert_eq!(parse(text).as_deref(), Ok("127.0.0.1:9835"));
        }
        for text in ["0.0.0.0:9835", "[::1]:9835"] {
            assert_eq!(parse(text).as_deref(), Ok(text));
        }
        assert!(
            ["", "70000", "0.0.0.0"]
                .map(parse)
                .iter()
                .all(Result::is_err)
        );
    }
}
