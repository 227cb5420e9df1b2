// Made from the Rust types by the test in ../mod.rs.

/**
 * An answer of `top --web`.
 */
type LiveView = { number: number,
/**
 * Whether there is a trace to capture.
 */
has_trace: boolean,
/**
 * The program has exited, so no later view differs.
 */
has_exited: boolean,
/**
 * The CPU time that it took to make, in milliseconds.
 */
cost: number, model: Model, groups: Array<Group>, };

/**
 * The switch of a group of scopes.
 */
type Group = { group: string,
/**
 * Empty for none.
 */
category: string, on: boolean, };

/**
 * A stretch of time. Times are microseconds from the start of the recording.
 */
type Model = { target: string, machine: string, from: number, to: number, findings: Array<string>, warnings: Array<string>, notes: Array<string>, tables: Array<Table>,
/**
 * How many rows of a table are shown at first.
 */
rows: number, windows: Array<Series>, counters: Array<Plot>, flames: Array<Graph>, timeline: Timeline | null, };

type Table = { title: string, is_number: Array<boolean>,
/**
 * The headings come first.
 */
rows: Array<Array<string>>, left_out: number, };

/**
 * The frames of one window.
 */
type Series = { pid: number, surface: number, name: string,
/**
 * Each a value and its name.
 */
figures: Array<[string, string]>, percentiles: Table,
/**
 * Cause, late frames and lost time, the costliest first.
 */
causes: Array<[string, number, number]>, frames: Array<PackedFrame>, };

/**
 * Index, thread, start, length, usual length, parts, stages and lateness: an array, as there are many.
 */
type PackedFrame = [number, number, number, number, number, { [key in string]: number }, [number | null, number | null, number | null, boolean], Late | null];

type Late = { cause: string, is_freeze: boolean, sentence: string, advice: string, lost: number, usual: { [key in string]: number },
/**
 * From the frame to the root.
 */
chain: Array<string>,
/**
 * The threads in the chain.
 */
threads: Array<number>,
/**
 * From the program's innermost function outwards.
 */
stack: Array<string>,
/**
 * The library and kernel functions that it called, innermost first.
 */
inside: Array<string>, };

type Plot = { name: string, owner: string, unit: string, points: Array<[number, number]>, };

/**
 * A flame graph for the browser's page.
 */
type Graph = { title: string,
/**
 * The weights are samples, or else nanoseconds.
 */
samples: boolean, names: Array<string>,
/**
 * Parent, name and own weight. The root is first, and a parent comes before its children.
 */
boxes: Array<[number, number, number]>, };

type Timeline = {
/**
 * Kind, lane, owner, label, start and length.
 */
slices: Array<[number, number, number, number, number, number]>, texts: Array<string>,
/**
 * Each one's caller and text. The first is the root.
 */
calls: Array<[number, number]>,
/**
 * The process and the name of each.
 */
threads: { [key in number]: [number, string] },
/**
 * The times for which slices are left out.
 */
gaps: Array<[number, number]>, };
