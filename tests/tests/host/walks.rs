//! The manual's walks: their commands run as they are written, and find what they say is found.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::{gputrace, quote};
use xtask::{command::output, paths};

/// The output of each `sh` block of a page, from a folder that looks like a checkout.
fn follow(page: &str) -> Result<Vec<String>> {
    let (folder, checkout) = (tempfile::tempdir()?, paths::workspace());
    for name in ["docs", "sdk"] {
        symlink(checkout.join(name), folder.path().join(name))?;
    }
    // Host tests trace no bystanders, and `open` would wait for a browser.
    let shell = format!(
        r#"exec 2>&1
        gputrace() {{
            case $1 in
            record) shift; set -- record --sched target "$@" ;;
            open) mkfifo link; {0} "$@" -n --port 0 > link & head -n 1 link; kill $!; rm link; return ;;
            esac
            {0} "$@"
        }}"#,
        quote(gputrace())
    );
    let text = fs::read_to_string(checkout.join("docs").join(page))?;
    let blocks = text
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    let run = |block| {
        output(
            Command::new("sh")
                .args(["-ec", &format!("{shell}\n{block}")])
                .current_dir(&folder),
        )
    };
    blocks.map(run).collect()
}

/// The frames whose sentence has all these words, and those that are said to be like them.
fn frames_with(why: &str, words: &[&str]) -> Vec<u64> {
    let (mut frames, mut matches) = (Vec::new(), false);
    for line in why.lines() {
        let numbers = match line.split_once(": Frame ") {
            Some((_, sentence)) => {
                matches = words.iter().all(|word| sentence.contains(word));
                sentence.split(' ').next()
            }
            None => line.trim().strip_prefix("Likewise "),
        };
        let numbers = numbers.filter(|_| matches).unwrap_or_default();
        frames.extend(numbers.split([',', ' ', '.']).flat_map(str::parse::<u64>));
    }
    frames.sort();
    frames
}

#[test]
#[ignore = "needs root and set-up"]
fn the_first_stutter_is_found_and_fixed() -> Result<()> {
    let [record, why, frame, look, fixed, compared] = &follow("first-stutter.md")?[..] else {
        panic!("the page has other steps");
    };
    assert!(
        record.contains("were late") && record.contains("next: `gputrace why"),
        "{record}"
    );
    // A busy machine may add more to one of them than the compiler did.
    let found = frames_with(why, &["compiling a shader", "load_material"]);
    assert!(
        found.len() >= 2 && found.iter().all(|frame| [60, 120, 180].contains(frame)),
        "{why}"
    );
    assert!(frame.contains("load_material"), "{frame}");
    assert!(look.contains("visStart="), "{look}");
    assert!(!fixed.contains("load_material"), "{fixed}");
    assert!(
        compared.contains("frame p99") && compared.contains("longest frame"),
        "{compared}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_slow_step_is_found_and_fixed() -> Result<()> {
    let [_, why, frame, fixed] = &follow("slow-step.md")?[..] else {
        panic!("the page has other steps");
    };
    assert_eq!(frames_with(why, &["open_shard"]), [29, 59, 89], "{why}");
    assert!(
        frame.matches("python").count() > 2 && frame.contains("open_shard"),
        "{frame}"
    );
    assert!(!fixed.contains("open_shard"), "{fixed}");
    Ok(())
}
