// The stretch of time that a canvas shows. It is zoomed and panned by wheel, fingers, keys or buttons.
import { recall, remember } from './address.js';

/** In microseconds. */
const NARROWEST_SPAN = 20;
const ZOOM_STEP = 1.5;

export class TimeSpan {
  /** What it shows unless it is zoomed. */
  home = [0, 1];
  /** It cannot leave these. */
  limits = [0, 1];
  /** The pixels before the time axis. */
  margin = 0;

  /**
   * @param {HTMLElement} canvas
   * @param {string} name Its name in the address.
   * @param {() => void} changed
   */
  constructor(canvas, name, changed) {
    this.canvas = canvas;
    this.name = name;
    this.changed = changed;
    canvas.addEventListener('keydown', (event) => {
      const factor = { '+': 1 / ZOOM_STEP, '=': 1 / ZOOM_STEP, '-': ZOOM_STEP }[event.key];
      const way = event.shiftKey ? { ArrowLeft: -1, ArrowRight: 1 }[event.key] : undefined;
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (factor) this.scale(factor);
      else if (way) this.pan((way * canvas.clientWidth) / 5);
      else if (event.key === '0') this.set(undefined);
      else return;
      event.preventDefault();
    });
  }

  get zoom() {
    const [from, to] = (recall(this.name) ?? '').split('_').map(Number);
    return from < to && Number.isFinite(to - from) ? [from, to] : undefined;
  }

  get shown() {
    return this.zoom ?? this.home;
  }

  /** @param {number[]|undefined} time */
  set(time) {
    const [first, last] = this.limits;
    const length = time ? Math.min(Math.max(time[1] - time[0], NARROWEST_SPAN), last - first) : 0;
    const from = time ? Math.max(first, Math.min(time[0], last - length)) : 0;
    remember({ [this.name]: time && `${Math.round(from)}_${Math.round(from + length)}` });
    this.changed();
  }

  /** @param {number} x */
  timeAt(x) {
    const [from, to] = this.shown;
    return from + ((x - this.margin) / (this.canvas.clientWidth - this.margin)) * (to - from);
  }

  /**
   * @param {number} factor
   * @param {number} [x] The place that stays still.
   */
  scale(factor, x = (this.canvas.clientWidth + this.margin) / 2) {
    const centre = this.timeAt(x);
    this.set(this.shown.map((time) => centre + (time - centre) * factor));
  }

  /** @param {number} pixels */
  pan(pixels) {
    const shift = this.timeAt(pixels) - this.timeAt(0);
    this.set(this.shown.map((time) => time + shift));
  }

  /** @param {HTMLElement} bar It has a button to zoom in, one to zoom out, and one to reset. */
  useButtons(bar) {
    const [closer, further, reset] = bar.querySelectorAll('button');
    closer.onclick = () => this.scale(1 / ZOOM_STEP);
    further.onclick = () => this.scale(ZOOM_STEP);
    reset.onclick = () => this.set(undefined);
  }

  /** The wheel and two fingers zoom, and a drag pans. */
  useGestures() {
    const { canvas } = this;
    /** Where each pointer that is down was last. @type {Map<number, number>} */
    const pointers = new Map();
    canvas.addEventListener('wheel', (event) => {
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX);
      else this.scale(ZOOM_STEP ** Math.max(-1, Math.min(event.deltaY / (event.deltaMode ? 3 : 100), 1)), event.offsetX);
    }, { passive: false });
    canvas.onpointerdown = ({ pointerId, offsetX }) => {
      pointers.set(pointerId, offsetX);
      canvas.setPointerCapture(pointerId);
    };
    canvas.onpointermove = ({ pointerId, offsetX }) => {
      const last = pointers.get(pointerId);
      if (last === undefined || last === offsetX) return;
      const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
      pointers.set(pointerId, offsetX);
      if (other === undefined) this.pan(last - offsetX);
      else this.scale(Math.max(Math.abs(last - other), 10) / Math.max(Math.abs(offsetX - other), 10), other);
    };
    canvas.onpointerup = canvas.onpointercancel = ({ pointerId }) => pointers.delete(pointerId);
  }
}
