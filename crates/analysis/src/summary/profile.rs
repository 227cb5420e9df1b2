//! Weighted stacks, as a call tree for each process.

use std::cmp::Reverse;
use std::sync::Arc;

use gputrace_trace::{Frame, Module, Nanos, Pid, Stack};
use rustc_hash::FxHashMap;

use super::brief;
use super::snapshot::{CostlyStack, Function, StackFrames};

/// Past these, a new call path ends in [`TOO_MANY`] where it leaves the known ones.
const MAX_NODES: usize = 400_000;
const MAX_FRAMES: usize = 100_000;
const MAX_CACHED_STACKS: usize = 16_384;

const TOO_MANY: &str = "[too many stacks]";
const NO_STACK: &str = "[no stack]";
pub(super) const HAND_OFF: &str = "[helper thread]";

/// What a profile's weights are.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Weight {
    /// CPU samples
    Cpu,
    /// GPU time, charged to the stack that submitted each job
    Gpu,
    /// Time blocked on the GPU
    Wait,
    /// All blocked time
    OffCpu,
}

impl Weight {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Gpu, Self::Wait, Self::OffCpu];
}

pub type Profiles = Vec<(Weight, Profile)>;

/// A thread's stack, and beneath it that of the thread that it works for.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct CallPath {
    pub origin: Option<Stack>,
    pub stack: Option<Stack>,
}

impl From<Option<Stack>> for CallPath {
    fn from(stack: Option<Stack>) -> Self {
        Self {
            origin: None,
            stack,
        }
    }
}

/// An index into [`Profile::nodes`].
pub type NodeId = u32;

#[derive(Default)]
pub struct Node {
    /// Comes before its children. `None` for a process's root, which has no frame.
    pub parent: Option<NodeId>,
    /// An index into [`Profile::frames`].
    pub frame: u32,
    pub pid: Pid,
    /// Of the stacks that end here.
    pub weight: u64,
    pub count: u64,
}

#[derive(Default)]
pub struct Profile {
    /// Whether a function's source lines are frames of their own.
    lines: bool,
    nodes: Vec<Node>,
    frames: Vec<Arc<Frame>>,
    frame_ids: FxHashMap<Arc<Frame>, u32>,
    roots: FxHashMap<Pid, NodeId>,
    children: FxHashMap<(NodeId, u32), NodeId>,
    cache: FxHashMap<(Pid, CallPath), NodeId>,
}

impl Profile {
    pub fn new(lines: bool) -> Self {
        Self {
            lines,
            ..Self::default()
        }
    }

    pub fn add(&mut self, pid: Pid, path: CallPath, weight: u64) {
        let key = (pid, path);
        let id = self.cache.get(&key).copied().unwrap_or_else(|| {
            let id = self.insert(pid, &key.1);
            if self.cache.len() >= MAX_CACHED_STACKS {
                self.cache.clear();
            }
            self.cache.insert(key, id);
            id
        });
        let node = &mut self.nodes[id as usize];
        node.weight = node.weight.saturating_add(weight);
        node.count += 1;
    }

    fn insert(&mut self, pid: Pid, path: &CallPath) -> NodeId {
        let mut node = *self.roots.entry(pid).or_insert(self.nodes.len() as NodeId);
        if node as usize == self.nodes.len() {
            self.nodes.push(Node {
                pid,
                ..Node::default()
            });
        }
        // The origin's kernel frames only show how it woke the helper.
        let origin = path
            .origin
            .iter()
            .flat_map(Stack::frames)
            .filter(|frame| !frame.is_kernel());
        let hand_off = path
            .origin
            .as_ref()
            .map(|_| Arc::new(Frame::remark(HAND_OFF)));
        let own = path.stack.as_ref().map_or(&[][..], Stack::frames);
        let missing = own.is_empty().then(|| Arc::new(Frame::remark(NO_STACK)));
        for frame in origin.chain(&hand_off).chain(own).chain(&missing) {
            let frame = self.without_detail(frame);
            let known = self
                .frame_ids
                .get(&frame)
                .and_then(|&id| self.children.get(&(node, id)));
            node = match known {
                Some(&child) => child,
                None if self.has_room(&frame) => self.child(node, frame),
                None => return self.overflow(node),
            };
        }
        node
    }

    fn has_room(&self, frame: &Frame) -> bool {
        self.nodes.len() < MAX_NODES
            && (self.frames.len() < MAX_FRAMES || self.frame_ids.contains_key(frame))
    }

    fn overflow(&mut self, parent: NodeId) -> NodeId {
        self.child(parent, Arc::new(Frame::remark(TOO_MANY)))
    }

    /// One frame for a function, wherever it was inlined and whichever line it was at.
    fn without_detail(&self, frame: &Arc<Frame>) -> Arc<Frame> {
        let is_plain = self.lines || frame.symbol.is_err();
        if is_plain && frame.instruction.is_none() {
            return frame.clone();
        }
        let mut plain = Frame {
            instruction: None,
            ..(**frame).clone()
        };
        if let (Ok(symbol), false) = (&mut plain.symbol, is_plain) {
            // An interpreted function is known by its file.
            let file = frame
                .is_interpreted()
                .then(|| (frame.module.path.clone(), 0));
            (plain.address, symbol.source, symbol.inlined) = (0, file, false);
        }
        Arc::new(plain)
    }

    fn child(&mut self, parent: NodeId, frame: Arc<Frame>) -> NodeId {
        let frame = *self.frame_ids.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() as u32 - 1
        });
        *self.children.entry((parent, frame)).or_insert_with(|| {
            let pid = self.nodes[parent as usize].pid;
            self.nodes.push(Node {
                parent: Some(parent),
                frame,
                pid,
                ..Node::default()
            });
            self.nodes.len() as NodeId - 1
        })
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn frames(&self) -> &[Arc<Frame>] {
        &self.frames
    }

    /// The nodes at which a stack ends.
    pub fn stacks(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.weight > 0)
    }

    /// Indices into [`Self::frames`], from the leaf to the root.
    pub fn path<'a>(&'a self, leaf: &'a Node) -> impl Iterator<Item = usize> + 'a {
        std::iter::successors(Some(leaf), |node| Some(&self.nodes[node.parent? as usize]))
            .filter(|node| node.parent.is_some())
            .map(|node| node.frame as usize)
    }

    pub fn stacks_by_process(&self) -> FxHashMap<Pid, Vec<&Node>> {
        let mut processes: FxHashMap<Pid, Vec<&Node>> = FxHashMap::default();
        for node in self.stacks() {
            processes.entry(node.pid).or_default().push(node);
        }
        processes
    }

    /// The first `limit` by self weight, then the rest of the first `limit` by total weight. Those
    /// leave out what only starts the program or runs its scripts, which is in every stack.
    pub fn hottest(&self, stacks: &[&Node], limit: usize) -> Vec<Function> {
        #[derive(Default)]
        struct Tally {
            own: u64,
            total: u64,
            /// The part of `total` in which it counts as the program's.
            programs: u64,
            /// Whether it is interpreted, and whether it is the runtime's.
            kind: Option<(bool, bool)>,
            /// Keeps a recursive function from counting twice in one stack.
            last_stack: Option<usize>,
        }
        let mut tallies: FxHashMap<usize, Tally> = FxHashMap::default();
        for (index, &stack) in stacks.iter().enumerate() {
            let mut has_script = false;
            for (depth, frame) in self.path(stack).enumerate() {
                let tally = tallies.entry(frame).or_default();
                let (is_interpreted, is_runtime) = *tally.kind.get_or_insert_with(|| {
                    let frame = &self.frames[frame];
                    (
                        frame.is_interpreted(),
                        is_runtime(frame) || frame.name() == "_start",
                    )
                });
                has_script |= is_interpreted;
                if is_interpreted || !(is_runtime || has_script) {
                    tally.programs += stack.weight * u64::from(tally.last_stack != Some(index));
                }
                if depth == 0 {
                    tally.own += stack.weight;
                }
                if tally.last_stack.replace(index) != Some(index) {
                    tally.total += stack.weight;
                }
            }
        }
        let mut tallies: Vec<_> = tallies.into_iter().collect();
        tallies.sort_by_key(|(frame, tally)| (Reverse(tally.programs), *frame));
        let mut ranked: Vec<_> = tallies.into_iter().enumerate().collect();
        ranked.sort_by_key(|(_, (_, tally))| Reverse(tally.own));
        (ranked.into_iter().enumerate())
            .filter(|(by_self, (by_total, (_, tally)))| {
                (*by_self < limit && tally.own > 0) || (*by_total < limit && tally.programs > 0)
            })
            .map(|(_, (_, (frame, tally)))| Function {
                name: self.frames[frame].name().into(),
                module: self.frames[frame].module.file_name().into(),
                self_samples: tally.own,
                total_samples: tally.total,
            })
            .collect()
    }

    /// Stacks that differ only in the kernel count as one.
    pub fn costliest(&self, stacks: &[&Node], limit: usize) -> Vec<CostlyStack> {
        let mut costs: FxHashMap<NodeId, (u64, u64)> = FxHashMap::default();
        for &stack in stacks {
            let mut node = stack;
            while let Some(parent) = node.parent.map(|id| &self.nodes[id as usize])
                && parent.parent.is_some()
                && self.frames[node.frame as usize].is_kernel()
            {
                node = parent;
            }
            let id = self.children[&(node.parent.expect("a stack has a frame"), node.frame)];
            let cost = costs.entry(id).or_default();
            *cost = (cost.0.saturating_add(stack.weight), cost.1 + stack.count);
        }
        let mut costs: Vec<_> = costs.into_iter().collect();
        costs.sort_by_key(|&(id, (ns, _))| (Reverse(ns), id));
        costs.truncate(limit);
        let paths: Vec<Vec<&Frame>> = (costs.iter())
            .map(|&(id, _)| {
                self.path(&self.nodes[id as usize])
                    .map(|frame| &*self.frames[frame])
                    .collect()
            })
            .collect();
        (costs.into_iter().zip(&paths).zip(brief::briefs(&paths)))
            .map(|(((_, (ns, count)), path), brief)| CostlyStack {
                ns: Nanos(ns),
                count,
                brief,
                frames: path.iter().rev().map(|frame| frame.name().into()).collect(),
            })
            .collect()
    }

    pub fn count_frames(&self, counts: &mut StackFrames) {
        let mut uses = vec![0; self.frames.len()];
        for stack in self.stacks() {
            self.path(stack)
                .for_each(|frame| uses[frame] += stack.count);
        }
        for (frame, uses) in self.frames.iter().zip(uses).filter(|&(_, uses)| uses > 0) {
            if &*frame.module.path != Module::REMARK {
                counts.total += uses;
            }
            counts.unresolved_files.count(frame, uses);
            if let Err(why) = frame.symbol {
                *counts.unresolved.entry(why.reason().into()).or_default() += uses;
            }
        }
    }
}

/// Whether a frame is in the kernel or in one of the system's libraries.
pub fn is_system(frame: &Frame) -> bool {
    let path = &frame.module.path;
    is_runtime(frame) || path.starts_with("/usr/lib") || path.starts_with("/lib")
}

/// Whether it is in the kernel, or in a library that every program has, wherever that is installed.
pub(super) fn is_runtime(frame: &Frame) -> bool {
    const LIBRARIES: [&str; 12] = [
        "libc.",
        "libc-",
        "libm.",
        "libpthread",
        "libstdc++",
        "libc++",
        "libgcc_s",
        "ld-",
        "ntdll.",
        "kernel32.",
        "kernelbase.",
        "ucrtbase.",
    ];
    match &*frame.module.path {
        // Code that has a name is a Java or JavaScript program's own.
        Module::GENERATED => frame.symbol.is_err(),
        path => {
            let file = frame.module.file_name();
            path.starts_with('[') || LIBRARIES.iter().any(|name| file.starts_with(name))
        }
    }
}
