// The frame-time chart: a bar for each frame, as wide and as high as it was long.
import { byId, digits, duration, surface, ticks } from './common.js';
import { describers } from './details.js';
import { TimeSpan } from './span.js';

/** @import {Frame} from './model.js' */

const CHART = { height: 170, left: 52, top: 12, bottom: 22 };
/** A bar more than this many usual frames high is cut off, so that the others stay readable. */
const CEILING = 12;
/** A late frame this many pixels from the pointer is taken to be meant. */
const REACH = 5;

export class Chart {
  canvas = byId('chart');
  /** @type {Frame[]} */
  frames = [];
  /** @type {Frame|undefined} */
  chosen;
  /** @type {number[]|undefined} */
  drag;

  /**
   * @param {(frame: Frame|undefined) => void} choose
   * @param {() => void} zoomed
   */
  constructor(choose, zoomed) {
    const { canvas } = this;
    const span = (this.span = new TimeSpan(canvas, 'zoom', () => {
      this.draw();
      zoomed();
    }));
    span.margin = CHART.left;
    span.useButtons(byId('chart-zoom'));
    canvas.onpointerdown = (event) => {
      this.drag = [event.offsetX, event.offsetX];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!this.drag) return;
      this.drag[1] = event.offsetX;
      this.draw();
    };
    canvas.onpointercancel = () => (this.drag = undefined);
    canvas.onpointerup = (event) => {
      const [from, to] = [this.drag?.[0] ?? event.offsetX, event.offsetX].sort((a, b) => a - b);
      this.drag = undefined;
      if (to - from > 2 * REACH) span.set([span.timeAt(from), span.timeAt(to)]);
      else choose(this.frameAt(to));
      this.draw();
    };
    canvas.onkeydown = ({ key, shiftKey }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step && !shiftKey) choose(this.frames[this.chosen ? this.frames.indexOf(this.chosen) + step : 0]);
    };
    describers.set(canvas, (x) => {
      const frame = this.frameAt(x);
      const state = frame?.late ? `, ${frame.late.is_freeze ? 'a freeze' : 'late'}: ${frame.late.cause}` : '';
      return frame && `Frame ${frame.index}: ${duration(frame.length)}${state}${frame.dropped ? ', dropped' : ''}`;
    });
  }

  /**
   * @param {Frame[]} frames
   * @param {Frame|undefined} chosen
   */
  show(frames, chosen) {
    Object.assign(this, { frames, chosen });
    const first = frames.reduce((least, { start }) => Math.min(least, start), Infinity);
    this.span.home = this.span.limits = [first, frames.reduce((most, { end }) => Math.max(most, end), first + 1)];
    this.draw();
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  between(from, to) {
    return this.frames.filter(({ start, end }) => end >= from && start <= to);
  }

  /**
   * @param {number} x
   * @returns {Frame|undefined}
   */
  frameAt(x) {
    const { span } = this;
    const longest = (/** @type {number} */ reach) =>
      this.between(span.timeAt(x - reach), span.timeAt(x + reach)).sort((a, b) => b.length - a.length);
    const [under] = longest(0.5);
    const isWide = under && under.length > span.timeAt(REACH) - span.timeAt(0);
    return isWide ? under : (longest(REACH).find(({ late }) => late) ?? under);
  }

  draw() {
    const { pen, width, colour } = surface(this.canvas, CHART.height);
    const [from, to] = this.span.shown;
    const shown = this.between(from, to);
    const floor = CHART.height - CHART.bottom;
    const highest = (/** @type {Frame} */ { length, usual }) => (usual > 0 ? Math.min(length, CEILING * usual) : length);
    const ceiling = 1.08 * shown.reduce((most, frame) => Math.max(most, highest(frame)), 100);
    const x = (/** @type {number} */ time) => CHART.left + ((time - from) / (to - from)) * (width - CHART.left);
    const y = (/** @type {number} */ length) => floor - Math.min(length / ceiling, 1) * (floor - CHART.top);

    for (const length of ticks(0, ceiling, 4)) {
      pen.fillStyle = colour('line');
      pen.fillRect(CHART.left, Math.round(y(length)), width, 1);
      pen.fillStyle = colour('faint');
      pen.textAlign = 'right';
      pen.fillText(`${digits(length / 1000)} ms`, CHART.left - 6, y(length));
    }
    pen.textAlign = 'center';
    for (const time of ticks(Math.max(from, 0), to, width / 110).filter((time) => x(time) < width - 20)) {
      pen.fillText(`${time / 1e6} s`, x(time), floor + 14);
    }
    // Late frames go on top, and are never too thin to see.
    for (const { start, end, length, late, dropped } of [...shown.filter(({ late }) => !late), ...shown.filter(({ late }) => late)]) {
      const left = Math.max(x(start), CHART.left);
      const room = Math.min(x(end), width) - left;
      const wide = Math.max(room > 4 ? room - 1 : room + 0.5, late ? 2 : 1);
      pen.fillStyle = colour(late ? late.cause : 'normal');
      pen.fillRect(left, y(length), wide, floor - y(length));
      if (length > ceiling) pen.fillText(`▲ ${duration(length)}`, Math.min(left + wide / 2, width - 30), 5);
      pen.fillStyle = colour('preempted');
      if (dropped) pen.fillRect(left, floor + 2, wide, 4);
    }
    if (this.chosen && shown.includes(this.chosen)) {
      const { start, end, length } = this.chosen;
      const left = Math.max(x(start), CHART.left);
      pen.strokeStyle = colour('ink');
      pen.lineWidth = 1.5;
      pen.strokeRect(left - 1, y(length) - 1, Math.max(x(end) - left, 2) + 1, floor - y(length) + 2);
    }
    if (this.drag) {
      pen.globalAlpha = 0.2;
      pen.fillStyle = colour('accent');
      pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], floor);
    }
    const count = `${shown.length} frames, from ${duration(from)} to ${duration(to)}`;
    this.canvas.setAttribute('aria-label', `${count}. The arrow keys choose one, and + and - zoom.`);
  }
}
