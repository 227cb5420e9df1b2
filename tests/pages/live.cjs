// Scenarios on the live page.
'use strict';
const assert = require('assert/strict');
const path = require('path');

/** @typedef {import('playwright-core').Page} Page */

/**
 * @param {Page} page
 * @param {string} name
 */
function click(page, name) {
  return page.getByRole('button', { name, exact: true }).click();
}

/**
 * @param {Page} page
 * @param {string} folder
 * @param {string} name
 */
async function capture(page, folder, name) {
  const [download] = await Promise.all([page.waitForEvent('download'), click(page, 'Capture trace')]);
  await download.saveAs(path.join(folder, name));
}

/**
 * @param {Page} page
 * @param {number} count
 */
function awaitFrames(page, count) {
  return page.waitForFunction((least) => parseInt(document.getElementById('chart')?.ariaLabel ?? '') >= least, count);
}

/** @param {Page} page */
function lateTile(page) {
  return page.textContent('#tiles div:has-text("frames late") b');
}

/**
 * @param {Page} page
 * @param {string} folder
 */
async function live(page, folder) {
  const late = page.locator('#tiles div', { hasText: 'frames late' }).locator('b');
  await page.click('#windows button:has-text("<script>")');
  await page.click('#causes button:has-text("io")');
  const sentence = await page.textContent('#sentence');
  const frozen = await late.textContent();
  const before = await page.textContent('main');
  await page.waitForTimeout(2500);
  const held = before === (await page.textContent('main'));
  await capture(page, folder, 'frozen.pftrace');
  await page.screenshot({ path: path.join(folder, 'frozen.png'), fullPage: true });

  await click(page, 'Resume');
  await page.waitForFunction((text) => document.querySelector('main')?.textContent !== text, before);
  await click(page, 'sound');
  await page.waitForSelector('#controls button[aria-pressed=false]:text-is("sound")');
  // Until the view has moved on by more than the tracer lags.
  await page.waitForTimeout(3000);
  await page.waitForResponse(/view\?/);
  await page.waitForTimeout(500);
  await capture(page, folder, 'switched.pftrace');
  return { sentence, frozen, held };
}

/**
 * @param {Page} page
 * @param {string} folder
 */
async function exit(page, folder) {
  await awaitFrames(page, 20);
  await page.evaluate(() => fetch('end-program').then(() => {}));
  await page.waitForSelector('#state:has-text("has exited")');
  await capture(page, folder, 'last.pftrace');
  return { late: await lateTile(page), stages: await page.locator('#percentiles td').allTextContents() };
}

/**
 * @param {Page} page
 * @param {string} _folder
 * @param {number} pid
 */
async function stop(page, _folder, pid) {
  await awaitFrames(page, 50);
  process.kill(pid, 'SIGSTOP');
  const stopped = Date.now();
  await page.waitForTimeout(14_000);
  const meanwhile = await page.textContent('#causes');
  process.kill(pid, 'SIGCONT');
  const milliseconds = Date.now() - stopped;
  await page.waitForSelector('#findings p:text-matches("Frame [0-9]+ took [0-9]{5}")');
  await page.click('#causes button');
  const fps = parseFloat((await page.textContent('#tiles b')) ?? '');
  return { meanwhile, milliseconds, fps, sentence: await page.textContent('#sentence') };
}

/** @param {Page} page */
async function stall(page) {
  await awaitFrames(page, 20);
  await page.focus('#windows button');
  let release = () => {};
  const released = new Promise((resolve) => (release = () => resolve(undefined)));
  await page.route(/view\?/, (route) => released.then(() => route.continue()), { times: 1 });
  await page.waitForSelector('#state:text-matches("Stale: these figures are [6-9] s old")');
  release();
  await page.waitForSelector('#state:empty', { state: 'attached' });
  // A page that took the stall for the cost of a view would pause for 45 s.
  await page.waitForResponse(/view\?/, { timeout: 30_000 });
  assert.equal(await page.locator('#windows button:focus').count(), 1);
}

/**
 * @param {Page} page
 * @param {string} folder
 */
async function second(page, folder) {
  await awaitFrames(page, 20);
  const other = await page.context().newPage();
  await other.goto(page.url());
  // Zooming freezes it.
  await page.click('#chart-zoom button:text("+")');
  await page.waitForSelector('#controls button:text("Resume")');
  const late = await lateTile(page);
  for (let views = 0; views < 6; views++) await other.waitForResponse(/view\?/);
  assert.notEqual(await lateTile(other), late);
  await page.reload();
  assert.equal(await lateTile(page), late);
  await capture(page, folder, 'frozen.pftrace');
  return { late };
}

module.exports = { live, exit, stop, stall, second };
