//! Bad input gets one clear line and a failing status, and leaves an existing trace alone.

use std::fs;

use anyhow::Result;

use super::{Place, text};

#[test]
#[ignore = "needs root and set-up"]
fn each_mistake_is_named_and_changes_nothing() -> Result<()> {
    let place = Place::new();
    fs::write(&place.trace, "precious")?;
    std::os::unix::fs::symlink(&place.trace, place.folder.path().join("link"))?;
    let cases: &[(&[&str], i32, &str)] = &[
        (&["-p", "4194303"], 1, "there is no process 4194303"),
        (&["-p", "game"], 2, "invalid value 'game' for '--pid"),
        (&["--cgroup", "/no/such/group"], 1, "is not a cgroup"),
        (&["--", "no-such-command"], 1, "cannot run no-such-command"),
        (&["--", "/etc/passwd"], 1, "cannot run /etc/passwd"),
        (&["-d", "soon", "--", "true"], 2, "such as 5s"),
        (&["-d", "0s", "--", "true"], 2, "above zero"),
        (
            &["-F", "0", "--", "true"],
            2,
            "invalid value '0' for '--freq",
        ),
        (
            &["--call-graph", "dwarf,1M", "--", "true"],
            2,
            "give a size from 256 to 65536",
        ),
        (
            &["-e", "nvidia", "--", "true"],
            2,
            "the sources are process, cpu, sched",
        ),
        (
            &["-e", "blocking:fast", "--", "true"],
            2,
            "too many arguments for blocking",
        ),
        (
            &["-e", "cpu:bogus", "--", "true"],
            1,
            "use cpu:cycles or cpu:cpu-clock",
        ),
        (
            &["-e", "xe", "--", "true"],
            1,
            "the source xe cannot start: the xe module is not loaded",
        ),
        (
            &["-o", "/proc/no/trace", "--", "true"],
            1,
            "cannot write /proc/no/trace",
        ),
        (&["-o", ".", "--", "true"], 1, "it is a folder"),
        (&["-o", "link", "--", "true"], 1, "it is a symbolic link"),
        (&[], 2, "say what to record"),
    ];
    for (arguments, status, expected) in cases {
        let output = place.record(arguments).output()?;
        let message = text(&output.stderr);
        assert_eq!(
            output.status.code(),
            Some(*status),
            "{arguments:?}: {message}"
        );
        assert!(
            message.contains(expected) && message.lines().count() == 1,
            "{arguments:?}: {message}"
        );
        assert_eq!(
            fs::read_to_string(&place.trace)?,
            "precious",
            "{arguments:?}"
        );
        assert_eq!(place.folder.path().read_dir()?.count(), 2, "{arguments:?}");
    }
    Ok(())
}
