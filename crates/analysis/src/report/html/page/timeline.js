// What ran around one frame: the process's threads, the GPU's engines and the CPUs.
import { byId, duration, explainOnHover, surface, ticks } from './common.js';

const [RUN, BLOCK, WAIT, JOB, SPAN] = [0, 1, 2, 3, 4];
const ROW = 20;
const MOST = { threads: 12, cpus: 16, depth: 6 };

/**
 * @typedef {{start: number, length: number, label: string, colour: string, depth: number}} Box
 * @typedef {{name: string, group: number, order: number, tid: number, nests: boolean, boxes: Box[]}} Lane
 */

/** @type {{left: number, right: number, top: number, text: string}[]} */
let drawnBoxes = [];

explainOnHover(byId('timeline'), ({ offsetX: x, offsetY: y }) =>
  drawnBoxes.filter((box) => box.left - 1 <= x && x <= box.right + 1 && box.top <= y && y < box.top + ROW).pop()?.text);

/**
 * @param {Timeline} timeline
 * @param {number} pid
 * @param {number[]} time
 */
function lanesOf({ slices, texts, threads }, pid, [from, to]) {
  /** @type {Map<string, Lane>} */
  const lanes = new Map();
  /** @type {Map<number, number>} */
  const busy = new Map();
  for (const [kind, place, owner, text, start, length] of slices) {
    if (start > to) break;
    if (start + length < from) continue;
    /** @type {(lane: [name: string, group: number, order: number, tid?: number], label: string, colour: string) => void} */
    const add = ([name, group, order, tid = 0], label, colour) => {
      const key = `${tid} ${name}`;
      const lane = lanes.get(key) ?? { name, group, order, tid, nests: kind >= SPAN, boxes: [] };
      lanes.set(key, lane).get(key)?.boxes.push({ start, length, label, colour, depth: 0 });
    };
    const [process, name] = threads[owner] ?? [0, 'thread'];
    const thread = `${name} ${owner}`;
    if (kind === JOB) {
      add([texts[place], 1, 0], `${texts[text]}${owner ? ` (pid ${owner})` : ''}`, owner === pid ? 'gpu' : 'gpu-contention');
    } else if (kind === SPAN) {
      if (owner === 0 || owner === pid) add([texts[place], 2, 0], texts[text], 'scope');
    } else if (process === pid) {
      if (kind === RUN) add([thread, 0, 0, owner], 'running', 'cpu');
      else if (kind === BLOCK) add([thread, 0, 0, owner], texts[text], 'line');
      else if (kind === WAIT) add([thread, 0, 0, owner], texts[text], 'gpu-dependency');
      else add([`  ${texts[place]}`, 0, 1, owner], texts[text], 'scope');
      busy.set(owner, (busy.get(owner) ?? 0) + (kind === BLOCK ? 0 : length));
    }
    if (kind === RUN) add([`CPU ${place}`, 3, place], thread, process === pid ? 'cpu' : 'preempted');
  }
  const tids = [...busy].sort((a, b) => b[1] - a[1]).slice(0, MOST.threads).map(([tid]) => tid);
  const all = [...lanes.values()].sort((a, b) =>
    a.group - b.group || a.tid - b.tid || a.order - b.order || a.name.localeCompare(b.name));
  // The CPUs that the process ran on come first, if not all fit.
  const isOwn = (/** @type {Lane} */ lane) => Number(lane.boxes.some((box) => box.colour === 'cpu'));
  const cpus = all.filter((lane) => lane.group === 3).sort((a, b) => isOwn(b) - isOwn(a)).slice(0, MOST.cpus);
  const shown = all.filter((lane) => (lane.group === 3 ? cpus.includes(lane) : lane.group > 0 || tids.includes(lane.tid)));
  return { shown, hidden: all.length - shown.length };
}

/**
 * Puts overlapping boxes beneath each other, and returns the number of rows.
 * @param {Lane} lane
 */
function nest(lane) {
  /** @type {number[]} */
  const ends = [0];
  for (const box of lane.nests ? lane.boxes : []) {
    box.depth = [...ends, 0].findIndex((end) => end <= box.start);
    ends[box.depth] = box.start + box.length;
  }
  lane.boxes = lane.boxes.filter((box) => box.depth < MOST.depth);
  return Math.min(ends.length, MOST.depth);
}

/**
 * @param {Timeline} timeline
 * @param {number} pid
 * @param {Frame} frame
 */
export function drawTimeline(timeline, pid, [, start, length, usual]) {
  const [from, to] = [start - usual, start + length + usual / 2 + 1];
  const { shown, hidden } = lanesOf(timeline, pid, [from, to]);
  const rows = shown.map(nest);
  const height = ROW * rows.reduce((sum, count) => sum + count, 1) + 4;
  const { pen, width, colour } = surface(byId('timeline'), height);
  const margin = Math.min(150, width / 4);
  const x = (/** @type {number} */ time) => margin + Math.max(0, Math.min((time - from) / (to - from), 1)) * (width - margin);
  /** @type {(text: string, left: number, top: number, room: number) => void} */
  const write = (text, left, top, room) => {
    pen.save();
    pen.beginPath();
    pen.rect(left, top, room, ROW);
    pen.clip();
    pen.fillText(text, left, top + ROW / 2);
    pen.restore();
  };

  pen.fillStyle = colour('shade');
  pen.fillRect(x(start), 0, x(start + length) - x(start), height);
  pen.fillStyle = colour('faint');
  for (const time of ticks(from - start, to - start, width / 120)) {
    pen.fillRect(x(start + time), 4, 1, ROW - 8);
    pen.fillText(`${time / 1000} ms`, x(start + time) + 4, ROW / 2);
  }
  drawnBoxes = [];
  let laneTop = ROW;
  shown.forEach((lane, index) => {
    pen.fillStyle = colour(lane.group === 0 ? 'ink' : 'faint');
    write(lane.name, 0, laneTop, margin - 6);
    drawnBoxes.push({ left: 0, right: margin, top: laneTop, text: lane.name });
    for (const box of lane.boxes) {
      const [left, right, top] = [x(box.start), x(box.start + box.length), laneTop + box.depth * ROW];
      pen.fillStyle = colour(box.colour);
      pen.fillRect(left, top + 2, Math.max(right - left - 0.5, 1), ROW - 4);
      pen.fillStyle = box.colour === 'line' ? colour('faint') : box.colour === 'scope' ? '#14171c' : '#fff';
      if (right - left > 36) write(box.label, left + 4, top, right - left - 8);
      drawnBoxes.push({ left, right, top, text: `${box.label}\n${duration(box.length)}` });
    }
    laneTop += rows[index] * ROW;
  });

  const hasGap = timeline.gaps.some((gap) => gap[0] < start + length && gap[1] > start);
  byId('omitted').textContent = [
    'The shaded stretch is the frame.',
    hidden > 0 ? `${hidden} quieter rows are left out.` : '',
    hasGap ? 'This page has no room for all that ran here; gputrace open shows it.' : '',
  ].join(' ');
}
