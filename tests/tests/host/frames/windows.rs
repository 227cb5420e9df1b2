//! Every frame, once: several windows, and presents that no call of `eglSwapBuffers` shows.

use std::process::Command;

use anyhow::Result;
use gputrace_tests::{assert_near, compile, query};
use xtask::command::output;

use super::{Ended, Screen, ask, counts, expected, json, record, trace};

/// SDL's test prints its rate as it ends.
#[test]
#[ignore = "needs root and set-up"]
fn three_windows_have_the_rate_that_their_program_prints() -> Result<()> {
    let (screen, (_folder, trace)) = (Screen::start()?, trace()?);
    let script = "timeout --preserve-status -s INT 5 /usr/libexec/installed-tests/SDL2/testgl2 \
        --windows 3 --geometry 64x64 2>&1; true";
    let printed = output(screen.show(record(&trace).args(["--", "sh", "-c", script])))?;
    let before = printed.split(" frames per second").next().unwrap();
    let rate: f64 = before.rsplit(' ').next().unwrap().parse()?;
    let report = json(&trace, "report --format json")?;
    let mut processes = report["processes"].as_array().unwrap().iter();
    let frames = &processes
        .find(|process| process["name"] == "testgl2")
        .unwrap()["frames"];
    assert_near(
        "the rate",
        frames["fps"].as_f64().unwrap(),
        rate,
        0.03 * rate,
    );
    let sql = "select count(*) from slice where category = 'frame'
               group by extract_arg(arg_set_id, 'debug.surface')";
    let counts: Vec<(i64,)> = query(&trace, &[sql])?[0].rows();
    let main = frames["count"].as_i64().unwrap();
    assert!(
        counts.len() == 3 && counts.iter().all(|(count,)| (count - main).abs() <= 1),
        "{counts:?}"
    );
    Ok(())
}

/// libwayland logs each request of the clients. One draws in shared memory, and the other presents
/// with a function that it has from `eglGetProcAddress`.
#[test]
#[ignore = "needs root and set-up"]
fn wayland_clients_have_a_frame_for_each_picture_that_they_commit() -> Result<()> {
    let (folder, trace) = trace()?;
    let mut weston = Command::new("weston");
    weston.args("--backend=headless-backend.so --no-config --socket=wl --log=/dev/null".split(' '));
    let _weston = Ended(weston.env("XDG_RUNTIME_DIR", folder.path()).spawn()?);
    for (client, api) in [
        ("weston-simple-shm", "wayland"),
        ("weston-simple-egl", "egl"),
    ] {
        let script = format!(
            "until [ -S $XDG_RUNTIME_DIR/wl ]; do sleep 0.1; done
            WAYLAND_DEBUG=client WAYLAND_DISPLAY=wl timeout --preserve-status -s INT 3 {client} 2>&1; true"
        );
        let mut command = record(&trace);
        command.env("XDG_RUNTIME_DIR", folder.path());
        let log = output(command.args(["--", "sh", "-c", &script]))?;
        let pictures = log.matches(".attach(wl_buffer").count() as i64;
        let found = counts(&trace)?;
        // The last picture may never have left the client.
        let is_whole = |count: &i64| pictures > 20 && (count - pictures).abs() <= 1;
        assert!(
            matches!(&found[..], [(_, own, count)] if own == api && is_whole(count)),
            "{found:?} for {pictures} of {client}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_32_bit_program_has_frames() -> Result<()> {
    let (_folder, trace) = trace()?;
    let sources = ["frames/spiky.c", "frames/swap.c"];
    let spiky = compile("spiky", &sources, &["-m32", "-rdynamic"]);
    let printed = output(record(&trace).arg("--").arg(spiky).args(["1", "20", "100"]))?;
    let drawn = printed.lines().count() as i64;
    assert_eq!(counts(&trace)?, expected(&[("spiky", "egl", drawn)]));
    assert!(ask(&trace, "why")?.contains("Frame 20 took"));
    Ok(())
}
