// Serves the Perfetto UI on loopback and prints its origin. Then opens the address that it reads from
// standard input, and prints the number that QUERY calls `id`, and then as JSON what the UI shows.
// Usage: open.cjs UI_FOLDER QUERY [OUT.png]
'use strict';
const { once } = require('events');
const readline = require('readline');
const { launch, newPage, serveUi, settle } = require('./browser.cjs');

const TIMEOUT_MS = 240_000;

/** @param {string[]} args */
async function main([web, query, png]) {
  const { server, origin } = await serveUi(web, null);
  server.unref();
  console.log(origin);
  const [address] = await once(readline.createInterface({ input: process.stdin }), 'line');
  const trace = new URL(address.split('url=')[1]);

  const browser = await launch();
  try {
    const page = await newPage(browser, [origin, trace.origin], { width: 1400, height: 860 });
    page.setDefaultTimeout(TIMEOUT_MS);
    const refused = page.waitForEvent('dialog').then((dialog) => Promise.reject(new Error(dialog.message())));
    const loaded = page.goto(address).then(() => page.waitForFunction(() => window.app?.trace));
    await Promise.race([loaded, refused]);
    console.log(await page.evaluate(async (sql) => (await window.app.trace?.engine.query(sql))?.firstRow({ id: 0 }).id, query));
    await settle(page);
    console.log(JSON.stringify(await page.evaluate(() => {
      const { workspace, selection, timeline } = /** @type {NonNullable<typeof window.app.trace>} */ (window.app.trace);
      return {
        pinned: workspace.pinnedTracks.map(({ name }) => name),
        selected: selection.selection.eventId,
        visible_ns: timeline.visibleWindow.duration,
      };
    })));
    if (png) await page.screenshot({ path: png });
  } finally {
    await browser.close();
    server.closeAllConnections();
  }
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
