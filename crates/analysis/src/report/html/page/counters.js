// Counters over time.
import { byId, digits, element, fill, surface } from './common.js';
import { describers, tipAt } from './details.js';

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

/** @param {Plot} plot */
function extremes({ points }) {
  const values = points.map(([, value]) => value);
  return [Math.min(...values), Math.max(...values)];
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Plot} plot
 * @param {Model} model
 */
function drawPlot(canvas, plot, { from, to }) {
  const { points, unit } = plot;
  const [low, high] = [Math.min(...extremes(plot), 0), Math.max(...extremes(plot), 0)];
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

  const describe = (/** @type {number[]|undefined} */ point) => point && `${reading(point[1], unit)} at ${(point[0] / 1e6).toFixed(2)} s`;
  describers.set(canvas, (left) => describe(points.filter(([time]) => x(time) <= left).pop()));
  let place = -1;
  canvas.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!step) return;
    place = Math.max(0, Math.min(place + step, points.length - 1));
    tipAt(canvas, describe(points[place]), x(points[place][0]), y(points[place][1]));
  };
}

/** @param {Model} model */
export function drawCounters(model) {
  byId('counters').hidden = model.counters.length === 0;
  fill(byId('plots'), ...model.counters.map((plot) => {
    const range = [...new Set(extremes(plot))].map((value) => reading(value, plot.unit)).join(' to ');
    const title = element('span', '', `${plot.name} `, element('span', 'hint', plot.owner));
    const canvas = Object.assign(element('canvas', ''), { tabIndex: 0, role: 'img', ariaLabel: `${plot.name}. The arrow keys give its values.` });
    return element('figure', '', element('figcaption', '', title, element('span', 'hint', range)), canvas);
  }));
  byId('plots').querySelectorAll('canvas').forEach((canvas, index) => drawPlot(canvas, model.counters[index], model));
}
