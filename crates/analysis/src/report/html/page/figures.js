// Counters over time, and the report's tables.
import { byId, digits, element, explainOnHover, surface } from './common.js';

const PLOT_HEIGHT = 56;

/**
 * @param {number} value
 * @param {string} unit
 */
function reading(value, unit) {
  if (unit !== 'bytes') return `${digits(value)} ${unit}`.trim();
  const power = Math.min(Math.floor(Math.log2(Math.max(Math.abs(value), 1)) / 10), 4);
  return `${digits(value / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {Model} model */
export function drawCounters({ counters, from, to }) {
  byId('counters').hidden = counters.length === 0;
  const plots = counters.map(({ name, owner, unit, points }) => {
    const values = points.map(([, value]) => value);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    const range = least === most ? reading(most, unit) : `${reading(least, unit)} to ${reading(most, unit)}`;
    const canvas = element('canvas', '');
    explainOnHover(canvas, ({ offsetX }) => {
      const point = points.filter(([time]) => time <= from + (offsetX / canvas.clientWidth) * (to - from)).pop();
      return point && `${reading(point[1], unit)} at ${(point[0] / 1e6).toFixed(2)} s`;
    });
    const caption = element('figcaption', '', element('span', '', `${name} `, element('span', 'hint', owner)), element('span', 'hint', range));
    return { figure: element('figure', '', caption, canvas), canvas, points, low: Math.min(least, 0), high: Math.max(most, 0) };
  });
  byId('plots').replaceChildren(...plots.map(({ figure }) => figure));
  for (const { canvas, points, low, high } of plots) {
    const { pen, width, colour } = surface(canvas, PLOT_HEIGHT);
    const x = (/** @type {number} */ time) => ((time - from) / Math.max(to - from, 1)) * width;
    const y = (/** @type {number} */ value) => PLOT_HEIGHT - 1 - ((value - low) / (high - low || 1)) * (PLOT_HEIGHT - 6);
    pen.fillStyle = colour('shade');
    pen.fillRect(0, 0, width, PLOT_HEIGHT);
    // A value holds until the next.
    points.forEach(([time, value], index) => {
      pen.lineTo(x(time), y(value));
      pen.lineTo(x(points[index + 1]?.[0] ?? to), y(value));
    });
    pen.strokeStyle = pen.fillStyle = colour('accent');
    pen.stroke();
    pen.lineTo(width, y(0));
    pen.lineTo(x(points[0][0]), y(0));
    pen.globalAlpha = 0.15;
    pen.fill();
  }
}

/** @param {Table[]} tables */
export function drawTables(tables) {
  const scrolled = [...document.querySelectorAll('.scroll')].map((box) => box.scrollLeft);
  const sections = tables.filter(({ rows }) => rows.length > 1).map(({ title, is_number, rows: [headings, ...rows], left_out }) => {
    const known = [...headings.keys()].filter((column) => rows.some((row) => !['', '-'].includes(row[column])));
    const line = (/** @type {'th'|'td'} */ tag, /** @type {string[]} */ row) =>
      element('tr', '', ...known.map((column) => element(tag, is_number[column] ? 'number' : '', row[column])));
    const table = element('table', '', element('thead', '', line('th', headings)), element('tbody', '', ...rows.map((row) => line('td', row))));
    const rest = left_out > 0 ? [element('p', 'hint', `… and ${left_out} more`)] : [];
    return element('section', '', element('h2', '', title), element('div', 'scroll', table), ...rest);
  });
  byId('tables').replaceChildren(...sections);
  document.querySelectorAll('.scroll').forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
}
