// Names for what the model packs into arrays. `types.d.ts` has the rest of it.

/** The kinds of slice, as ../timeline.rs numbers them. */
export const KIND = { run: 0, block: 1, wait: 2, job: 3, span: 4, threadSpan: 5, sample: 6 };

/** @typedef {ReturnType<typeof unpack>} Frame */
/** @typedef {Omit<Series, 'frames'> & {key: string, frames: Frame[]}} FrameSeries */

/** @param {PackedFrame} packed */
function unpack([index, tid, start, length, usual, parts, [cpu, gpu, latency, dropped], late]) {
  return { index, tid, start, end: start + length, length, usual, parts, cpu, gpu, latency, dropped, late };
}

/**
 * @param {Model} model
 * @returns {FrameSeries[]}
 */
export function seriesOf({ windows }) {
  return windows.map((series) => ({ ...series, key: `${series.pid}.${series.surface}`, frames: series.frames.map(unpack) }));
}

/**
 * The late frames, from the one that lost the most time.
 * @param {Frame[]} frames
 */
export function worstFirst(frames) {
  return frames.filter(({ late }) => late).sort((a, b) => (b.late?.lost ?? 0) - (a.late?.lost ?? 0));
}

/**
 * Whether the page has all the slices of a frame.
 * @param {Timeline} timeline
 * @param {Frame} frame
 */
export function isWhole({ gaps }, { start, end }) {
  return !gaps.some((gap) => gap[0] < end && gap[1] > start);
}
