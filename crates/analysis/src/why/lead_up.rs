//! Most programs wait for their tick or refresh just after a present. So the work that misses one is
//! in one frame, and the longer wait in the next, or on the way to the screen. Such a wait is
//! explained by its lead-up: the time since the wait before it ended.

use super::verdict::{Comparison, Measured};

pub struct LeadUps {
    pub late: Measured,
    pub normal: Vec<Measured>,
}

impl LeadUps {
    /// Each stretch in `waits` begins at a present. What came before is taken from `frames`, or from
    /// `previous`. `None` if the late stretch or all the normal ones have no lead-up there.
    pub fn of(
        waits: &Comparison,
        frames: &Comparison,
        previous: Option<&Measured>,
    ) -> Option<Self> {
        let (is_slack, was_slack) = (waits.slack(), frames.slack());
        let before = |own: &Measured| {
            let mut all = frames.normal.iter().chain([frames.frame]).chain(previous);
            all.find(|earlier| earlier.interval.end == own.interval.start)
        };
        // After a gap in the frames, all go without what came before.
        let looks_back = before(waits.frame).is_some();
        let lead_up = |own: &Measured| {
            let (mut start, end) = (own.interval.start, own.release(&is_slack)?);
            let mut parts = Vec::from_iter(own.parts.iter().filter(|part| part.end <= end));
            if looks_back {
                let earlier = before(own)?;
                start = (earlier.release(&was_slack)).unwrap_or(earlier.interval.start);
                parts.extend(earlier.parts.iter().filter(|part| part.end > start));
            }
            let parts = parts.into_iter().cloned().collect();
            Some(Measured::new(start..end, parts))
        };
        let late = lead_up(waits.frame)?;
        let normal = Vec::from_iter(waits.normal.iter().filter_map(lead_up));
        (!normal.is_empty()).then_some(Self { late, normal })
    }
}
