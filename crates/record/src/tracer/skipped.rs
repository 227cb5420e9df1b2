//! When the kernel skipped hooks. It gives only a running count, so that is read now and then.

use gputrace_trace::{Loss, LossClass, Nanos, Time};

/// Each reading asks about every program.
const PERIOD: Nanos = Nanos::secs(1);
/// Past this many, the last stretch grows.
const MAX_STRETCHES: usize = 4096;

pub(super) struct Skipped {
    read_at: Time,
    count: u64,
    pub losses: Vec<Loss>,
}

impl Skipped {
    pub fn since(start: Time) -> Self {
        Self {
            read_at: start,
            count: 0,
            losses: Vec::new(),
        }
    }

    pub fn is_due(&self, now: Time) -> bool {
        now >= self.read_at + PERIOD
    }

    /// `total` hooks have been skipped up to `now`.
    pub fn read(&mut self, total: u64, now: Time) {
        let since = std::mem::replace(&mut self.read_at, now);
        let new = total.saturating_sub(self.count);
        self.count += new;
        let is_full = self.losses.len() == MAX_STRETCHES;
        match self.losses.last_mut() {
            _ if new == 0 => {}
            Some(last) if is_full || last.end == since => {
                (last.count, last.end) = (last.count + new, now);
            }
            _ => (self.losses).push(*Loss::new(LossClass::SkippedHooks, new, since..now)),
        }
    }
}

#[cfg(test)]
mod tests {
    use gputrace_trace::Time;

    #[test]
    fn a_loss_covers_only_the_readings_between_which_the_count_rose() {
        let mut skipped = super::Skipped::since(Time::ZERO);
        for (total, now) in [(0, 10), (1, 20), (1, 30), (3, 40), (4, 50), (4, 60)] {
            skipped.read(total, Time(now));
        }
        let losses = (skipped.losses.iter()).map(|loss| (loss.count, loss.start.0..loss.end.0));
        assert_eq!(Vec::from_iter(losses), [(1, 10..20), (3, 30..50)]);
    }
}
