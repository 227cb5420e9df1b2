// Sorts the slices of a stretch of time into rows: threads, the GPU's engines, other spans and the CPUs.
import { KIND } from './model.js';

const MOST = { threads: 12, cpus: 16, depth: 6 };
export const GROUP = { threads: 0, engines: 1, spans: 2, cpus: 3 };

/**
 * @typedef {{start: number, length: number, label: string, colour: string, depth: number}} Box
 * @typedef {{name: string, group: number, order: number, tid: number, nests: boolean, rows: number, boxes: Box[]}} Lane
 */

/**
 * Puts overlapping boxes beneath each other.
 * @param {Lane} lane
 */
function nest(lane) {
  const ends = [0];
  for (const box of lane.nests ? lane.boxes : []) {
    box.depth = [...ends, 0].findIndex((end) => end <= box.start);
    if (box.depth < MOST.depth) ends[box.depth] = box.start + box.length;
  }
  lane.boxes = lane.boxes.filter((box) => box.depth < MOST.depth);
  lane.rows = ends.length;
}

/**
 * @param {Timeline} timeline
 * @param {number} pid
 * @param {number[]} leading The threads that come first, of any process.
 * @param {number[]} time
 */
export function lanesOf({ slices, texts, threads }, pid, leading, [from, to]) {
  /** @type {Map<string, Lane>} */
  const lanes = new Map();
  /** @type {Map<number, number>} */
  const busy = new Map();
  for (const [kind, place, owner, text, start, length] of slices) {
    if (start > to) break;
    if (start + length < from || kind === KIND.sample) continue;
    /** @type {(lane: [name: string, group: number, order: number, tid?: number], label: string, colour: string) => void} */
    const add = ([name, group, order, tid = 0], label, colour) => {
      const key = `${tid} ${name}`;
      const lane = lanes.get(key) ?? { name, group, order, tid, nests: kind >= KIND.span, rows: 1, boxes: [] };
      lanes.set(key, lane).get(key)?.boxes.push({ start, length, label, colour, depth: 0 });
    };
    const [process, name] = threads[owner] ?? [0, 'thread'];
    const thread = `${name} ${owner}`;
    if (kind === KIND.job) {
      add([texts[place], GROUP.engines, 0], `${texts[text]}${owner ? ` (pid ${owner})` : ''}`, owner === pid ? 'gpu' : 'gpu-contention');
    } else if (kind === KIND.span) {
      if (owner === 0 || owner === pid) add([texts[place], GROUP.spans, 0], texts[text], 'scope');
    } else if (process === pid || leading.includes(owner)) {
      if (kind === KIND.run) add([thread, GROUP.threads, 0, owner], 'running', 'cpu');
      else if (kind === KIND.block) add([thread, GROUP.threads, 0, owner], texts[text], 'line');
      else if (kind === KIND.wait) add([thread, GROUP.threads, 0, owner], texts[text], 'gpu-dependency');
      else add([`  ${texts[place]}`, GROUP.threads, 1, owner], texts[text], 'scope');
      busy.set(owner, (busy.get(owner) ?? 0) + (kind === KIND.block ? 0 : length));
    }
    if (kind === KIND.run) add([`CPU ${place}`, GROUP.cpus, place], thread, process === pid ? 'cpu' : 'preempted');
  }
  const busiest = [...busy].sort((a, b) => b[1] - a[1]).slice(0, MOST.threads).map(([tid]) => tid);
  const tids = [...leading, ...busiest.sort((a, b) => a - b)];
  const all = [...lanes.values()].sort((a, b) =>
    a.group - b.group || tids.indexOf(a.tid) - tids.indexOf(b.tid) || a.order - b.order || a.name.localeCompare(b.name));
  // The CPUs that the process ran on come first, if not all fit.
  const isOwn = (/** @type {Lane} */ lane) => Number(lane.boxes.some((box) => box.colour === 'cpu'));
  const cpus = all.filter((lane) => lane.group === GROUP.cpus).sort((a, b) => isOwn(b) - isOwn(a)).slice(0, MOST.cpus);
  const shown = all.filter((lane) => (lane.group === GROUP.cpus ? cpus.includes(lane) : lane.group !== GROUP.threads || tids.includes(lane.tid)));
  shown.forEach(nest);
  return { shown, hidden: all.length - shown.length };
}
