//! The views that pages are showing, so that each can capture its own whatever the others do.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::body::Bytes;
use gputrace_analysis::flight::Excerpt;

/// Past this many, the page that has been silent longest is forgotten, a frozen one last.
pub const MAX_PAGES: usize = 8;

pub struct View {
    pub number: u64,
    pub json: Bytes,
    pub excerpt: Option<Excerpt>,
}

struct Page {
    id: u64,
    is_frozen: bool,
    /// The newest may still be on its way, while the page shows the one before.
    views: Vec<Arc<View>>,
}

#[derive(Default)]
pub struct Kept(VecDeque<Page>);

impl Kept {
    pub fn find(&self, number: u64) -> Option<Arc<View>> {
        let mut views = self.0.iter().flat_map(|page| &page.views);
        views.find(|view| view.number == number).cloned()
    }

    /// Keeps `view` for a page, beside the one that it says it is showing.
    pub fn give(&mut self, id: u64, shown: Option<u64>, view: Arc<View>, is_frozen: bool) {
        let views = shown.and_then(|number| self.find(number));
        self.0.retain(|page| page.id != id);
        if self.0.len() == MAX_PAGES {
            let live = self.0.iter().position(|page| !page.is_frozen);
            self.0.remove(live.unwrap_or(0));
        }
        self.0.push_back(Page {
            id,
            is_frozen,
            views: views.into_iter().chain([view]).collect(),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frozen_view_outlasts_any_number_of_live_pages() {
        let view = |number| {
            Arc::new(View {
                number,
                json: Bytes::new(),
                excerpt: None,
            })
        };
        let mut kept = Kept::default();
        kept.give(0, None, view(0), true);
        (1..100).for_each(|number| kept.give(number, None, view(number), false));
        let numbers = (0..100).filter(|&number| kept.find(number).is_some());
        assert_eq!(Vec::from_iter(numbers), [0, 93, 94, 95, 96, 97, 98, 99]);
    }
}
