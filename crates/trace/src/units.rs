//! Figures as people read them: three significant digits and a unit, or `-` for unknown.

use crate::Nanos;

const UNKNOWN: &str = "-";

/// Divides by `step` until three digits or the last of `count` units are left. Returns the unit too.
fn reduce(mut value: f64, step: f64, count: usize) -> (f64, usize) {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < count {
        (value, unit) = (value / step, unit + 1);
    }
    (value, unit)
}

/// For a narrow column: two significant digits at least, and no space before the unit.
pub fn compact(amount: u64, step: f64, units: &[&str]) -> String {
    match reduce(amount as f64, step, units.len()) {
        (0.0, _) => "0".into(),
        (value, unit) => short(value) + units[unit],
    }
}

pub fn short(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 9.95))
}

fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let (value, unit) = reduce(value, step, units.len());
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn duration(ns: impl Into<Option<Nanos>>) -> String {
    match ns.into() {
        None => UNKNOWN.into(),
        Some(Nanos::ZERO) => "0".into(),
        Some(ns) => scaled(ns.as_f64(), 1000.0, &["ns", "µs", "ms", "s"]),
    }
}

pub fn bytes(bytes: impl Into<Option<u64>>) -> String {
    bytes.into().map_or(UNKNOWN.into(), |bytes| {
        scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
    })
}

pub fn count(count: impl Into<Option<u64>>) -> String {
    id(count.into())
}

pub fn id(id: Option<impl ToString>) -> String {
    id.map_or(UNKNOWN.into(), |id| id.to_string())
}

pub fn percent(percent: impl Into<Option<f64>>) -> String {
    percent
        .into()
        .map_or(UNKNOWN.into(), |percent| format!("{percent:.1} %"))
}

pub fn milliseconds(ns: Nanos) -> String {
    format!("{:.1}", ns.as_ms())
}

#[cfg(test)]
mod tests {
    #[test]
    fn rounding_up_moves_to_the_next_unit() {
        let shown = [0, 999, 1_234, 99_960, 999_600, 7_200_000_000_000]
            .map(|ns| super::duration(super::Nanos(ns)));
        assert_eq!(
            shown,
            ["0", "999 ns", "1.23 µs", "100 µs", "1.00 ms", "7200 s"]
        );
        assert_eq!([Some(48 << 20), None].map(super::bytes), ["48.0 MiB", "-"]);
    }
}
