// The frames of one process: its figures, the chart, the causes, and the frame that is chosen.
import { Chart } from './chart.js';
import { button, byId, dot, duration, element } from './common.js';
import { drawTimeline } from './timeline.js';

/** @param {Frame} frame */
const lostTime = (frame) => frame[5]?.lost ?? 0;
/** @param {number} microseconds */
const milliseconds = (microseconds) => (microseconds / 1000).toFixed(1);

export class FramesView {
  /** @type {Model|undefined} */
  model;
  /** @type {number|undefined} */
  pid;
  /** The chosen frame. @type {number|undefined} */
  index;
  chart = new Chart((frame) => this.choose(frame));
  onChoice = () => {};

  constructor() {
    byId('chart').onkeydown = ({ key }) => {
      const { frames, chosen } = this.chart;
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step) this.choose(frames[chosen ? frames.indexOf(chosen) + step : 0]);
    };
  }

  /** @param {Frame|undefined} frame */
  choose(frame) {
    if (!frame) return;
    const { zoom } = this.chart;
    if (zoom && (frame[1] > zoom[1] || frame[1] + frame[2] < zoom[0])) this.chart.zoom = undefined;
    this.index = frame[0];
    this.draw();
    this.onChoice();
  }

  chooseWorst() {
    this.choose(this.chart.frames.filter((frame) => frame[5]).sort((a, b) => lostTime(b) - lostTime(a))[0]);
  }

  draw() {
    const { model, chart } = this;
    const series = model?.processes.find(({ pid }) => pid === this.pid) ?? model?.processes[0];
    byId('frames').hidden = !series;
    if (!model || !series) return;
    this.pid = series.pid;
    byId('processes').replaceChildren(...model.processes.map(({ pid, name }) => button([`${name} (${pid})`], () => {
      [this.pid, this.index] = [pid, undefined];
      this.draw();
    }, pid === series.pid)));
    const late = series.frames.filter((frame) => frame[5]);
    const chosen = series.frames.find((frame) => frame[0] === this.index);
    Object.assign(chart, { frames: series.frames, chosen, whole: [model.from, Math.max(model.to, model.from + 1)] });
    drawTiles(series, late.length);
    chart.draw();
    this.drawCauses(late);

    byId('frame').hidden = !chosen;
    if (!chosen) return;
    const neighbours = {
      earlier: late.filter((frame) => frame[0] < chosen[0]).pop(),
      later: late.find((frame) => frame[0] > chosen[0]),
    };
    for (const [id, frame] of Object.entries(neighbours)) {
      Object.assign(byId(id), { disabled: !frame, onclick: () => this.choose(frame) });
    }
    byId('steps').hidden = late.length === 0;
    drawExplanation(chosen);
    byId('timeline').hidden = byId('omitted').hidden = !model.timeline;
    if (model.timeline) drawTimeline(model.timeline, series.pid, chosen);
  }

  /**
   * A button for each cause, the costliest first, which goes through its frames from the worst.
   * @param {Frame[]} late
   */
  drawCauses(late) {
    const causes = [...new Set(late.map((frame) => frame[5]?.cause ?? ''))].map((cause) => {
      const frames = late.filter((frame) => frame[5]?.cause === cause).sort((a, b) => lostTime(b) - lostTime(a));
      return { cause, frames, lost: frames.reduce((sum, frame) => sum + lostTime(frame), 0) };
    });
    const buttons = causes.sort((a, b) => b.lost - a.lost).map(({ cause, frames, lost }) => {
      const place = frames.findIndex((frame) => frame[0] === this.index);
      const label = [dot(cause), `${cause} `, element('span', 'hint', `${frames.length}×, ${duration(lost)} lost`)];
      return button(label, () => this.choose(frames[(place + 1) % frames.length]), place >= 0);
    });
    byId('causes').replaceChildren(...(buttons.length > 0 ? buttons : ['No frame was late.']));
  }
}

/**
 * @param {Series} series
 * @param {number} late
 */
function drawTiles({ figures, frames }, late) {
  const tiles = [...figures, [`${late} of ${frames.length}`, 'frames late']];
  byId('tiles').replaceChildren(...tiles.map(([value, name]) =>
    element('div', '', element('b', '', value), element('span', 'hint', name))));
}

/** @param {Frame} frame */
function drawExplanation([index, , length, usual, parts, late]) {
  byId('sentence').textContent = late?.sentence ??
    `Frame ${index} took ${milliseconds(length)} ms (usually ${milliseconds(usual)}). It was not late.`;
  byId('advice').textContent = late?.advice ?? '';
  const usualParts = late?.usual ?? {};
  const causes = Object.keys({ ...parts, ...usualParts });
  const stacked = (/** @type {Parts} */ times) => element('div', 'stacked', ...causes.map((cause) => {
    const part = element('div', '');
    part.style.background = `var(--${cause})`;
    part.style.width = `${(100 * (times[cause] ?? 0)) / Math.max(length, usual, 1)}%`;
    return part;
  }));
  const legend = causes.filter((cause) => Math.max(parts[cause] ?? 0, usualParts[cause] ?? 0) >= 50).map((cause) =>
    element('span', '', dot(cause), `${cause} ${milliseconds(parts[cause] ?? 0)} ms `,
      element('span', 'hint', late ? `usually ${milliseconds(usualParts[cause] ?? 0)}` : '')));
  byId('parts').replaceChildren(
    element('span', 'hint', 'This frame'), stacked(parts),
    ...(Object.keys(usualParts).length > 0 ? [element('span', 'hint', 'A usual frame'), stacked(usualParts)] : []),
    element('div', 'legend', ...legend),
  );
  const stack = late?.stack ?? [];
  byId('stack').hidden = stack.length === 0;
  byId('stack').lastElementChild?.replaceChildren(...stack.map((name) => element('li', '', name)));
}
