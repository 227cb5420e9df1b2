// The tip that gives details. A mouse gets it by hovering, a finger by touching, and a keyboard by focus.
import { byId } from './common.js';

/**
 * @param {string|undefined} text
 * @param {number} x
 * @param {number} y
 */
function showTip(text, x, y) {
  const tip = byId('tip');
  tip.textContent = text ?? '';
  tip.hidden = !text;
  tip.style.left = '0';
  tip.style.left = `${Math.max(0, Math.min(x + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(y + 18, innerHeight - tip.offsetHeight - 4))}px`;
}

/**
 * Shows the tip at a place in `target`, for a keyboard.
 * @param {Element} target
 * @param {string|undefined} text
 * @param {number} x
 * @param {number} y
 */
export function tipAt(target, text, x, y) {
  const { left, top } = target.getBoundingClientRect();
  showTip(text, left + x, top + y);
}

/** What each canvas says of a place in it. Other elements have `data-tip`.
 * @type {WeakMap<EventTarget, (x: number, y: number) => string|undefined>} */
export const describers = new WeakMap();

/** @param {PointerEvent} event */
function describePointed({ target, offsetX, offsetY, clientX, clientY }) {
  if (!(target instanceof HTMLElement)) return;
  showTip(describers.get(target)?.(offsetX, offsetY) ?? target.dataset.tip, clientX, clientY);
}

addEventListener('pointermove', describePointed);
addEventListener('pointerup', describePointed);
addEventListener('focusin', ({ target }) => {
  if (target instanceof HTMLElement && target.matches(':focus-visible')) tipAt(target, target.dataset.tip, 0, target.offsetHeight - 12);
});
addEventListener('keydown', ({ key }) => key === 'Escape' && showTip(undefined, 0, 0));
addEventListener('touchmove', () => showTip(undefined, 0, 0));
document.documentElement.addEventListener('pointerleave', ({ pointerType }) => pointerType === 'mouse' && showTip(undefined, 0, 0));
