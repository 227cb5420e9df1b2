// One flame graph, with the root on top. It is one stop for the Tab key, and the arrows move within it.
import { button, fill } from './common.js';

const LEVEL = 20;
const NARROWEST = 2;
/** A box shows its name from this many times that width. */
const LEGIBLE = 14;

/** @typedef {{name: string, total: number, parent?: Call, children: Map<string, Call>}} Call */

/**
 * @param {string} name
 * @param {Call} [parent]
 * @returns {Call}
 */
export function callOf(name, parent) {
  const call = parent?.children.get(name) ?? { name, total: 0, parent, children: new Map() };
  parent?.children.set(name, call);
  return call;
}

/**
 * From the root to `call`.
 * @param {Call} call
 */
export function ancestry(call) {
  const calls = [call];
  for (let above = call.parent; above; above = above.parent) calls.push(above);
  return calls.reverse();
}

/**
 * The names that lead from the root to `call`.
 * @param {Call} call
 */
export function pathOf(call) {
  return ancestry(call).slice(1).map(({ name }) => name);
}

/**
 * @param {Call} root
 * @param {string[]} path
 */
export function findCall(root, path) {
  return path.reduce((/** @type {Call|undefined} */ call, name) => call?.children.get(name), root);
}

/** @param {KeyboardEvent} event */
function moveInFlame(event) {
  const { target, currentTarget, key } = event;
  if (!(target instanceof HTMLElement && currentTarget instanceof HTMLElement)) return;
  const level = (/** @type {number} */ step) =>
    [...currentTarget.querySelectorAll('button')].filter((box) => box.offsetTop === target.offsetTop + step * LEVEL);
  const [left, right] = [target.offsetLeft, target.offsetLeft + target.offsetWidth];
  const next = {
    ArrowLeft: () => level(0).filter((box) => box.offsetLeft < left).pop(),
    ArrowRight: () => level(0).find((box) => box.offsetLeft > left),
    ArrowUp: () => level(-1).filter((box) => box.offsetLeft <= left).pop(),
    ArrowDown: () => level(1).find((box) => box.offsetLeft >= left && box.offsetLeft < right),
  }[key];
  if (next) event.preventDefault();
  next?.()?.focus();
}

/**
 * @param {HTMLElement} graph
 * @param {Call} focus The call that is widened.
 * @param {number} whole The weight that fills the width.
 * @param {{colour: (call: Call) => string, amount: (call: Call) => string, widen: (path: string[]) => void}} how
 */
export function drawFlame(graph, focus, whole, { colour, amount, widen }) {
  const narrowest = NARROWEST / graph.clientWidth;
  /** @type {(call: Call, level: number, left: number, width: number) => HTMLElement} */
  const box = (call, level, left, width) => {
    const path = pathOf(call);
    const made = button(`${level} ${path.slice(-3)}`, [call.name], () => widen(path));
    made.style.cssText = `top: ${level * LEVEL}px; left: ${100 * left}%; width: ${100 * width}%; background: ${colour(call)}`;
    made.dataset.tip = `${call.name}\n${amount(call)}`;
    made.classList.toggle('narrow', width < narrowest * LEGIBLE);
    made.tabIndex = call === focus ? 0 : -1;
    return made;
  };
  const boxes = ancestry(focus).slice(0, -1).map((call, level) => box(call, level, 0, focus.total / whole));
  boxes.forEach((above) => above.classList.add('above'));
  const pending = [{ call: focus, level: boxes.length, left: 0 }];
  for (const { call, level, left } of pending) {
    boxes.push(box(call, level, left, call.total / whole));
    let next = left;
    for (const child of [...call.children.values()].sort((a, b) => b.total - a.total)) {
      if (child.total / whole >= narrowest) pending.push({ call: child, level: level + 1, left: next });
      next += child.total / whole;
    }
  }
  graph.style.height = `${(pending[pending.length - 1].level + 1) * LEVEL}px`;
  graph.onkeydown = moveInFlame;
  fill(graph, ...boxes);
}
