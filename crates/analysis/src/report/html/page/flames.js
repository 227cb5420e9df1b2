// Flame graphs, with the root on top.
import { button, byId, digits, duration, element, explainOnHover } from './common.js';

const LEVEL = 20;
const NARROWEST = 2;

/** @typedef {{name: string, total: number, parent?: Call, children: Map<string, Call>}} Call */

/** @param {Graph} graph */
function addUp({ names, boxes }) {
  /** @type {Call} */
  const root = { name: 'all', total: 0, children: new Map() };
  const calls = [root];
  for (const [parentId, nameId, own] of boxes.slice(1)) {
    const [parent, name] = [calls[parentId], names[nameId]];
    const call = { name, total: 0, parent, children: new Map() };
    parent.children.set(name, call);
    calls.push(call);
    for (const above of ancestry(call)) above.total += own;
  }
  return root;
}

/**
 * From the root to `call`.
 * @param {Call} call
 */
function ancestry(call) {
  const calls = [call];
  for (let above = call.parent; above; above = above.parent) calls.push(above);
  return calls.reverse();
}

export class FlamesView {
  /** @type {Graph[]} */
  graphs = [];
  title = '';
  /** The names from the root to the call that fills the width. @type {string[]} */
  path = [];
  /** @type {Map<EventTarget|null, string>} */
  tips = new Map();
  search = /** @type {HTMLInputElement} */ (byId('search'));

  constructor() {
    this.search.oninput = () => this.draw();
    explainOnHover(byId('flame'), (event) => this.tips.get(event.target));
  }

  draw() {
    const titles = this.graphs.map((graph) => graph.title);
    byId('flames').hidden = titles.length === 0;
    if (titles.length === 0) return;
    const title = titles.includes(this.title) ? this.title : titles[0];
    byId('weights').replaceChildren(...titles.map((other) => button([other], () => {
      [this.title, this.path] = [other, []];
      this.draw();
    }, other === title)));

    const chosen = this.graphs[titles.indexOf(title)];
    const root = addUp(chosen);
    const focus = this.path.reduce((call, name) => call.children.get(name) ?? call, root);
    const amount = (/** @type {number} */ weight) =>
      `${chosen.samples ? `${weight} samples` : duration(weight / 1000)}, ${digits((100 * weight) / root.total)} %`;
    const wanted = this.search.value.toLowerCase();
    const matches = (/** @type {Call} */ call) => wanted !== '' && call !== root && call.name.toLowerCase().includes(wanted);
    const graph = byId('flame');
    const narrowest = NARROWEST / graph.clientWidth;
    let levels = 0;
    graph.replaceChildren();
    this.tips.clear();

    /** @type {(call: Call, level: number, left: number, width: number, className: string) => void} */
    const box = (call, level, left, width, className) => {
      const made = element('div', matches(call) ? 'found' : className, call.name);
      const hue = [...call.name].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 997, 0) % 40;
      made.style.cssText = `top: ${level * LEVEL}px; left: ${100 * left}%; width: ${100 * width}%;` +
        `background: hsl(${hue + (chosen.samples ? 8 : 150)} 70% var(--flame))`;
      made.onclick = () => {
        this.path = ancestry(call).slice(1).map(({ name }) => name);
        this.draw();
      };
      this.tips.set(made, `${call.name}\n${amount(call.total)}`);
      levels = Math.max(levels, level + 1);
      graph.append(made);
    };
    const above = ancestry(focus).slice(0, -1);
    above.forEach((call, level) => box(call, level, 0, 1, 'above'));
    const pending = [{ call: focus, level: above.length, left: 0 }];
    for (const { call, level, left } of pending) {
      box(call, level, left, call.total / focus.total, '');
      let next = left;
      for (const child of [...call.children.values()].sort((a, b) => b.total - a.total)) {
        if (child.total / focus.total >= narrowest) pending.push({ call: child, level: level + 1, left: next });
        next += child.total / focus.total;
      }
    }
    graph.style.height = `${levels * LEVEL}px`;

    let found = 0;
    const searched = [root];
    for (const call of searched) {
      if (matches(call)) found += call.total;
      else call.children.forEach((child) => searched.push(child));
    }
    byId('found').textContent = wanted ? `Found: ${amount(found)}` : 'Click a box to widen it, and one above it to go back.';
  }
}
