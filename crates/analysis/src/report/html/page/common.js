// What every view needs. Text reaches the page only as text nodes, never as markup.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node|string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * `key` tells it from the other buttons when they are drawn again.
 * @param {string} key
 * @param {(Node|string)[]} label
 * @param {() => void} action
 * @param {boolean} [pressed]
 */
export function button(key, label, action, pressed) {
  const made = element('button', '', ...label);
  made.dataset.key = key;
  made.onclick = action;
  if (pressed !== undefined) made.setAttribute('aria-pressed', String(pressed));
  return made;
}

/**
 * @param {Node} parent
 * @param {Node[]} wanted
 */
function patch(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.appendChild(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof HTMLElement && node instanceof HTMLElement) {
      for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
        const value = node.getAttribute(name);
        if (value === null) old.removeAttribute(name);
        else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
      }
      old.onclick = node.onclick;
      patch(old, [...node.childNodes]);
    } else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
  present.slice(wanted.length).forEach((node) => node.remove());
}

/**
 * Makes these the children of `parent` by changing those that it has. So the focus, scrolling and a
 * click that is half done all outlast a redraw.
 * @param {HTMLElement} parent
 * @param {...(Node|string)} children
 */
export function fill(parent, ...children) {
  const focused = document.activeElement;
  const key = focused instanceof HTMLElement && parent.contains(focused) ? focused.dataset.key : undefined;
  patch(parent, children.map((child) => (child instanceof Node ? child : new Text(child))));
  if (key === undefined) return;
  /** @type {HTMLElement|null} */
  const same = parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  (same ?? parent.querySelector('button'))?.focus({ preventScroll: true });
}

/** @param {string} cause */
export function dot(cause) {
  const made = element('span', 'dot');
  made.style.background = `var(--${cause})`;
  return made;
}

/** @param {number} value */
export function digits(value) {
  return String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

/** @param {number} microseconds */
export function milliseconds(microseconds) {
  return (microseconds / 1000).toFixed(1);
}

/** @param {number} microseconds */
export function duration(microseconds) {
  if (microseconds >= 1e6) return `${digits(microseconds / 1e6)} s`;
  return microseconds >= 1e3 ? `${digits(microseconds / 1e3)} ms` : `${digits(microseconds)} µs`;
}

/**
 * Round numbers from `low` to `high`, about `count` of them.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 */
export function ticks(low, high, count) {
  const rough = Math.max(high - low, 1) / Math.max(count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

/**
 * Clears a canvas and sizes it for the screen. `colour` gives a colour of the style sheet.
 * @param {HTMLElement} target
 * @param {number} height
 */
export function surface(target, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (target);
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = '11px system-ui, sans-serif';
  pen.textBaseline = 'middle';
  const style = getComputedStyle(canvas);
  /** @type {Record<string, string>} */
  const colours = {};
  const colour = (/** @type {string} */ name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
  return { pen, width, colour };
}
