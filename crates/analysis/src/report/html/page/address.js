// What the reader has chosen is kept in the address, so that a reload or a link shows the same.

/** A browser refuses to change the address at every step of a drag. */
const SETTLE_MS = 150;

const choices = new URLSearchParams(location.hash.slice(1));
let addressTimer = 0;

/** @param {string} name */
export function recall(name) {
  return choices.get(name) ?? undefined;
}

/** @param {Record<string, string|number|undefined>} changes */
export function remember(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined || value === '') choices.delete(name);
    else choices.set(name, String(value));
  }
  clearTimeout(addressTimer);
  addressTimer = window.setTimeout(() => history.replaceState(null, '', `#${choices}`), SETTLE_MS);
}

// Only the reader can cause this, by pasting another link to the same page.
addEventListener('hashchange', () => location.reload());
