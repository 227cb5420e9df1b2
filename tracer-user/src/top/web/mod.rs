//! `top --web`: the report's page, drawn again and again from the last seconds.

mod recent;

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use gputrace_analysis::flight::Excerpt;
use gputrace_analysis::report::html::{self, Model};
use gputrace_record::process::say;
use gputrace_record::sources::sdk::{Switch, Switches};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

pub use self::recent::Recent;
use super::Watch;
use crate::http::{Pages, guarded, token};

/// So many views back can be captured, for pages that are frozen while others are not.
const KEPT_VIEWS: usize = 4;

struct Site {
    recent: Recent,
    switches: Switches,
    remark: Option<String>,
    /// Numbered, the newest last. The lock also lets only one be drawn or written at a time.
    views: Mutex<VecDeque<(u64, Arc<Excerpt>)>>,
}

#[derive(Serialize)]
struct View {
    /// For `trace`, if there is one to capture.
    number: Option<u64>,
    model: Model,
    groups: Vec<Switch>,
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
    let site = Site {
        recent: recent.clone(),
        switches: watch.switches(),
        remark: watch.remark().map(String::from),
        views: Mutex::default(),
    };
    let routes = axum::Router::new()
        .route(&root, get(Html(html::live_page())))
        .route(&format!("{root}view"), get(view))
        .route(&format!("{root}trace"), get(trace))
        .route(&format!("{root}groups"), post(switch))
        .with_state(Arc::new(site));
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
    Ok(())
}

async fn view(State(site): State<Arc<Site>>) -> Result<Response, Failure> {
    let mut views = site.views.lock().await;
    let recent = site.recent.clone();
    let Some((mut model, excerpt)) = tokio::task::spawn_blocking(move || recent.view()).await??
    else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    model.notes.extend(site.remark.clone());
    let number = excerpt.map(|excerpt| {
        let number = views.back().map_or(0, |last| last.0 + 1);
        if views.len() == KEPT_VIEWS {
            views.pop_front();
        }
        views.push_back((number, Arc::new(excerpt)));
        number
    });
    let json = serde_json::to_vec(&View {
        number,
        model,
        groups: site.switches.list(),
    })?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

#[derive(Deserialize)]
struct Capture {
    view: u64,
}

async fn trace(
    State(site): State<Arc<Site>>,
    Query(capture): Query<Capture>,
) -> Result<Response, Failure> {
    let views = site.views.lock().await;
    let Some((_, excerpt)) = views.iter().find(|view| view.0 == capture.view).cloned() else {
        let reason =
            "This view is no longer kept, as another page is open. Resume, and capture again.";
        return Ok((StatusCode::GONE, reason).into_response());
    };
    let write = move || {
        let mut file = Vec::new();
        excerpt.write(&mut file).map(|()| file)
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
