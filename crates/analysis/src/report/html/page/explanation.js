// What `why` says of one frame: its sentence, its chain of causes, its parts and its stack.
import { byId, dot, duration, element, fill, milliseconds } from './common.js';

/** @import {Frame} from './model.js' */

/** @param {Frame} frame */
function drawParts({ length, usual, parts, late }) {
  const usualParts = late?.usual ?? {};
  const causes = Object.keys({ ...parts, ...usualParts });
  const stacked = (/** @type {Late['usual']} */ times) => element('div', 'stacked', ...causes.map((cause) => {
    const part = element('div', '');
    part.style.background = `var(--${cause})`;
    part.style.width = `${(100 * (times[cause] ?? 0)) / Math.max(length, usual, 1)}%`;
    return part;
  }));
  const legend = causes.filter((cause) => Math.max(parts[cause] ?? 0, usualParts[cause] ?? 0) >= 50).map((cause) =>
    element('span', '', dot(cause), `${cause} ${milliseconds(parts[cause] ?? 0)} ms `,
      element('span', 'hint', late ? `usually ${milliseconds(usualParts[cause] ?? 0)}` : '')));
  fill(
    byId('parts'),
    element('span', 'hint', 'This frame'), stacked(parts),
    ...(Object.keys(usualParts).length > 0 ? [element('span', 'hint', 'A usual frame'), stacked(usualParts)] : []),
    element('div', 'legend', ...legend),
  );
}

/** @param {Frame} frame */
export function drawExplanation(frame) {
  const { index, length, usual, cpu, gpu, latency, dropped, late } = frame;
  fill(byId('sentence'), late?.sentence ??
    `Frame ${index} took ${milliseconds(length)} ms (usually ${milliseconds(usual)}). It was not late.`);
  fill(byId('advice'), late?.advice ?? '');
  const stages = Object.entries({ 'CPU time with waits': cpu, 'GPU time': gpu, 'present to screen': latency })
    .flatMap(([name, time]) => (time === null || late?.is_freeze ? [] : [`${name} ${duration(time)}`]));
  fill(byId('stages'), [...stages, ...(dropped ? ['never shown'] : [])].join(', '));
  drawParts(frame);
  for (const id of /** @type {const} */ (['chain', 'stack', 'inside'])) {
    const lines = late?.[id] ?? [];
    byId(id).hidden = lines.length === 0;
    fill(/** @type {HTMLElement} */ (byId(id).lastElementChild), ...lines.map((line) => element('li', '', line)));
  }
}
