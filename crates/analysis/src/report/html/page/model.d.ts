// The JSON of `Model` in ../mod.rs. Times are microseconds from the start of the recording.
interface Model {
  target: string;
  machine: string;
  from: number;
  to: number;
  warnings: string[];
  notes: string[];
  tables: Table[];
  processes: Series[];
  counters: Plot[];
  flames: Graph[];
  timeline: Timeline | null;
}

interface Table {
  title: string;
  is_number: boolean[];
  /** The headings come first. */
  rows: string[][];
  left_out: number;
}

interface Series {
  pid: number;
  name: string;
  figures: [value: string, name: string][];
  frames: Frame[];
}

type Parts = Record<string, number>;
type Frame = [index: number, start: number, length: number, usual: number, parts: Parts, late: Late | null];

interface Late {
  cause: string;
  sentence: string;
  advice: string;
  lost: number;
  usual: Parts;
  stack: string[];
}

interface Plot {
  name: string;
  owner: string;
  unit: string;
  points: [time: number, value: number][];
}

interface Graph {
  title: string;
  /** The weights are samples, or else nanoseconds. */
  samples: boolean;
  names: string[];
  /** The root is first, and a parent comes before its children. */
  boxes: [parent: number, name: number, own: number][];
}

type Slice = [kind: number, lane: number, owner: number, label: number, start: number, length: number];

interface Timeline {
  slices: Slice[];
  texts: string[];
  threads: Record<number, [pid: number, name: string] | undefined>;
  gaps: [start: number, end: number][];
}
