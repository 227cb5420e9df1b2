// What ran around one frame.
import { byId, duration, surface, ticks } from './common.js';
import { describers, tipAt } from './details.js';
import { GROUP, lanesOf } from './lanes.js';
import { TimeSpan } from './span.js';

/** @import {Frame} from './model.js' */
/** @typedef {{left: number, right: number, top: number, text: string}} Drawn */

const ROW = 20;

export class TimelineView {
  canvas = byId('timeline');
  span = new TimeSpan(this.canvas, 'time', () => this.draw());
  /** @type {{timeline: Timeline, pid: number, frame: Frame}|undefined} */
  subject;
  /** Each lane's name and boxes. @type {Drawn[][]} */
  drawn = [];
  /** Where the keyboard is among them. */
  cursor = { lane: 0, box: 0 };

  constructor() {
    this.span.useGestures();
    this.span.useButtons(byId('timeline-zoom'));
    describers.set(this.canvas, (x, y) =>
      this.drawn.flat().filter((box) => box.left - 1 <= x && x <= box.right + 1 && box.top <= y && y < box.top + ROW).pop()?.text);
    this.canvas.onkeydown = (event) => {
      const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
      if (!step || event.shiftKey || this.drawn.length === 0) return;
      event.preventDefault();
      const within = (/** @type {number} */ index, /** @type {unknown[]} */ list) => Math.max(0, Math.min(index, list.length - 1));
      const lane = within(this.cursor.lane + step[0], this.drawn);
      this.cursor = { lane, box: step[0] ? 0 : within(this.cursor.box + step[1], this.drawn[lane]) };
      const { left, right, top, text } = this.drawn[lane][this.cursor.box];
      this.draw().strokeRect(left, top + 1, Math.max(right - left, 2), ROW - 2);
      tipAt(this.canvas, text, left, top + 6);
    };
  }

  /**
   * @param {Timeline} timeline
   * @param {number} pid
   * @param {Frame} frame
   * @param {number[]} limits
   */
  show(timeline, pid, frame, limits) {
    const margin = Math.max(frame.usual, frame.length / 20);
    this.subject = { timeline, pid, frame };
    this.span.home = [frame.start - margin, frame.end + Math.max(margin / 2, frame.latency ?? 0) + 1];
    this.span.limits = [Math.min(limits[0], this.span.home[0]), Math.max(limits[1], this.span.home[1])];
    this.draw();
  }

  /** Returns the pen. */
  draw() {
    if (!this.subject) return surface(this.canvas, 0).pen;
    const { timeline, pid, frame } = this.subject;
    const [from, to] = this.span.shown;
    const { shown, hidden } = lanesOf(timeline, pid, [frame.tid, ...(frame.late?.threads ?? [])], [from, to]);
    const height = ROW * shown.reduce((sum, lane) => sum + lane.rows, 1) + 4;
    const { pen, width, colour } = surface(this.canvas, height);
    const margin = (this.span.margin = Math.min(150, width / 4));
    const x = (/** @type {number} */ time) => margin + Math.max(0, Math.min((time - from) / (to - from), 1)) * (width - margin);
    /** @type {(text: string, left: number, top: number, room: number) => void} */
    const write = (text, left, top, room) => {
      pen.save();
      pen.beginPath();
      pen.rect(left, top, room, ROW);
      pen.clip();
      pen.fillText(text, left, top + ROW / 2);
      pen.restore();
    };

    pen.fillStyle = colour('shade');
    pen.fillRect(x(frame.start), 0, x(frame.end) - x(frame.start), height);
    pen.fillStyle = colour('faint');
    for (const time of ticks(from - frame.start, to - frame.start, width / 120)) {
      pen.fillRect(x(frame.start + time), 4, 1, ROW - 8);
      pen.fillText(`${time / 1000} ms`, x(frame.start + time) + 4, ROW / 2);
    }
    let laneTop = ROW;
    this.drawn = shown.map((lane) => {
      pen.fillStyle = colour(lane.group === GROUP.threads ? 'ink' : 'faint');
      write(lane.name, 0, laneTop, margin - 6);
      const drawn = [{ left: 0, right: margin, top: laneTop, text: lane.name }];
      for (const box of lane.boxes) {
        const [left, right, top] = [x(box.start), x(box.start + box.length), laneTop + box.depth * ROW];
        pen.fillStyle = colour(box.colour);
        pen.fillRect(left, top + 2, Math.max(right - left - 0.5, 1), ROW - 4);
        pen.fillStyle = box.colour === 'line' ? colour('ink') : box.colour === 'scope' ? '#14171c' : '#fff';
        if (right - left > 36) write(box.label, left + 4, top, right - left - 8);
        drawn.push({ left, right, top, text: `${box.label}\n${duration(box.length)}` });
      }
      laneTop += lane.rows * ROW;
      return drawn;
    });

    byId('omitted').textContent = [
      'The shaded stretch is the frame. Drag to pan; scroll or pinch to zoom.',
      hidden > 0 ? `${hidden} quieter rows are left out.` : '',
      timeline.gaps.some((gap) => gap[0] < to && gap[1] > from) ? 'This page has no room for all that ran here; gputrace open shows it.' : '',
    ].join(' ');
    pen.strokeStyle = colour('ink');
    pen.lineWidth = 2;
    return pen;
  }
}
