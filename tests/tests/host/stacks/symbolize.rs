//! Names that are written into a trace afterwards.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};

use anyhow::Result;
use gputrace_tests::query_clean;

use super::Scene;
use super::symbols::TOOLS;

/// Serves `folder/BUILD_ID` on loopback, and reports each request. Returns its address too.
fn serve(folder: PathBuf) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, requests)) = (
        format!("http://{}", listener.local_addr().unwrap()),
        mpsc::channel(),
    );
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let id = head[0].split('/').nth(2).unwrap();
            let (status, body) =
                fs::read(folder.join(id)).map_or((404, Vec::new()), |body| (200, body));
            let _ = sender.send(id.to_owned());
            let head = format!(
                "HTTP/1.1 {status} \r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    (url, requests)
}

#[test]
#[ignore = "needs root and set-up"]
fn a_stripped_program_gets_the_stacks_that_its_debug_file_would_have_given() -> Result<()> {
    let scene = Scene::new();
    // `main` is exported, so it has a name from the start, but no line.
    scene.add("app", "nested.c", &["-rdynamic"]);
    scene.record("-o with.pftrace", "./app 100");
    scene.shell(&format!(
        "{TOOLS} split app served/$(readelf -n app | sed -n 's/.*Build ID: //p')"
    ));
    let (url, requests) = serve(scene.path("served"));
    let environment =
        format!("export DEBUGINFOD_URLS={url} DEBUGINFOD_CACHE_PATH=$PWD/cache no_proxy=127.0.0.1");
    let run = |command: &str| scene.shell(&format!("{environment}; {{ {command}; }} 2>&1"));

    let printed = run("$GPUTRACE record --sched target -- ./app 100");
    assert!(
        printed.contains("names are missed most in app ("),
        "{printed}"
    );
    let printed = run("$GPUTRACE symbolize");
    assert!(
        printed.contains("/app: give the debug file of build id "),
        "{printed}"
    );
    assert_eq!(
        requests.try_iter().count(),
        0,
        "nobody asked for the network"
    );

    run("$GPUTRACE symbolize --symbols served -o folder.pftrace; $GPUTRACE symbolize --debuginfod");
    assert_ne!(requests.try_iter().count(), 0);
    let stacks = |trace: &str| {
        let profile = scene.profile(trace).0.into_iter();
        let spinning = profile.filter(|(stack, _)| stack.ends_with(";spin;"));
        BTreeSet::from_iter(spinning.map(|(stack, _)| stack))
    };
    let sleep = |trace: &str| -> Result<Vec<String>> {
        let query = "select extract_arg(arg_set_id, 'debug.stack') as stack from slice where stack glob '*usleep*'";
        Ok(query_clean(scene.path(trace), &[query])?[0].column("stack"))
    };
    let expected = (stacks("with.pftrace"), sleep("with.pftrace")?);
    assert!(
        expected.0.len() == 1 && expected.1[0].contains("main (nested.c:"),
        "{expected:?}"
    );
    for trace in ["gputrace.pftrace", "folder.pftrace"] {
        assert_eq!((stacks(trace), sleep(trace)?), expected, "{trace}");
    }
    Ok(())
}

#[test]
fn a_released_trace_keeps_all_that_it_says_and_bad_input_is_refused() {
    let scene = Scene::new();
    let released = xtask::paths::workspace().join("tests/released/format-1.pftrace");
    fs::copy(released, scene.path("old")).unwrap();
    scene.shell("$GPUTRACE symbolize old -o new");
    let figures = |trace: &str| {
        let json = scene.shell(&format!("$GPUTRACE report -f json {trace}"));
        let mut json: serde_json::Value = serde_json::from_str(&json).unwrap();
        // Late frames are judged and explained anew.
        json["spans"]
            .as_array_mut()
            .unwrap()
            .retain(|span| span["category"] != "frame");
        json["frames"] = json["processes"][0]["frames"].clone();
        assert_eq!(json["frames"]["count"], 245);
        ["duration_ns", "engines", "longest_jobs", "spans", "frames"].map(|key| json[key].clone())
    };
    assert_eq!(figures("new"), figures("old"));
    for (arguments, complaint) in [
        ("absent", "absent is not a file"),
        ("old -o old", "the output is the input"),
        ("old --debuginfod", "DEBUGINFOD_URLS names no server"),
        ("twice", "goes on after its recording ends"),
    ] {
        let printed = scene.shell(&format!(
            "cat old old > twice; ! DEBUGINFOD_URLS= $GPUTRACE symbolize {arguments} 2>&1"
        ));
        assert!(printed.contains(complaint), "{printed}");
    }
}
