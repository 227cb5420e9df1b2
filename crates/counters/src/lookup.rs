//! Matching the names that users type.

use anyhow::{Context, Result};

const SUGGESTIONS: usize = 3;

/// A name or a glob, in any case.
pub struct Pattern(glob::Pattern);

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        let pattern = glob::Pattern::new(&text.trim().to_ascii_lowercase());
        Ok(Self(pattern.with_context(|| {
            format!("`{text}` is not a valid glob")
        })?))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(&name.to_ascii_lowercase())
    }
}

/// Says that no counter has this name, and which names come close.
pub fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let wanted: String = name.to_ascii_lowercase().chars().take(100).collect();
    let distance = |candidate: &'a str| {
        let lowercase = candidate.to_ascii_lowercase();
        let edits = strsim::osa_distance(&wanted, &lowercase);
        let near = edits <= 1 + wanted.len() / 5;
        (near || lowercase.contains(&wanted)).then_some((edits, candidate))
    };
    let mut near: Vec<_> = known.filter_map(distance).collect();
    near.sort_unstable();
    near.dedup();
    let near: Vec<_> = near
        .iter()
        .take(SUGGESTIONS)
        .map(|(_, name)| *name)
        .collect();
    match near[..] {
        [] => format!("unknown counter `{name}`; `gputrace counters list` shows all"),
        _ => format!(
            "unknown counter `{name}`; did you mean {}?",
            near.join(" or ")
        ),
    }
}
