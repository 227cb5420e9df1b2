//! Files that a traced process damages or plants.

use std::fs;

use super::Scene;
use super::symbols::TOOLS;

#[test]
#[ignore = "needs root and set-up"]
fn planted_links_and_pipes_give_nothing_away() {
    let scene = Scene::new();
    scene
        .add("whole", "nested.c", &[])
        .add("generated", "generated.c", &[]);
    scene.shell(&format!(
        "{TOOLS}
        chmod 777 .; mkdir -m 700 private; mkdir public
        for name in private public pipe; do
            cp whole to-$name; split to-$name $name.debug; objcopy --add-gnu-debuglink=$name.debug to-$name
        done
        for name in private public; do mv $name.debug $name/; ln -s $name/$name.debug .; done
        rm pipe.debug; mkfifo pipe.debug; cp generated linker"
    ));
    // Opening the pipe to read, even without waiting, would let its writer go on.
    scene.record(
        "",
        r#"(: > pipe.debug; touch opened) > /dev/null 2>&1 & writer=$!
        for name in private public pipe; do setpriv --reuid 65534 --regid 65534 --clear-groups ./to-$name 50; done
        unshare --mount sh -c 'mount -t tmpfs none /tmp && ./linker /tmp/elsewhere'
        unshare --mount sh -c 'mount -t tmpfs none /tmp && touch /tmp/perf-$$.map &&
            chown 65534 /tmp/perf-$$.map && chmod 755 /tmp && exec ./generated'
        kill $writer"#,
    );
    assert!(!scene.path("opened").exists());
    let profile = scene.profile("");
    profile.assert_has(&[
        "to-public;_start;...;main;outer;inner;",
        "to-private;to-private+0x",
        "to-pipe;to-pipe+0x",
        "linker;_start;...;main;run;[anonymous]+0x",
        "generated;_start;...;main;run;[anonymous]+0x",
    ]);
    profile.assert_lacks("to-private;...;inner;");
    profile.assert_lacks("...;early function;");
}

#[test]
#[ignore = "needs root and set-up"]
fn damaged_and_shrinking_files_cost_only_their_own_names() {
    const COPIES: u64 = 60;
    let scene = Scene::new();
    scene.add("whole", "nested.c", &[]);
    let sections = scene.shell("objdump -h whole");
    let extent = |name: &str| {
        let mut rows = sections
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>());
        let row = rows.find(|row| row.get(1) == Some(&name)).unwrap();
        let [size, offset] =
            [row[2], row[5]].map(|digits| usize::from_str_radix(digits, 16).unwrap());
        offset..offset + size
    };
    let whole = fs::read(scene.path("whole")).unwrap();
    let unused_by_the_loader = [
        extent(".eh_frame_hdr").start..extent(".eh_frame").end,
        extent(".debug_aranges").start..whole.len(),
    ];
    for seed in 1..=COPIES {
        let (mut bytes, mut state) = (whole.clone(), seed);
        let mut random = || {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            (state >> 33) as usize
        };
        for range in &unused_by_the_loader {
            for _ in 0..=range.len() * seed as usize / 2000 {
                bytes[range.start + random() % range.len()] = random() as u8;
            }
        }
        fs::write(scene.path(&format!("damaged-{seed}")), bytes).unwrap();
    }
    // One program is emptied after its first frames are named and before its last are.
    let printed = scene.record(
        "",
        "chmod +x damaged-*; for name in damaged-*; do ./$name 5; done
        cp whole emptied; ./emptied 400; : > emptied
        ./whole 50",
    );
    assert!(!printed.contains("panic"), "{printed}");
    let profile = scene.profile("");
    profile.assert_has(&[
        "damaged-...;",
        "emptied;",
        "whole;_start;...;main;outer;inner;spin;",
    ]);
}
