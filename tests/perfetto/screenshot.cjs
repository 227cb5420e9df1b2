// Serves the Perfetto UI on loopback and photographs a trace in it, with every group expanded.
// Usage: screenshot.cjs UI_FOLDER TRACE OUT.png OPTIONS_AS_JSON
'use strict';
const { DIALOG, launch, newPage, serveUi, settle } = require('./browser.cjs');

/** @typedef {import('playwright-core').Page} Page */
/**
 * The fields of `xtask::perfetto::View`.
 * @typedef {{width: number, height: ?number, from: ?number, to: ?number, select: ?string}} View
 */

const TRACKS = '.pf-viewer-page__scrolling-track-tree, .pf-timeline-page__scrolling-track-tree';
const MAX_HEIGHT = 8000;
const TIMEOUT_MS = 240_000;

/**
 * Runs in the page.
 * @param {View} view
 */
async function arrange({ from, to, select }) {
  const { commands, trace } = window.app;
  if (!trace) throw new Error('the UI opened no trace');
  commands.runCommand('dev.perfetto.ExpandAllGroups');
  const { start, end } = trace.traceInfo;
  /** @param {number} seconds */
  const at = (seconds) => start + BigInt(Math.round(seconds * 1e9));
  // Left alone, the UI opens on the span of the scheduling data, which can hide earlier events.
  trace.timeline.updateVisibleTime({ start: at(from ?? 0), end: to === null ? end : at(to) });
  if (select) trace.selection.selectSqlEvent('slice', (await trace.engine.query(select)).firstRow({ id: 0 }).id);
  window.raf.scheduleFullRedraw();
}

/**
 * The details drawer takes a share of the window, so fitting the tracks can take several rounds.
 * @param {Page} page
 * @param {{width: number, height: number}} viewport
 */
async function growToFit(page, { width, height }) {
  for (let round = 0; round < 5 && height < MAX_HEIGHT; round++) {
    const hidden = await page.locator(TRACKS).evaluate((tracks) => tracks.scrollHeight - tracks.clientHeight);
    if (hidden <= 0) return;
    height = Math.min(height + hidden + 20, MAX_HEIGHT);
    await page.setViewportSize({ width, height });
    await settle(page);
  }
  if (height === MAX_HEIGHT) console.error(`the tracks are cut at ${MAX_HEIGHT} pixels`);
}

/** @param {string[]} args */
async function main([web, trace, out, options]) {
  /** @type {View} */
  const view = JSON.parse(options);
  const viewport = { width: view.width, height: view.height ?? 600 };
  const { server, origin } = await serveUi(web, trace);
  server.unref();
  setTimeout(() => {
    console.error(`gave up after ${TIMEOUT_MS / 1000} s`);
    process.exit(1); // Playwright ends its browser on exit.
  }, TIMEOUT_MS).unref();

  const browser = await launch();
  try {
    const page = await newPage(browser, [origin], viewport);
    page.setDefaultTimeout(TIMEOUT_MS);
    await page.goto(`${origin}/?testing=1`);
    await page.locator(`${DIALOG}, ${TRACKS}`).first().waitFor({ state: 'attached' });
    await settle(page);
    await page.evaluate(arrange, view);
    await settle(page);
    if (view.height === null) await growToFit(page, viewport);
    await page.evaluate(() => window.raf.scheduleFullRedraw());
    await settle(page);
    await page.screenshot({ path: out, type: 'png' });
  } finally {
    await browser.close();
    server.closeAllConnections();
  }
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
