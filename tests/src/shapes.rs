//! Judges a recording of `probes/shapes.cpp`, on the host or in a guest.

use std::path::Path;

use anyhow::Result;

use crate::query_clean;

/// Its calls in order: depth, name, and whether the call never returns.
const CALLS: &str = include_str!("../workloads/probes/shapes.txt");

type Call = (i64, String, i64, i64, i64);

/// `printed` is the program's own record of the times around its calls.
pub fn check_shapes(trace: &Path, printed: &str) -> Result<()> {
    let sql = "select depth, name, ts, ts + dur, extract_arg(arg_set_id, 'debug.cut') is not null
               from slice where category = 'function' and name glob 'shape*' order by ts";
    let calls: Vec<Call> = query_clean(trace, &[sql])?[0].rows();
    let line = |(depth, name, .., cut): &Call| {
        format!("{depth} {name}{}\n", if *cut == 1 { " cut" } else { "" })
    };
    assert_eq!(calls.iter().map(line).collect::<String>(), CALLS);

    assert_eq!(printed.lines().count(), 12);
    for line in printed.lines() {
        let words: Vec<_> = line.rsplitn(4, ' ').collect();
        let [after, inside, before] = [0, 1, 2].map(|index| words[index].parse::<i64>().unwrap());
        let call = calls.iter().find(|call| call.2 >= before).unwrap();
        assert!(
            call.1 == words[3] && call.2 <= inside && (inside..=after).contains(&call.3),
            "{call:?} for {line}"
        );
    }
    Ok(())
}
