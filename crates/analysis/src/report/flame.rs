//! Folded stacks and flame graphs. Processes of one name share a root.

use std::io::{self, Write};

use gputrace_trace::text::printable;
use inferno::flamegraph::{self, color::BasicPalette, color::Palette};
use rustc_hash::FxHashMap;

use crate::summary::Snapshot;
use crate::summary::profile::{Profile, Profiles, Weight};

/// A box narrower than this part of the whole cannot be seen, even after a zoom.
const FINEST_PART: u64 = 10_000;
const ROOT: usize = 0;

/// A profile's call trees, merged by name. A parent comes before its children.
struct Tree {
    names: Vec<String>,
    boxes: Vec<Branch>,
}

#[derive(Default)]
struct Branch {
    name: usize,
    parent: usize,
    own: u64,
    children: Vec<usize>,
}

impl Tree {
    fn new(snapshot: &Snapshot, profile: &Profile) -> Self {
        let (mut names, mut name_ids) = (Vec::new(), FxHashMap::default());
        let mut intern = |name: &str| {
            *name_ids.entry(foldable(name)).or_insert_with_key(|name| {
                names.push(name.clone());
                names.len() - 1
            })
        };
        let frames: Vec<_> = profile
            .frames()
            .iter()
            .map(|frame| intern(&frame.name()))
            .collect();
        let processes = super::processes(snapshot);
        let process_name = |key| processes.get(&key).map_or("", |process| &process.name);
        let (mut boxes, mut box_ids) = (vec![Branch::default()], FxHashMap::default());
        let mut merged = Vec::with_capacity(profile.nodes().len());
        for node in profile.nodes() {
            let (parent, name) = match node.parent {
                Some(parent) => (merged[parent as usize], frames[node.frame as usize]),
                None => (ROOT, intern(process_name(node.pid))),
            };
            let id = *box_ids.entry((parent, name)).or_insert(boxes.len());
            if id == boxes.len() {
                boxes.push(Branch {
                    name,
                    parent,
                    ..Branch::default()
                });
                boxes[parent].children.push(id);
            }
            boxes[id].own = boxes[id].own.saturating_add(node.weight);
            merged.push(id);
        }
        Self { names, boxes }
    }

    fn totals(&self) -> Vec<u64> {
        let mut totals: Vec<u64> = self.boxes.iter().map(|branch| branch.own).collect();
        for (id, branch) in self.boxes.iter().enumerate().skip(1).rev() {
            totals[branch.parent] = totals[branch.parent].saturating_add(totals[id]);
        }
        totals
    }

    /// Gives the weight of boxes too small to see to their parents.
    fn prune(&mut self) {
        let totals = self.totals();
        for id in (1..self.boxes.len()).rev() {
            let parent = self.boxes[id].parent;
            if parent != ROOT && totals[id] < totals[ROOT] / FINEST_PART {
                let own = std::mem::take(&mut self.boxes[id].own);
                self.boxes[parent].own = self.boxes[parent].own.saturating_add(own);
            }
        }
    }

    /// In the order of their names, so that equal profiles give equal files.
    fn fold(&self, output: &mut dyn Write) -> io::Result<()> {
        let (mut path, mut pending) = (String::new(), vec![(ROOT, 0)]);
        while let Some((id, prefix)) = pending.pop() {
            let branch = &self.boxes[id];
            path.truncate(prefix);
            if id != ROOT {
                path.push_str(&self.names[branch.name]);
                if branch.own > 0 {
                    writeln!(output, "{path} {}", branch.own)?;
                }
                path.push(';');
            }
            let mut children = branch.children.clone();
            children.sort_by_key(|&child| &self.names[self.boxes[child].name]);
            pending.extend(children.into_iter().rev().map(|child| (child, path.len())));
        }
        Ok(())
    }
}

/// A flame graph for the browser's page.
#[derive(serde::Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Graph {
    title: &'static str,
    /// The weights are samples, or else nanoseconds.
    samples: bool,
    names: Vec<String>,
    /// Parent, name and own weight. The root is first, and a parent comes before its children.
    boxes: Vec<(usize, usize, u64)>,
}

impl Graph {
    pub fn all(snapshot: &Snapshot, profiles: &Profiles) -> Vec<Self> {
        let graphs = profiles
            .iter()
            .map(|(weight, profile)| Self::new(snapshot, profile, *weight));
        graphs.filter(|graph| graph.boxes.len() > 1).collect()
    }

    /// Holds only the boxes that can be seen, and their names.
    fn new(snapshot: &Snapshot, profile: &Profile, weight: Weight) -> Self {
        let mut tree = Tree::new(snapshot, profile);
        tree.prune();
        let totals = tree.totals();
        let mut graph = Self {
            title: look(weight).0,
            samples: weight == Weight::Cpu,
            names: Vec::new(),
            boxes: vec![(ROOT, 0, 0)],
        };
        let (mut places, mut names) = (vec![ROOT; tree.boxes.len()], FxHashMap::default());
        for (id, branch) in tree.boxes.iter().enumerate().skip(1) {
            if totals[id] > 0 {
                let name = *names.entry(branch.name).or_insert_with(|| {
                    graph.names.push(tree.names[branch.name].clone());
                    graph.names.len() - 1
                });
                places[id] = graph.boxes.len();
                graph.boxes.push((places[branch.parent], name, branch.own));
            }
        }
        graph
    }
}

fn look(weight: Weight) -> (&'static str, BasicPalette) {
    match weight {
        Weight::Cpu => ("CPU samples", BasicPalette::Hot),
        Weight::Gpu => ("GPU time by submitting stack", BasicPalette::Green),
        Weight::Wait => ("Time blocked on the GPU", BasicPalette::Aqua),
        Weight::OffCpu => ("Time blocked", BasicPalette::Io),
    }
}

/// Keeps a name from reading as two frames, as a comment or as a weight, and valid in XML.
fn foldable(name: &str) -> String {
    let name = printable(name)
        .replace(';', ",")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let name = name.trim();
    match name.rsplit_once(' ') {
        _ if name.is_empty() => "[unknown]".into(),
        Some((words, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{words}_{last}").replacen("# ", "#_", 1)
        }
        _ => name.replacen("# ", "#_", 1),
    }
}

/// A line for each stack: its frames, then samples or nanoseconds.
pub fn write_folded(
    snapshot: &Snapshot,
    profile: &Profile,
    output: &mut dyn Write,
) -> io::Result<()> {
    Tree::new(snapshot, profile).fold(output)
}

pub fn write_svg(
    snapshot: &Snapshot,
    profile: &Profile,
    weight: Weight,
    output: &mut dyn Write,
) -> io::Result<()> {
    let mut tree = Tree::new(snapshot, profile);
    tree.prune();
    let mut folded = Vec::new();
    tree.fold(&mut folded)?;

    let (title, palette) = look(weight);
    let mut options = flamegraph::Options::default();
    options.title = title.into();
    let subtitle = [vec![super::text::heading(snapshot)], super::gaps(snapshot)].concat();
    options.subtitle = Some(printable(&subtitle.join("; ")).into());
    options.colors = Palette::Basic(palette);
    options.deterministic = true;
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    if weight != Weight::Cpu {
        (options.count_name, options.factor) = ("µs".into(), 1e-3);
    }
    flamegraph::from_lines(
        &mut options,
        String::from_utf8_lossy(&folded).lines(),
        output,
    )
}
