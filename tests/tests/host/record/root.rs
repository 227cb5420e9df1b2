//! What the tracer does with root's rights, and how many of them it keeps.

use std::fs;
use std::os::unix::fs::{chown, lchown, symlink};
use std::process::Command;

use anyhow::Result;

use super::{Place, spinner, succeeded, text, wait_until};

const STRANGER: Option<u32> = Some(54321);

#[test]
#[ignore = "needs root and set-up"]
fn nothing_is_written_through_another_users_link_or_into_their_fifo() -> Result<()> {
    let place = Place::new();
    let at = |name: &str| place.folder.path().join(name);
    fs::create_dir(at("etc"))?;
    fs::write(at("etc/shadow"), "precious")?;
    for (link, target) in [("planted", "etc"), ("own", "etc"), ("indirect", "planted")] {
        symlink(target, at(link))?;
    }
    lchown(at("planted"), STRANGER, None)?;
    succeeded(Command::new("mkfifo").arg(at("fifo")).output()?);
    chown(at("fifo"), STRANGER, None)?;
    let _reader = fs::File::options()
        .read(true)
        .write(true)
        .open(at("fifo"))?;
    for (output, cause) in [
        ("planted/shadow", "planted is another user's symbolic link"),
        ("indirect/shadow", "planted is another user's symbolic link"),
        ("fifo", "it is another user's"),
    ] {
        let ended = place.record(&["-o", output, "--", "true"]).output()?;
        let said = text(&ended.stderr);
        assert!(!ended.status.success() && said.contains(cause), "{said}");
    }
    assert_eq!(fs::read_to_string(at("etc/shadow"))?, "precious");
    assert_eq!(at("etc").read_dir()?.count(), 1);

    let through_own = "/proc/self/cwd/own/../own/trace";
    succeeded(place.record(&["-o", through_own, "--", "true"]).output()?);
    assert!(super::has_bytes(&at("etc/trace")));
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn every_thread_gives_up_what_it_does_not_need() -> Result<()> {
    // CHOWN, FOWNER, KILL, SETPCAP, NET_ADMIN, NET_RAW, SYS_MODULE, SYS_RAWIO, SYS_BOOT and MKNOD.
    let unneeded = [0, 3, 5, 8, 12, 13, 16, 17, 22, 27].map(|bit| 1u64 << bit);
    let unneeded: u64 = unneeded.iter().sum();
    let permitted = |folder: &std::path::Path| {
        let status = fs::read_to_string(folder.join("status")).ok()?;
        let mask = status.lines().find_map(|line| line.strip_prefix("CapPrm:"));
        u64::from_str_radix(mask?.trim(), 16).ok()
    };
    assert_ne!(permitted("/proc/self".as_ref()).unwrap() & unneeded, 0);

    let (place, mut target) = (Place::new(), spinner());
    let mut tracer = place.start(&["-p", &target.pid()]);
    let threads = format!("/proc/{}/task", tracer.pid());
    wait_until(|| {
        let threads = fs::read_dir(&threads).unwrap().flatten();
        let masks: Vec<_> = threads.filter_map(|own| permitted(&own.path())).collect();
        masks.len() >= 4 && masks.iter().all(|mask| mask & unneeded == 0)
    });
    tracer.signal(libc::SIGINT);
    succeeded(tracer.finish());
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_root_of_a_user_namespace_is_told_to_run_outside() -> Result<()> {
    let place = Place::new();
    let record = place.record(&["--", "true"]);
    let mut unshare = Command::new("unshare");
    unshare
        .arg("--map-root-user")
        .arg(record.get_program())
        .args(record.get_args());
    let ended = unshare.current_dir(&place.folder).output()?;
    assert_eq!(ended.status.code(), Some(1));
    assert!(
        text(&ended.stderr).contains("outside the container"),
        "{ended:?}"
    );
    Ok(())
}
