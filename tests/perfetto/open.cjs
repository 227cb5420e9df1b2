// Serves the Perfetto UI on loopback and prints its origin. Then opens the address that it reads from
// standard input, and prints the number that QUERY calls `id`.
// Usage: open.cjs UI_FOLDER QUERY
'use strict';
const { once } = require('events');
const readline = require('readline');
const { launch, newPage, serveUi } = require('./browser.cjs');

const TIMEOUT_MS = 240_000;

/** @param {string[]} args */
async function main([web, query]) {
  const { server, origin } = await serveUi(web, null);
  server.unref();
  console.log(origin);
  const [address] = await once(readline.createInterface({ input: process.stdin }), 'line');
  const trace = new URL(address.split('url=')[1]);

  const browser = await launch();
  try {
    const page = await newPage(browser, [origin, trace.origin], { width: 1000, height: 600 });
    page.setDefaultTimeout(TIMEOUT_MS);
    const refused = page.waitForEvent('dialog').then((dialog) => Promise.reject(new Error(dialog.message())));
    const loaded = page.goto(address).then(() => page.waitForFunction(() => window.app?.trace));
    await Promise.race([loaded, refused]);
    console.log(await page.evaluate(async (sql) => (await window.app.trace?.engine.query(sql))?.firstRow({ id: 0 }).id, query));
  } finally {
    await browser.close();
    server.closeAllConnections();
  }
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
