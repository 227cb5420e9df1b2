// A frame's own flame graph beside a usual frame's, on one scale, so that what grew stands out.
import { byId, duration, fill } from './common.js';
import { ancestry, callOf, drawFlame, findCall, pathOf } from './flame.js';
import { KIND, isWhole } from './model.js';

/** @import {Call} from './flame.js' */
/** @import {Frame, FrameSeries} from './model.js' */

/** The usual frame is the mean of so many of the nearest that were not late. */
const USUAL_FRAMES = 20;
/** A call is marked if it accounts for this part of the frame's growth. */
const GROWN = 0.2;
/** The usual frame is drawn at least this wide, as a part of the page. */
const LEAST_USUAL = 0.15;

/**
 * The mean of `frames`: the samples of the process's threads, and the waits of those in `waiting`.
 * @param {Timeline} timeline
 * @param {number} pid
 * @param {number[]} waiting
 * @param {Frame[]} frames
 */
function meanOf({ slices, calls, texts, threads }, pid, waiting, frames) {
  const root = callOf('all threads');
  const [from, to] = [Math.min(...frames.map(({ start }) => start)), Math.max(...frames.map(({ end }) => end))];
  for (const [kind, leaf, tid, , start, length] of slices) {
    if (start > to) break;
    const state = { [KIND.block]: '[blocked]', [KIND.wait]: '[waits for the GPU]' }[kind];
    const [process, name] = threads[tid] ?? [0, 'thread'];
    const counts = waiting.includes(tid) ? state || kind === KIND.sample : process === pid && kind === KIND.sample;
    if (!counts || start + length < from) continue;
    const time = frames.reduce((sum, frame) => sum + Math.max(0, Math.min(start + length, frame.end) - Math.max(start, frame.start)), 0);
    if (time === 0) continue;
    const names = state ? [state] : [];
    for (let id = leaf; id !== 0; id = calls[id][0]) names.push(texts[calls[id][1]]);
    const call = names.reduceRight((parent, callee) => callOf(callee, parent), callOf(`${name} ${tid}`, root));
    for (const above of ancestry(call)) above.total += time / frames.length;
  }
  return root;
}

/**
 * @param {Timeline} timeline
 * @param {FrameSeries} series
 * @param {Frame} frame
 */
export function drawGrowth(timeline, { pid, frames }, frame) {
  const distance = (/** @type {Frame} */ other) => Math.abs(other.index - frame.index);
  const normal = frames.filter((other) => other !== frame && !other.late && distance(other) < 50 * USUAL_FRAMES && isWhole(timeline, other));
  const nearest = normal.sort((a, b) => distance(a) - distance(b)).slice(0, USUAL_FRAMES);
  const waiting = [frame.tid, ...(frame.late?.threads ?? [])];
  const [own, usual] = [[frame], nearest].map((chosen) => meanOf(timeline, pid, waiting, chosen));
  byId('growth').hidden = own.total === 0 || !isWhole(timeline, frame);
  if (byId('growth').hidden) return;
  const times = (/** @type {Call} */ call) => [own, usual].map((root) => findCall(root, pathOf(call))?.total ?? 0);
  const colour = (/** @type {Call} */ call) => {
    const [now, before] = times(call);
    const hasGrown = frame.late && ancestry(call)[0] === own && usual.total > 0 && now - before > GROWN * Math.abs(frame.length - frame.usual);
    return hasGrown ? 'hsl(8 85% var(--flame))' : 'hsl(215 30% var(--flame))';
  };
  const amount = (/** @type {Call} */ call) => {
    const [now, before] = times(call).map(duration);
    return `${now} in this frame${usual.total > 0 ? `, usually ${before}` : ''}`;
  };
  const widen = (/** @type {string[]} */ path) => {
    const [ours, theirs] = [own, usual].map((root) => findCall(root, path));
    const whole = Math.max(ours?.total ?? 0, theirs?.total ?? 0);
    const usualWhole = Math.min(whole, (theirs?.total ?? 0) / LEAST_USUAL);
    fill(byId('usual-title'), theirs?.total ? `A usual frame, ${usualWhole < whole ? 'enlarged' : 'on the same scale'}` : '');
    for (const [id, focus] of Object.entries({ 'own-flame': ours, 'usual-flame': theirs })) {
      byId(id).hidden = !focus?.total;
      if (focus?.total) drawFlame(byId(id), focus, focus === ours ? whole : usualWhole, { colour, amount, widen });
    }
  };
  widen([]);
}
