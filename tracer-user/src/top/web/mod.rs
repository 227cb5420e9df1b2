//! `top --web`: the report's page, drawn again and again from the last seconds.

mod kept;
mod recent;
mod stalls;

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use gputrace_analysis::report::html::{self, Group, LiveView};
use gputrace_record::process::say;
use gputrace_record::sources::sdk::{Switch, Switches};
use nix::time::ClockId;
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use self::kept::{Kept, MAX_PAGES, View};
pub use self::recent::Recent;
use super::Watch;
use crate::http::{Pages, guarded, token};

struct Site {
    recent: Recent,
    switches: Switches,
    remark: Option<String>,
    has_exited: AtomicBool,
    next_number: AtomicU64,
    /// The lock also lets only one view be drawn or written at a time.
    kept: Mutex<Kept>,
}

struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", self.0)).into_response()
    }
}

pub async fn serve(listener: TcpListener, recent: Recent, watch: &mut Watch) -> Result<()> {
    let (address, root) = (listener.local_addr()?, format!("/{}/", token()?));
    let site = Arc::new(Site {
        recent: recent.clone(),
        switches: watch.options.switches.clone(),
        remark: watch.remark.clone(),
        has_exited: AtomicBool::new(false),
        next_number: AtomicU64::new(0),
        kept: Mutex::default(),
    });
    let routes = axum::Router::new()
        .route(&root, get(Html(html::live_page())))
        .route(&format!("{root}view"), get(view))
        .route(&format!("{root}freeze"), post(freeze))
        .route(&format!("{root}trace"), get(trace))
        .route(&format!("{root}groups"), post(switch))
        .with_state(site.clone());
    say(match address.ip().is_loopback() {
        true => format!(
            "open this address; from another machine, first run `ssh -L {0}:127.0.0.1:{0}` to this one",
            address.port()
        ),
        false => {
            "open this address, with this machine's IP; the connection is not encrypted".into()
        }
    });
    let _ = writeln!(std::io::stdout(), "http://{address}{root}");
    tokio::spawn(axum::serve(listener, guarded(routes, address, Pages::Own)).into_future());
    while let Some(interval) = watch.next().await? {
        recent.add(interval);
    }
    if watch.has_exited {
        watch.stop_tracing()?;
        site.has_exited.store(true, Relaxed);
        say("the program has exited; the page shows its last seconds until Ctrl-C");
        watch.interrupted().await;
    }
    Ok(())
}

impl Site {
    /// `None` before the first interval.
    fn draw(&self) -> Result<Option<View>> {
        let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
        let (began, has_exited) = (cpu_time()?, self.has_exited.load(Relaxed));
        let Some((mut model, excerpt)) = self.recent.view()? else {
            return Ok(None);
        };
        model.notes.extend(self.remark.clone());
        let group = |switch: Switch| Group {
            group: switch.group,
            category: switch.category,
            on: switch.on,
        };
        let view = LiveView {
            number: self.next_number.fetch_add(1, Relaxed),
            has_trace: excerpt.is_some(),
            has_exited,
            cost: (cpu_time()? - began).as_millis() as u64,
            model,
            groups: self.switches.list().into_iter().map(group).collect(),
        };
        Ok(Some(View {
            number: view.number,
            json: serde_json::to_vec(&view)?.into(),
            excerpt,
        }))
    }
}

#[derive(Deserialize)]
struct Asker {
    /// A number that the page has made up for itself.
    #[serde(default)]
    page: u64,
    /// The view that it shows.
    view: Option<u64>,
}

fn json(view: &View) -> Response {
    (
        [(header::CONTENT_TYPE, "application/json")],
        view.json.clone(),
    )
        .into_response()
}

fn gone() -> Response {
    let reason =
        format!("That view is no longer kept: gputrace keeps those of {MAX_PAGES} open pages.");
    (StatusCode::GONE, reason).into_response()
}

async fn view(
    State(site): State<Arc<Site>>,
    Query(asker): Query<Asker>,
) -> Result<Response, Failure> {
    let (mut kept, drawing) = (site.kept.lock().await, site.clone());
    let Some(view) = tokio::task::spawn_blocking(move || drawing.draw()).await?? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let response = json(&view);
    kept.give(asker.page, asker.view, Arc::new(view), false);
    Ok(response)
}

/// Keeps a view for a page. It is sent again, as the page may have only its number, from an address.
async fn freeze(State(site): State<Arc<Site>>, Query(asker): Query<Asker>) -> Response {
    let mut kept = site.kept.lock().await;
    let Some(view) = asker.view.and_then(|number| kept.find(number)) else {
        return gone();
    };
    kept.give(asker.page, None, view.clone(), true);
    json(&view)
}

async fn trace(
    State(site): State<Arc<Site>>,
    Query(asker): Query<Asker>,
) -> Result<Response, Failure> {
    let kept = site.kept.lock().await;
    let view = asker.view.and_then(|number| kept.find(number));
    let Some(view) = view.filter(|view| view.excerpt.is_some()) else {
        return Ok(gone());
    };
    let write = move || {
        let mut file = Vec::new();
        (view.excerpt.iter())
            .try_for_each(|excerpt| excerpt.write(&mut file))
            .map(|()| file)
    };
    Ok(tokio::task::spawn_blocking(write).await??.into_response())
}

#[derive(Deserialize)]
struct Switched {
    name: String,
    on: bool,
}

async fn switch(State(site): State<Arc<Site>>, Query(switched): Query<Switched>) -> StatusCode {
    match site.switches.set(&switched.name, switched.on) {
        true => StatusCode::NO_CONTENT,
        false => StatusCode::NOT_FOUND,
    }
}
