//! Which groups of scopes are recorded: `--groups` at first, and then whatever is switched live.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard};

use glob::Pattern;
use gputrace_trace::lock;

/// Further groups follow `--groups`, but are not listed.
const MAX_GROUPS: usize = 1024;

/// Clones share their state. A group is one switch in every process.
#[derive(Clone, Debug, Default)]
pub struct Switches(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// The last that matches a group or its category decides.
    rules: Vec<(Pattern, bool)>,
    /// Whether a group that no rule matches is off.
    only_listed: bool,
    /// With their categories.
    seen: BTreeMap<String, String>,
    revision: u64,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Switch {
    pub group: String,
    /// Empty for none.
    pub category: String,
    pub on: bool,
}

impl FromStr for Switches {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let rule = |word: &str| {
            let word = word.trim();
            let name = word.strip_prefix('-').unwrap_or(word);
            let pattern = Pattern::new(name).ok().filter(|_| !name.is_empty());
            (pattern.map(|pattern| (pattern, name == word))).ok_or_else(|| {
                format!("{word:?} is no name or pattern; give a list such as 'render*,-shadows'")
            })
        };
        let rules: Vec<_> = list.split(',').map(rule).collect::<Result<_, _>>()?;
        Ok(Self(Arc::new(Mutex::new(State {
            only_listed: rules[0].1,
            rules,
            ..State::default()
        }))))
    }
}

impl Switches {
    /// The groups that programs have declared or used, by category.
    pub fn list(&self) -> Vec<Switch> {
        let state = self.state();
        let mut switches = Vec::from_iter(state.seen.iter().map(|(group, category)| Switch {
            on: state.is_on(group, category),
            group: group.clone(),
            category: category.clone(),
        }));
        switches.sort_by(|a, b| a.category.cmp(&b.category));
        switches
    }

    /// Switches the group or the category of that name. Returns whether there is one.
    pub fn set(&self, name: &str, on: bool) -> bool {
        let mut state = self.state();
        let is_known =
            (state.seen.iter()).any(|(group, category)| group == name || category == name);
        let pattern = Pattern::new(&Pattern::escape(name)).ok();
        let Some(pattern) = pattern.filter(|_| is_known && !name.is_empty()) else {
            return false;
        };
        state.rules.retain(|rule| rule.0 != pattern);
        state.rules.push((pattern, on));
        state.revision += 1;
        true
    }

    /// Notes a group, and says whether it is on.
    pub fn admit(&self, group: &str, category: &str) -> bool {
        let mut state = self.state();
        if state.seen.len() < MAX_GROUPS || state.seen.contains_key(group) {
            state.seen.insert(group.into(), category.into());
        }
        state.is_on(group, category)
    }

    pub(super) fn revision(&self) -> u64 {
        self.state().revision
    }

    /// The rules that match none of the groups seen.
    pub(super) fn unmatched(&self) -> Vec<String> {
        let state = self.state();
        let names = || {
            state
                .seen
                .iter()
                .flat_map(|(group, category)| [group, category])
        };
        (state.rules.iter())
            .filter(|rule| !names().any(|name| rule.0.matches(name)))
            .map(|rule| rule.0.to_string())
            .collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    fn is_on(&self, group: &str, category: &str) -> bool {
        let matches = |pattern: &Pattern| {
            pattern.matches(group) || (!category.is_empty() && pattern.matches(category))
        };
        let rule = self.rules.iter().rfind(|rule| matches(&rule.0));
        rule.map_or(!self.only_listed, |rule| rule.1)
    }
}
