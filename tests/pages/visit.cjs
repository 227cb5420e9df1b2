// Runs one scenario on one of gputrace's own pages, and prints as JSON what it saw. It leaves
// page.png in FOLDER, and what it captured from the live page.
// Usage: visit.cjs SCENARIO ADDRESS FOLDER [PID]
// An ADDRESS that is a path is the /out of a guest that serves the page.
'use strict';
const path = require('path');
const { launch, newPage } = require('../perfetto/browser.cjs');
const { relay } = require('./relay.cjs');

/** @type {Record<string, (page: import('playwright-core').Page, folder: string, pid: number) => Promise<object|void>>} */
const SCENARIOS = { ...require('./report.cjs'), ...require('./live.cjs') };

/** @param {string[]} args */
async function main([scenario, place, folder, pid]) {
  const address = place.startsWith('/') ? await relay(place) : place;
  const browser = await launch();
  try {
    const page = await newPage(browser, [new URL(address).origin], { width: 1200, height: 900 }, scenario === 'touch');
    page.setDefaultTimeout(90_000);
    /** @type {string[]} */
    const errors = [];
    page.on('pageerror', (error) => errors.push(error.message));
    page.on('console', (message) => message.type() === 'error' && errors.push(message.text()));
    /** @type {string[]} */
    const requests = [];
    page.on('request', (request) => requests.push(request.url()));
    await page.goto(address);
    const seen = await SCENARIOS[scenario](page, folder, Number(pid)).finally(async () => {
      await page.screenshot({ path: path.join(folder, 'page.png'), fullPage: true });
      errors.forEach((error) => console.error(error));
    });
    console.log(JSON.stringify({
      ...seen,
      errors,
      requests,
      scripts: await page.locator('script').count(),
      cells: await page.locator('#tables td').allTextContents(),
    }));
  } finally {
    await browser.close();
  }
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error.stack);
  process.exitCode = 1;
});
