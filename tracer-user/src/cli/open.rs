//! `gputrace open`: the Perfetto UI fetches the trace from loopback, once. Nothing is uploaded.

mod view;

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use gputrace_trace::Pid;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::view::View;
use super::hosts::Opened;
use super::say;
use crate::http::{Pages, guarded, token};

const CHUNK_BYTES: u64 = 256 << 10;
/// For the last chunk to leave, whatever other connections are doing.
const LINGER: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The trace
    #[arg(default_value = "gputrace.pftrace")]
    file: PathBuf,
    /// Go to this frame [default: the worst late one]
    #[arg(long, value_name = "N")]
    frame: Option<u64>,
    /// Choose the frame among this process's
    #[arg(short, long)]
    pid: Option<Pid>,
    /// The Perfetto UI, if you host your own
    #[arg(long, value_name = "URL", default_value = "https://ui.perfetto.dev", value_parser = Ui::parse)]
    ui: Ui,
    /// The loopback port; 0 takes a free one. Most builds of the UI may fetch only from the default
    #[arg(long, default_value_t = 9001)]
    port: u16,
    /// Only print the address
    #[arg(short, long)]
    no_browser: bool,
}

#[derive(Clone)]
struct Ui {
    /// As a browser spells it in a request.
    origin: String,
    page: String,
}

impl Ui {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let parse = || {
            let url: Uri = text.parse().ok()?;
            let (scheme, host) = (url.scheme_str()?, url.host()?.to_ascii_lowercase());
            let origin = match (scheme, url.port_u16()) {
                ("http", None | Some(80)) | ("https", None | Some(443)) => {
                    format!("{scheme}://{host}")
                }
                ("http" | "https", Some(port)) => format!("{scheme}://{host}:{port}"),
                _ => return None,
            };
            let query = url
                .query()
                .map_or(String::new(), |query| format!("?{query}"));
            Some(Self {
                page: format!("{origin}{}{query}", url.path()),
                origin,
            })
        };
        parse().ok_or("give an address that starts with http:// or https://")
    }
}

struct Offer {
    file: File,
    length: u64,
    address: SocketAddr,
    /// Holds the token.
    path: String,
    origin: String,
    taken: watch::Sender<bool>,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let (file, length) =
            open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        let view = self.view()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await.map_err(|error| {
            anyhow!(
                "cannot listen on port {}: {error}; stop the `gputrace open` or trace_processor that has it, or give --port",
                self.port
            )
        })?;
        let offer = Arc::new(Offer {
            file,
            length,
            address: listener.local_addr()?,
            path: format!("/{}/{}", token()?, plain_name(&self.file)),
            origin: self.ui.origin,
            taken: watch::Sender::new(false),
        });
        let link = format!(
            "{}#!/?{}url=http://{}{}",
            self.ui.page,
            view.as_ref().map(View::parameters).unwrap_or_default(),
            offer.address,
            offer.path
        );
        view.and_then(|view| view.sentence)
            .into_iter()
            .for_each(say);
        if self.no_browser || !start_browser(&link) {
            say(format!(
                "open this address in a browser; from another machine, first run `ssh -L {0}:127.0.0.1:{0}` to this one",
                offer.address.port()
            ));
        }
        let _ = writeln!(io::stdout(), "{link}");
        say("waiting for the UI to fetch the trace; Ctrl-C gives up");

        let taken = || {
            let mut taken = offer.taken.subscribe();
            async move { drop(taken.changed().await) }
        };
        let router = axum::Router::new()
            .fallback(respond)
            .with_state(offer.clone());
        let server = axum::serve(
            listener,
            guarded(router, offer.address, Pages::Ui(offer.origin.clone())),
        );
        let lingered = async {
            taken().await;
            tokio::time::sleep(LINGER).await;
        };
        tokio::select! {
            served = server.with_graceful_shutdown(taken()) => served?,
            () = lingered => {}
        }
        say("the UI has the trace");
        Ok(ExitCode::SUCCESS)
    }

    /// `None` for a merged trace or another tool's, which opens as the UI likes.
    fn view(&self) -> Result<Option<View>> {
        let view = match Opened::new(&self.file)?.reader(None) {
            Err(_) if self.frame.is_none() => return Ok(None),
            Err(_) => Err(anyhow!(
                "it is not one recording of gputrace's; leave out --frame"
            )),
            Ok(reader) => View::of(reader, self.frame, self.pid),
        };
        (view.map(Some))
            .with_context(|| format!("cannot go to the frame in {}", self.file.display()))
    }
}

/// The UI reads many formats, so the content is for it to judge.
fn open(path: &Path) -> Result<(File, u64)> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is not a plain file; name a trace");
    ensure!(metadata.len() > 0, "the file is empty; record it again");
    Ok((File::open(path)?, metadata.len()))
}

/// The UI's title for the trace, with nothing that a URL would have to escape.
fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '-'),
        "_",
    )
}

/// Returns whether one was started. Root never starts one.
fn start_browser(link: &str) -> bool {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let desktop = variable("WAYLAND_DISPLAY").or(variable("DISPLAY"));
    let Some(browser) = variable("BROWSER").or(desktop.map(|_| "xdg-open".into())) else {
        return false;
    };
    let mut command = Command::new(browser);
    command
        .arg(link)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // Ctrl-C here must not close the browser.
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    !nix::unistd::geteuid().is_root() && command.spawn().is_ok()
}

async fn respond(State(offer): State<Arc<Offer>>, request: Request) -> Response {
    if request.uri().path() != offer.path || *offer.taken.borrow() {
        return StatusCode::NOT_FOUND.into_response();
    }
    let headers = [(header::ACCESS_CONTROL_ALLOW_ORIGIN, offer.origin.clone())];
    match *request.method() {
        Method::GET => (
            headers,
            [(header::CONTENT_LENGTH, offer.length)],
            body(offer),
        )
            .into_response(),
        // A browser may ask before it lets a public page reach loopback.
        Method::OPTIONS => {
            (headers, [("access-control-allow-private-network", "true")]).into_response()
        }
        _ => StatusCode::METHOD_NOT_ALLOWED.into_response(),
    }
}

/// A download that is broken off leaves the offer open.
fn body(offer: Arc<Offer>) -> Body {
    let chunks = (0..offer.length)
        .step_by(CHUNK_BYTES as usize)
        .map(move |start| {
            let end = offer.length.min(start + CHUNK_BYTES);
            let mut chunk = vec![0; (end - start) as usize];
            (offer.file.read_exact_at(&mut chunk, start))
                .inspect_err(|error| say(format!("cannot read the trace: {error}")))?;
            if end == offer.length {
                offer.taken.send_replace(true);
            }
            io::Result::Ok(chunk)
        });
    Body::from_stream(futures_util::stream::iter(chunks))
}
