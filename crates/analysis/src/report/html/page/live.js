// The live page: it asks for one view after another, until it is frozen or the program exits.
import { recall, remember } from './address.js';
import { button, byId, element, fill } from './common.js';
import { framesView, show } from './page.js';

const LEAST_PAUSE_MS = 1000;
/** Times the CPU time that a view took, so that views cost the traced machine a tenth of a CPU at most. */
const PAUSE_FACTOR = 9;
/** Figures that are older are marked as stale. */
const FRESH_MS = 3000;
const GIVE_UP_MS = 30_000;

/** By this, gputrace keeps the view that this page shows. */
const PAGE = String(crypto.getRandomValues(new Uint32Array(1))[0]);

/** @type {LiveView|undefined} */
let shownView;
let shownAt = 0;
let frozen = false;
/** Why the last request failed. */
let trouble = '';

const state = Object.assign(element('span', ''), { id: 'state', role: 'status' });
const switches = element('span', 'tabs');
const freezer = button('freeze', ['Freeze'], () => freeze(!frozen), false);
const capturer = button('capture', ['Capture trace'], () => capture().catch(complain));
byId('controls').append(state, switches, freezer, capturer);
framesView.onChoice = () => frozen || freeze(true);

function drawState() {
  const age = performance.now() - shownAt;
  const isStale = shownView !== undefined && !frozen && !shownView.has_exited && age > FRESH_MS;
  const parts = [
    trouble,
    shownView || trouble ? '' : 'Waiting for the first interval.',
    shownView?.has_exited ? 'The program has exited. These are its last seconds.' : '',
    isStale ? `Stale: these figures are ${Math.round(age / 1000)} s old.` : '',
  ];
  fill(state, parts.join(' ').trim());
  document.body.classList.toggle('stale', isStale);
  capturer.hidden = !shownView?.has_trace;
  freezer.hidden = !shownView || shownView.has_exited;
  fill(freezer, frozen ? 'Resume' : 'Freeze');
  freezer.ariaPressed = String(frozen);
}

/** @param {Error} error */
function complain(error) {
  trouble = error instanceof TypeError || error instanceof DOMException ? 'gputrace does not answer.' : error.message;
  drawState();
}

/**
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {string} [method]
 */
async function ask(path, query, method) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { method, signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (!response.ok) throw new Error((await response.text()) || 'gputrace was started anew; open its new address.');
  trouble = '';
  return response;
}

/** @returns {Record<string, string>} */
function asker() {
  return shownView ? { page: PAGE, view: String(shownView.number) } : { page: PAGE };
}

/** @param {boolean} wanted */
function freeze(wanted) {
  frozen = wanted;
  if (frozen) {
    remember({ view: shownView?.number });
    ask('freeze', asker(), 'POST').catch(complain);
  } else {
    remember({ view: undefined, frame: undefined, zoom: undefined, time: undefined });
    framesView.draw();
  }
  drawState();
}

async function capture() {
  const link = element('a', '');
  link.href = URL.createObjectURL(await (await ask('trace', asker())).blob());
  link.download = 'gputrace.pftrace';
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {Group[]} groups */
function drawSwitches(groups) {
  /** @type {(name: string, label: string, members: Group[]) => HTMLElement} */
  const toggle = (name, label, members) => {
    const on = !members.every((member) => member.on);
    const send = async () => {
      await ask('groups', { name, on: String(on) }, 'POST');
      members.forEach((member) => (member.on = on));
      drawSwitches(groups);
    };
    return button(label, [label], () => send().catch(complain), !on);
  };
  fill(switches, ...groups.flatMap((each, index) => {
    const { category } = each;
    const own = toggle(each.group, each.group, [each]);
    if (!category || groups[index - 1]?.category === category) return [own];
    return [toggle(category, `${category}:`, groups.filter((other) => other.category === category)), own];
  }));
}

/**
 * Returns the milliseconds that the view cost. Time spent waiting for it is no cost.
 * @param {LiveView} view
 */
function showView(view) {
  [shownView, shownAt] = [view, performance.now()];
  drawSwitches(view.has_exited ? [] : view.groups);
  show(view.model);
  drawState();
  return view.cost + performance.now() - shownAt;
}

async function refresh() {
  const response = await ask('view', asker());
  const view = response.status === 204 ? undefined : await response.json();
  return view && !frozen ? showView(view) : 0;
}

/** An address that was made while frozen names its view. */
async function restore() {
  const view = recall('view');
  if (view === undefined) return;
  try {
    const response = await ask('freeze', { page: PAGE, view }, 'POST');
    frozen = true;
    showView(await response.json());
  } catch {
    freeze(false);
    byId('warnings').before(element('p', 'warning', 'The view in this address is no longer kept. This is the present one.'));
  }
}

drawState();
setInterval(drawState, 500);
await restore();
while (!shownView?.has_exited) {
  const cost = frozen || document.hidden ? 0 : await refresh().catch(complain);
  await new Promise((resolve) => setTimeout(resolve, Math.max(LEAST_PAUSE_MS, PAUSE_FACTOR * (cost ?? 0))));
}
