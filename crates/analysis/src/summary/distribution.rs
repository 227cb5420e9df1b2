//! Percentiles of durations: exact for a few, and within 1 % for any number.

use gputrace_trace::Nanos;
use hdrhistogram::Histogram;

use super::snapshot::Percentiles;

/// This many values take about as much room as a histogram.
const MAX_EXACT: usize = 2048;
const SIGNIFICANT_DIGITS: u8 = 2;
/// A histogram cannot grow to hold every `u64`. This is 36 years.
const LONGEST: Nanos = Nanos(1 << 60);

#[derive(Clone, Default)]
pub struct Distribution {
    exact: Vec<Nanos>,
    histogram: Option<Box<Histogram<u64>>>,
    sum: u128,
    max: Nanos,
}

impl Distribution {
    pub fn add(&mut self, ns: Nanos) {
        self.exact.push(ns.min(LONGEST));
        self.sum += u128::from(ns.0);
        self.max = self.max.max(ns);
        if self.exact.len() > MAX_EXACT {
            self.histogram();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.exact.extend(&other.exact);
        self.sum += other.sum;
        self.max = self.max.max(other.max);
        if let Some(other) = &other.histogram {
            self.histogram().add(&**other).expect("it resizes itself");
        } else if self.exact.len() > MAX_EXACT {
            self.histogram();
        }
    }

    /// Moves the exact values into the histogram.
    fn histogram(&mut self) -> &mut Histogram<u64> {
        let histogram = self.histogram.get_or_insert_with(|| {
            Box::new(Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid"))
        });
        for ns in self.exact.drain(..) {
            histogram.record(ns.0).expect("it resizes itself");
        }
        histogram
    }

    /// The mean of the longest hundredth, which holds at least one value.
    pub fn mean_of_longest_percent(&mut self) -> Option<Nanos> {
        let counted: Vec<(Nanos, u64)> = if self.histogram.is_some() {
            let histogram = &*self.histogram();
            let middle = |ns| Nanos(histogram.median_equivalent(ns));
            let buckets = histogram.iter_recorded();
            buckets
                .map(|bucket| (middle(bucket.value_iterated_to()), bucket.count_at_value()))
                .collect()
        } else {
            self.exact.sort_unstable();
            self.exact.iter().map(|&ns| (ns, 1)).collect()
        };
        let wanted = counted
            .iter()
            .map(|value| value.1)
            .sum::<u64>()
            .div_ceil(100);
        let values = counted
            .iter()
            .rev()
            .flat_map(|&(ns, count)| (0..count).map(move |_| u128::from(ns.0)));
        let sum: u128 = values.take(wanted as usize).sum();
        Some(Nanos(sum.checked_div(wanted.into())? as u64))
    }

    /// By nearest rank.
    pub fn percentiles(mut self) -> Option<Percentiles> {
        let count = match self.histogram {
            Some(_) => self.histogram().len(),
            None => self.exact.len() as u64,
        };
        let mean_ns = Nanos(self.sum.checked_div(count.into())? as u64);
        self.exact.sort_unstable();
        let at = |percent: u64| match &self.histogram {
            Some(histogram) => {
                let highest = histogram.value_at_percentile(percent as f64);
                Nanos(histogram.median_equivalent(highest)).min(self.max)
            }
            None => self.exact[(count * percent).div_ceil(100) as usize - 1],
        };
        Some(Percentiles {
            count,
            mean_ns,
            p50_ns: at(50),
            p90_ns: at(90),
            p99_ns: at(99),
            max_ns: self.max,
        })
    }
}
