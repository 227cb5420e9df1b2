//! Scopes, probed functions and API calls. They are [`Span`]s; this is how they are written and read.

use super::{Span, Text, Value};

pub const SCOPE: &str = "scope";
pub const GPU_SCOPE: &str = "gpu.scope";
/// The categories whose spans nest, each apart from the others.
pub const NESTING: [&str; 4] = [SCOPE, "function", "api", GPU_SCOPE];

/// Text arguments: a scope's group, the group's category, and `#rrggbb`.
pub const GROUP: &str = "group";
pub const CATEGORY: &str = "category";
pub const COLOR: &str = "color";
/// A flag: the span does not count as time of those around it.
pub const EXCLUDED: &str = "excluded";
/// Begins the name of an integer argument that is a count.
pub const COUNT_PREFIX: &str = "count.";
/// Ends the name of the counter track that holds another's limit.
pub const LIMIT_SUFFIX: &str = " [limit]";

impl Span {
    pub fn text(&self, name: &str) -> Option<&Text> {
        match self.argument(name)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Whether it is one of a stack of calls, on a thread or on a GPU queue.
    pub fn is_stacked(&self) -> bool {
        match &*self.category {
            GPU_SCOPE => true,
            category => NESTING.contains(&category) && self.row().is_none(),
        }
    }
}
