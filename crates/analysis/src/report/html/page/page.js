// The whole page, drawn from one model.
import { byId, duration, element, fill } from './common.js';
import { drawCounters } from './counters.js';
import { FlamesView } from './flames.js';
import { FramesView } from './frames.js';
import { drawTables } from './tables.js';

export const framesView = new FramesView();
const flamesView = new FlamesView();

/** @param {Model} model */
export function show(model) {
  document.title = `gputrace: ${model.target}`;
  byId('target').textContent = byId('target').title = model.target;
  byId('machine').textContent = `${duration(model.to - model.from)} on ${model.machine}`;
  fill(byId('warnings'), ...model.warnings.map((text) => element('p', 'warning', text[0].toUpperCase() + text.slice(1))));
  byId('findings').hidden = model.findings.length === 0;
  fill(byId('findings'), ...model.findings.map((text) => element('p', '', text)));
  fill(byId('notes'), ...model.notes.map((text) => element('p', '', text)));
  drawTables(model);
  flamesView.graphs = model.flames;
  framesView.load(model);
  redraw();
}

/** What depends on the page's width and colours. */
function redraw() {
  if (!framesView.model) return;
  framesView.draw();
  drawCounters(framesView.model);
  flamesView.draw();
}

addEventListener('resize', redraw);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', redraw);
