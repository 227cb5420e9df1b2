// Clicks through gputrace's own pages, and prints as JSON what they then show. It leaves
// page.png in FOLDER, and what it captured from the live page.
// Usage: pages.cjs report|live ADDRESS FOLDER
'use strict';
const path = require('path');
const { launch, newPage } = require('./browser.cjs');

/** @typedef {import('playwright-core').Page} Page */

/**
 * Clicks the chart at a time from the start of the recording, as a part of its length.
 * @param {Page} page
 * @param {number} part
 */
async function clickChart(page, part) {
  const AXIS = 52;
  const { width } = (await page.locator('#chart').boundingBox()) ?? { width: 0 };
  await page.click('#chart', { position: { x: AXIS + part * (width - AXIS), y: 150 } });
  return page.textContent('#sentence');
}

/** @param {Page} page */
async function report(page) {
  const worst = await page.textContent('#sentence');
  const stack = await page.locator('#stack li').allTextContents();
  await page.click('#steps button:enabled');
  const other = await page.textContent('#sentence');
  const sweep = [];
  for (let step = 1; step < 20; step++) sweep.push(await clickChart(page, step / 20));
  await page.click('#causes button');

  const box = page.locator('#flame div', { hasText: /^simulate$/ }).first();
  await page.click('#weights button:has-text("Time blocked")');
  const blocked = await page.locator('#flame div').allTextContents();
  await page.click('#weights button:has-text("CPU")');
  await box.click();
  const zoomed = ((await box.boundingBox())?.width ?? 0) / ((await page.locator('#flame').boundingBox())?.width ?? 1);
  return { worst, stack, other, sweep, blocked, zoomed, timeline: await page.isVisible('#timeline') };
}

/**
 * @param {Page} page
 * @param {string} folder
 */
async function live(page, folder) {
  const late = page.locator('#tiles div', { hasText: 'frames late' }).locator('b');
  const click = (/** @type {string} */ name) => page.getByRole('button', { name, exact: true }).click();
  const capture = async (/** @type {string} */ name) => {
    const [download] = await Promise.all([page.waitForEvent('download'), click('Capture trace')]);
    await download.saveAs(path.join(folder, name));
  };
  await page.click('#processes button:has-text("<script>")');
  await page.click('#causes button:has-text("io")');
  const sentence = await page.textContent('#sentence');
  const frozen = await late.textContent();
  const before = await page.textContent('main');
  await page.waitForTimeout(2500);
  const held = before === (await page.textContent('main'));
  await capture('frozen.pftrace');
  await page.screenshot({ path: path.join(folder, 'frozen.png'), fullPage: true });

  await click('Resume');
  await page.waitForFunction((text) => document.querySelector('main')?.textContent !== text, before);
  await click('sound');
  await page.waitForSelector('#controls button[aria-pressed=false]:text-is("sound")');
  // Until the view has moved on by more than the tracer lags.
  await page.waitForTimeout(3000);
  await page.waitForResponse(/view$/);
  await page.waitForTimeout(500);
  await capture('switched.pftrace');
  return { sentence, frozen, held };
}

/** @param {string[]} args */
async function main([kind, address, folder]) {
  const browser = await launch();
  try {
    const page = await newPage(browser, [new URL(address).origin], { width: 1200, height: 900 });
    page.setDefaultTimeout(90_000);
    /** @type {string[]} */
    const errors = [];
    page.on('pageerror', (error) => errors.push(error.message));
    page.on('console', (message) => message.type() === 'error' && errors.push(message.text()));
    /** @type {string[]} */
    const requests = [];
    page.on('request', (request) => requests.push(request.url()));
    await page.goto(address);
    const seen = await (kind === 'live' ? live(page, folder) : report(page));
    await page.screenshot({ path: path.join(folder, 'page.png'), fullPage: true });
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
  console.error(error.message);
  process.exitCode = 1;
});
