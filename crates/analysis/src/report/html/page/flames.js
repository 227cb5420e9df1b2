// The flame graphs of the whole recording.
import { recall, remember } from './address.js';
import { button, byId, digits, duration, fill } from './common.js';
import { callOf, drawFlame, findCall } from './flame.js';

/** @import {Call} from './flame.js' */

/** @param {Graph} graph */
function addUp({ names, boxes }) {
  const calls = [callOf('all')];
  for (const [parent, name, own] of boxes.slice(1)) calls.push(Object.assign(callOf(names[name], calls[parent]), { total: own }));
  for (const { parent, total } of [...calls].reverse()) if (parent) parent.total += total;
  return calls[0];
}

export class FlamesView {
  /** @type {Graph[]} */
  graphs = [];
  search = /** @type {HTMLInputElement} */ (byId('search'));

  constructor() {
    this.search.value = recall('find') ?? '';
    this.search.oninput = () => this.change({ find: this.search.value });
  }

  /** @param {Record<string, string>} choices */
  change(choices) {
    remember(choices);
    this.draw();
  }

  draw() {
    const chosen = this.graphs.find(({ title }) => title === recall('flame')) ?? this.graphs[0];
    byId('flames').hidden = !chosen;
    if (!chosen) return;
    fill(byId('weights'), ...this.graphs.map(({ title }) =>
      button(title, [title], () => this.change({ flame: title, call: '' }), title === chosen.title)));

    const root = addUp(chosen);
    // No name has a semicolon.
    const focus = findCall(root, recall('call')?.split(';') ?? []) ?? root;
    const amount = (/** @type {{total: number}} */ { total }) =>
      `${chosen.samples ? `${total} samples` : duration(total / 1000)}, ${digits((100 * total) / root.total)} %`;
    const wanted = this.search.value.toLowerCase();
    const matches = (/** @type {Call} */ call) => wanted !== '' && call !== root && call.name.toLowerCase().includes(wanted);
    const colour = (/** @type {Call} */ call) => {
      const hue = [...call.name].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 997, 0) % 40;
      return matches(call) ? '#e879f9' : `hsl(${hue + (chosen.samples ? 8 : 150)} 70% var(--flame))`;
    };
    drawFlame(byId('flame'), focus, focus.total, { colour, amount, widen: (path) => this.change({ call: path.join(';') }) });

    let total = 0;
    const searched = [root];
    for (const call of searched) {
      if (matches(call)) total += call.total;
      else call.children.forEach((child) => searched.push(child));
    }
    fill(byId('found'), wanted ? `Found: ${amount({ total })}` : 'Choose a box to widen it, and one above it to go back.');
  }
}
