// The live page: it asks for one view after another, until it is frozen.
import { button, byId, element } from './common.js';
import { framesView, show } from './page.js';

/** @typedef {{group: string, category: string, on: boolean}} Switch */

const LEAST_PAUSE_MS = 1000;
/** Times as long as a view took, so that drawing them costs the traced machine a tenth of a CPU at most. */
const PAUSE_FACTOR = 9;

let frozen = false;
/** The view that is shown, if it has a trace. @type {number|null} */
let shown = null;

const state = element('span', 'hint', 'Waiting for the first interval');
const switches = element('span', 'tabs');
const freezer = button(['Freeze'], () => freeze(!frozen), false);
const capturer = button(['Capture trace'], () => capture().catch(complain));
capturer.hidden = true;
byId('controls').append(state, switches, freezer, capturer);
framesView.onChoice = () => freeze(true);

/** @param {boolean} wanted */
function freeze(wanted) {
  frozen = wanted;
  freezer.textContent = frozen ? 'Resume' : 'Freeze';
  freezer.setAttribute('aria-pressed', String(frozen));
  if (!frozen) framesView.index = framesView.chart.zoom = undefined;
}

/** @param {Error} error */
function complain(error) {
  state.textContent = error instanceof TypeError ? 'gputrace does not answer' : error.message;
}

/**
 * @param {string} path
 * @param {string} [method]
 */
async function ask(path, method) {
  const response = await fetch(path, { method });
  if (!response.ok) throw new Error((await response.text()) || 'gputrace was started anew; open its new address');
  return response;
}

async function capture() {
  const link = element('a', '');
  link.href = URL.createObjectURL(await (await ask(`trace?view=${shown}`)).blob());
  link.download = 'gputrace.pftrace';
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {Switch[]} groups */
function drawSwitches(groups) {
  /** @type {(name: string, label: string, members: Switch[]) => HTMLElement} */
  const toggle = (name, label, members) => {
    const on = !members.every((member) => member.on);
    const send = async () => {
      await ask(`groups?${new URLSearchParams({ name, on: String(on) })}`, 'POST');
      members.forEach((member) => (member.on = on));
      drawSwitches(groups);
    };
    return button([label], () => send().catch(complain), !on);
  };
  switches.replaceChildren(...groups.flatMap((each, index) => {
    const { category } = each;
    const own = toggle(each.group, each.group, [each]);
    if (!category || groups[index - 1]?.category === category) return [own];
    return [toggle(category, `${category}:`, groups.filter((other) => other.category === category)), own];
  }));
}

async function refresh() {
  const response = await ask('view');
  if (response.status === 204) return;
  /** @type {{number: number|null, model: Model, groups: Switch[]}} */
  const view = await response.json();
  if (frozen) return;
  shown = view.number;
  capturer.hidden = shown === null;
  state.textContent = '';
  drawSwitches(view.groups);
  show(view.model);
}

for (;;) {
  const began = performance.now();
  if (!frozen && !document.hidden) await refresh().catch(complain);
  const pause = Math.max(LEAST_PAUSE_MS, PAUSE_FACTOR * (performance.now() - began));
  await new Promise((resolve) => setTimeout(resolve, pause));
}
