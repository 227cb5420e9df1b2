//! The guard in front of every server that hands out traces. Each also has a random token in its
//! paths.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, StatusCode, header, uri::Authority};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use gputrace_record::process::{invoking_user, say};

/// The pages that may fetch from a server.
pub enum Pages {
    /// Those that it serves itself.
    Own,
    /// Those of this origin, which are given the server's exact address.
    Ui(String),
}

struct Guard {
    address: SocketAddr,
    pages: Pages,
}

pub fn guarded(
    routes: Router,
    address: SocketAddr,
    pages: Pages,
) -> IntoMakeServiceWithConnectInfo<Router, SocketAddr> {
    let guard = middleware::from_fn_with_state(Arc::new(Guard { address, pages }), admit);
    routes.layer(guard).into_make_service_with_connect_info()
}

/// For an address that nobody can guess.
pub fn token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

async fn admit(
    State(guard): State<Arc<Guard>>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    match guard.refusal(client, request.headers()) {
        Some(reason) => {
            say(format!("refused a request {reason}"));
            (
                StatusCode::FORBIDDEN,
                format!("gputrace refuses a request {reason}\n"),
            )
                .into_response()
        }
        None => (
            [(header::CACHE_CONTROL, "no-store")],
            next.run(request).await,
        )
            .into_response(),
    }
}

impl Guard {
    fn refusal(&self, client: SocketAddr, headers: &HeaderMap) -> Option<String> {
        let text = |name| {
            headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let (host, origin) = (text(header::HOST).unwrap_or_default(), text(header::ORIGIN));
        Some(match &self.pages {
            // Another site's page can pass for one of ours only under a name that it has pointed here.
            Pages::Own if !is_address(host) => "that names the machine; use its IP address".into(),
            Pages::Own if origin.is_some_and(|origin| origin != format!("http://{host}")) => {
                "from another site's page".into()
            }
            Pages::Ui(_) if host != self.address.to_string() => {
                format!("that is not for {}", self.address)
            }
            Pages::Ui(ui) if origin != Some(ui) => {
                format!("that did not come from {ui}; name your UI with --ui")
            }
            _ if is_another_user(client, self.address.port()) => {
                "from another user; run the browser as the user who ran gputrace".into()
            }
            _ => return None,
        })
    }
}

fn is_address(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name == "localhost" || name.parse::<IpAddr>().is_ok()
    })
}

/// The token may be on a browser's command line, where this machine's other users can read it.
fn is_another_user(client: SocketAddr, port: u16) -> bool {
    // After `su`, only the login's id still tells who is at the keyboard.
    let login = procfs::process::Process::myself().and_then(|process| process.loginuid());
    let ours = [
        Some(0),
        Some(nix::unistd::geteuid().as_raw()),
        invoking_user().map(|(uid, _)| uid.as_raw()),
        login.ok(),
    ];
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let mut sockets = [procfs::net::tcp(), procfs::net::tcp6()]
        .into_iter()
        .flatten()
        .flatten();
    sockets.any(|socket| {
        (plain(socket.local_address), socket.remote_address.port()) == (plain(client), port)
            && !ours.contains(&Some(socket.uid))
    })
}
