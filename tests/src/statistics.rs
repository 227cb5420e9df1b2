//! Timing under emulation is noisy, so tests judge medians and sums.

/// The middle value; of two, the lower.
#[track_caller]
pub fn median<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>) -> T {
    percentile(values, 50)
}

/// The smallest value that at least `percent` per cent of the values do not exceed.
#[track_caller]
pub fn percentile<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>, percent: usize) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    assert!(!values.is_empty(), "there are no values");
    values.sort_by(|left, right| left.partial_cmp(right).expect("no value is NaN"));
    values[(values.len() * percent).div_ceil(100).saturating_sub(1)]
}

/// Panics unless `actual` is within `tolerance` of `expected`, in the same unit.
#[track_caller]
pub fn assert_near(what: &str, actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual - expected).abs() <= tolerance,
        "{what} is {actual}, not {expected} ± {tolerance}"
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let values = [40, 15, 50, 20, 35];
        assert_eq!(
            [0, 30, 40, 50, 100].map(|percent| percentile(values, percent)),
            [15, 20, 20, 35, 50]
        );
        assert_eq!(median([4.0, 1.0, 3.0, 2.0]), 2.0);
    }

    #[test]
    #[should_panic(expected = "share is NaN")]
    fn nan_is_near_nothing() {
        assert_near("share", f64::NAN, 0.7, 0.03);
    }
}
