// The frames of one window: its figures, the chart, the causes, and the frame that is chosen.
import { recall, remember } from './address.js';
import { Chart } from './chart.js';
import { button, byId, dot, duration, element, fill } from './common.js';
import { drawExplanation } from './explanation.js';
import { drawGrowth } from './growth.js';
import { seriesOf, worstFirst } from './model.js';
import { tableOf } from './tables.js';
import { TimelineView } from './timeline.js';

/** @import {Frame, FrameSeries} from './model.js' */

export class FramesView {
  /** @type {Model|undefined} */
  model;
  /** @type {FrameSeries[]} */
  all = [];
  /** Called when the reader picks out a frame or a stretch of time. */
  onChoice = () => {};
  /** Whether a window opens on its worst frame. */
  opensWorst = false;
  chart = new Chart((frame) => this.choose(frame), () => this.onChoice());
  timeline = new TimelineView();

  /** @returns {FrameSeries|undefined} */
  get series() {
    return this.all.find(({ key }) => key === recall('window')) ?? this.all[0];
  }

  /** @param {Model} model */
  load(model) {
    [this.model, this.all] = [model, seriesOf(model)];
  }

  /** @param {Frame|undefined} frame */
  choose(frame) {
    if (!frame) return;
    const { zoom } = this.chart.span;
    if (zoom && (frame.start > zoom[1] || frame.end < zoom[0])) remember({ zoom: undefined });
    remember({ window: this.series?.key, frame: frame.index, time: undefined });
    this.draw();
    this.onChoice();
  }

  /** @param {FrameSeries|undefined} series */
  open(series) {
    const [worst] = this.opensWorst && series ? worstFirst(series.frames) : [];
    remember({ window: series?.key, frame: worst?.index, zoom: undefined, time: undefined });
    this.draw();
  }

  openWorstOfAll() {
    const [worst] = worstFirst(this.all.flatMap(({ frames }) => frames));
    this.open(this.all.find(({ frames }) => frames.includes(worst)) ?? this.all[0]);
  }

  draw() {
    const { model, series } = this;
    byId('frames').hidden = !series;
    if (!model || !series) return;
    fill(byId('windows'), ...this.all.map((other) => {
      const hasSiblings = this.all.some(({ pid, key }) => pid === other.pid && key !== other.key);
      const label = `${other.name} (${other.pid})${hasSiblings ? `, window ${other.surface}` : ''}`;
      return button(other.key, [label], () => this.open(other), other === series);
    }));
    fill(byId('tiles'), ...series.figures.map(([value, name]) => element('div', '', element('b', '', value), element('span', 'hint', name))));
    fill(byId('percentiles'), tableOf(series.percentiles));
    const chosen = series.frames.find(({ index }) => String(index) === recall('frame'));
    this.chart.show(series.frames, chosen);
    this.drawCauses(series, chosen);
    byId('frame').hidden = !chosen;
    if (!chosen) return;

    const late = series.frames.filter((frame) => frame.late);
    const neighbours = {
      earlier: late.filter(({ index }) => index < chosen.index).pop(),
      later: late.find(({ index }) => index > chosen.index),
    };
    for (const [id, frame] of Object.entries(neighbours)) {
      // A button that is really disabled would lose the focus.
      Object.assign(byId(id), { ariaDisabled: String(!frame), onclick: () => this.choose(frame) });
    }
    byId('steps').hidden = late.length === 0;
    drawExplanation(chosen);
    if (!model.timeline) return;
    this.timeline.show(model.timeline, series.pid, chosen, [model.from, model.to]);
    drawGrowth(model.timeline, series, chosen);
  }

  /**
   * A button for a freeze and one for each cause, which goes through its frames from the worst.
   * @param {FrameSeries} series
   * @param {Frame|undefined} chosen
   */
  drawCauses({ causes, frames }, chosen) {
    /** @type {(name: string, cause: string, hint: string, own: Frame[]) => HTMLElement} */
    const stepper = (name, cause, hint, own) => {
      const place = chosen ? own.indexOf(chosen) : -1;
      const label = [dot(cause), `${name} `, element('span', 'hint', hint)];
      return button(name, label, () => this.choose(own[(place + 1) % own.length]), place >= 0);
    };
    const worst = worstFirst(frames);
    const freezes = worst.flatMap((frame) => (frame.late?.is_freeze ? [stepper('freeze', frame.late.cause, duration(frame.length), [frame])] : []));
    const buttons = causes.map(([cause, count, lost]) =>
      stepper(cause, cause, `${count}×, ${duration(lost)} lost`, worst.filter(({ late }) => late?.cause === cause && !late.is_freeze)));
    fill(byId('causes'), ...freezes, ...buttons, worst.length === 0 ? 'No frame was late.' : '');
  }
}
