// The frame-time chart: a bar for each frame, as wide and as high as it was long.
import { byId, digits, duration, explainOnHover, surface, ticks } from './common.js';

const CHART = { height: 190, left: 52, top: 12, bottom: 22 };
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
  whole = [0, 1];
  /** @type {number[]|undefined} */
  zoom;
  /** @type {number[]|undefined} */
  drag;

  /** @param {(frame: Frame) => void} choose */
  constructor(choose) {
    const { canvas } = this;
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
      const frame = this.frameAt(to);
      this.drag = undefined;
      if (to - from > 2 * REACH) this.zoom = [this.timeAt(from), Math.max(this.timeAt(to), this.timeAt(from) + 1000)];
      else if (frame) choose(frame);
      this.draw();
    };
    byId('unzoom').onclick = () => {
      this.zoom = undefined;
      this.draw();
    };
    explainOnHover(canvas, (event) => {
      const frame = this.frameAt(event.offsetX);
      return frame && `Frame ${frame[0]}: ${duration(frame[2])}${frame[5] ? `, late: ${frame[5].cause}` : ''}`;
    });
  }

  /** @param {number} x */
  timeAt(x) {
    const [from, to] = this.zoom ?? this.whole;
    return from + ((x - CHART.left) / (this.canvas.clientWidth - CHART.left)) * (to - from);
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  between(from, to) {
    return this.frames.filter(([, start, length]) => start + length >= from && start <= to);
  }

  /** @param {number} x */
  frameAt(x) {
    const longest = (/** @type {number} */ reach) =>
      this.between(this.timeAt(x - reach), this.timeAt(x + reach)).sort((a, b) => b[2] - a[2]);
    const [under] = longest(0.5);
    const isWide = under && under[2] > this.timeAt(REACH) - this.timeAt(0);
    return isWide ? under : (longest(REACH).find((frame) => frame[5]) ?? under);
  }

  draw() {
    const { pen, width, colour } = surface(this.canvas, CHART.height);
    const [from, to] = this.zoom ?? this.whole;
    const shown = this.between(from, to);
    const floor = CHART.height - CHART.bottom;
    const ceiling = 1.08 * shown.reduce((most, frame) => Math.max(most, Math.min(frame[2], CEILING * frame[3])), 100);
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
      pen.fillText(`${time / 1e6} s`, x(time), floor + 13);
    }
    // Late frames go on top, and are never too thin to see.
    for (const frame of [...shown.filter((frame) => !frame[5]), ...shown.filter((frame) => frame[5])]) {
      const [, start, length, , , late] = frame;
      const left = Math.max(x(start), CHART.left);
      const room = x(start + length) - left;
      const wide = Math.max(room > 4 ? room - 1 : room + 0.5, late ? 2 : 1);
      pen.fillStyle = colour(late ? late.cause : 'normal');
      pen.fillRect(left, y(length), wide, floor - y(length));
      if (length > ceiling) pen.fillText('▲', left + wide / 2, 5);
    }
    if (this.chosen && shown.includes(this.chosen)) {
      const [, start, length] = this.chosen;
      const left = Math.max(x(start), CHART.left);
      pen.strokeStyle = colour('ink');
      pen.lineWidth = 1.5;
      pen.strokeRect(left - 1, y(length) - 1, Math.max(x(start + length) - left, 2) + 1, floor - y(length) + 2);
    }
    if (this.drag) {
      pen.globalAlpha = 0.2;
      pen.fillStyle = colour('accent');
      pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], floor);
    }
    byId('unzoom').hidden = !this.zoom;
  }
}
