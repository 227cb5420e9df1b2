// Scenarios on the HTML report of two processes. `busy` has more frames, and `<script>` the worst.
'use strict';
const assert = require('assert/strict');

/** @typedef {import('playwright-core').Page} Page */

/**
 * Clicks the chart at a time from the first frame, as a part of its length.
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
  await page.click('#steps button[aria-disabled=false]');
  const other = await page.textContent('#sentence');
  const sweep = [];
  for (let step = 1; step < 20; step++) sweep.push(await clickChart(page, step / 20));
  await page.click('#causes button');

  const box = page.locator('#flame button', { hasText: /^simulate$/ }).first();
  await page.click('#weights button:has-text("Time blocked")');
  const blocked = await page.locator('#flame button').allTextContents();
  await page.click('#weights button:has-text("CPU")');
  await box.click();
  const zoomed = ((await box.boundingBox())?.width ?? 0) / ((await page.locator('#flame').boundingBox())?.width ?? 1);
  return { worst, stack, other, sweep, blocked, zoomed, timeline: await page.isVisible('#timeline') };
}

/**
 * A canvas's picture.
 * @param {Page} page
 * @param {string} selector
 */
function picture(page, selector) {
  return page.locator(selector).evaluate((/** @type {HTMLCanvasElement} */ canvas) => canvas.toDataURL());
}

/**
 * The time that a canvas is zoomed to, once the address has it.
 * @param {Page} page
 * @param {'time'|'zoom'} name
 */
async function zoomOf(page, name) {
  await page.waitForTimeout(400);
  const [from, to] = (new URLSearchParams(await page.evaluate(() => location.hash.slice(1))).get(name) ?? '').split('_').map(Number);
  return { from, length: to - from };
}

/**
 * @param {Page} page
 * @param {string} selector
 */
async function boxOf(page, selector) {
  await page.locator(selector).evaluate((target) => target.scrollIntoView({ block: 'center' }));
  const box = await page.locator(selector).boundingBox();
  assert(box);
  return box;
}

/**
 * Drags between two parts of an element's width.
 * @param {Page} page
 * @param {string} selector
 * @param {number} from
 * @param {number} to
 */
async function drag(page, selector, from, to) {
  const { x, y, width } = await boxOf(page, selector);
  await page.mouse.move(x + from * width, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 30, { steps: 4 });
  await page.mouse.up();
}

/** @param {Page} page */
async function timeline(page) {
  const { x, y, width } = await boxOf(page, '#timeline');
  const whole = await picture(page, '#timeline');
  await page.mouse.move(x + width / 2, y + 30);
  await page.mouse.wheel(0, -100);
  const [near, nearPicture] = [await zoomOf(page, 'time'), await picture(page, '#timeline')];
  await page.mouse.wheel(0, -100);
  const nearer = await zoomOf(page, 'time');
  assert(nearer.length < 0.7 * near.length && nearer.from > near.from && nearPicture !== whole);
  await drag(page, '#timeline', 0.8, 0.5);
  const panned = await zoomOf(page, 'time');
  assert(Math.abs(panned.length - nearer.length) < 10 && panned.from > nearer.from + 0.3 * nearer.length);
  await page.click('#timeline-zoom button:text("Reset")');
  assert(await picture(page, '#timeline') === whole);
}

/** @param {Page} page */
async function address(page) {
  const view = async (/** @type {Page} */ shown) => [
    await shown.textContent('#sentence'), await shown.textContent('#weights [aria-pressed=true]'),
    await picture(shown, '#chart'), await picture(shown, '#timeline'),
  ];
  const first = await view(page);
  await page.click('#windows button:has-text("busy")');
  await clickChart(page, 0.15);
  await drag(page, '#chart', 0.1, 0.6);
  await page.click('#timeline-zoom button:text("+")');
  await page.click('#weights button:has-text("Time blocked")');
  await zoomOf(page, 'time');
  const chosen = await view(page);
  assert(chosen.every((part, index) => part !== first[index]));
  await page.reload();
  assert((await view(page)).join() === chosen.join(), 'a reload shows another view');
  const other = await page.context().newPage();
  await other.goto(page.url());
  assert((await view(other)).join() === chosen.join(), 'the address shows another view');
}

/** @param {Page} page */
async function worst(page) {
  const grown = page.locator('#own-flame button', { hasText: /^load_level$/ });
  return {
    sentence: await page.textContent('#sentence'),
    chosen: await page.textContent('#windows [aria-pressed=true]'),
    first: await page.textContent('#windows button'),
    findings: await page.locator('#findings p').allTextContents(),
    late: await page.textContent('#tiles div:has-text("frames late") b'),
    chain: await page.locator('#chain li').allTextContents(),
    stack: await page.locator('#stack li').allTextContents(),
    grown: await grown.getAttribute('data-tip'),
    usual: await page.locator('#usual-flame button').allTextContents(),
  };
}

/** @param {Page} page */
async function switching(page) {
  const shown = async () => parseInt((await page.getAttribute('#chart', 'aria-label')) ?? '');
  await page.click('#windows button:has-text("busy")');
  const all = await shown();
  await page.click('#windows button:has-text("<script>")');
  await drag(page, '#chart', 0.1, 0.15);
  assert(await shown() < all / 4);
  await page.click('#windows button:has-text("busy")');
  assert.equal(await shown(), all);
  return { all };
}

/**
 * Presses Tab until the focus is on such an element.
 * @param {Page} page
 * @param {string} selector
 */
async function tabTo(page, selector) {
  for (let presses = 0; presses < 200; presses++) {
    await page.keyboard.press('Tab');
    if (await page.locator(`${selector}:focus`).count()) return;
  }
  assert.fail(`Tab does not reach ${selector}`);
}

/** @param {Page} page */
async function keyboard(page) {
  const press = async (/** @type {string[]} */ ...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  const tip = () => page.locator('#tip:visible').textContent();
  await tabTo(page, '#windows button');
  await press('Enter');
  assert.match((await page.textContent('#windows [aria-pressed=true]:focus')) ?? '', /busy/);
  await tabTo(page, '#chart');
  const before = await page.textContent('#sentence');
  await press('ArrowRight', '+');
  assert.notEqual(await page.textContent('#sentence'), before);
  assert((await zoomOf(page, 'zoom')).length > 0);
  await tabTo(page, '#causes button');
  await press('Enter');
  assert.equal(await page.locator('#causes [aria-pressed=true]').count(), 1);
  assert.equal(await page.locator('#causes button:focus').count(), 1);

  await tabTo(page, '#timeline');
  const tips = [];
  for (let box = 0; box < 12; box++) tips.push(await press('ArrowRight').then(tip));
  assert(tips.some((text) => text?.includes('usleep: blocked')), tips.join());
  await press('+');
  const near = await zoomOf(page, 'time');
  await press('Shift+ArrowRight');
  assert((await zoomOf(page, 'time')).from > near.from);

  await tabTo(page, '#flame button');
  await press('ArrowDown', 'ArrowDown');
  const [name, amount] = ((await tip()) ?? '').split('\n');
  assert.match(amount, /samples/);
  await press('Enter');
  assert.equal(await page.textContent('#flame button:focus'), name);
  assert.equal(await page.locator('#flame .above').count(), 2);

  const functions = page.locator('#tables section:has(h2:text-matches("^Hottest functions .of"))');
  const totals = async () => (await functions.locator('td:nth-child(2)').allTextContents()).map(parseFloat);
  await functions.locator('th button').first().focus();
  await press('Tab', 'Enter', 'Enter');
  assert.equal(await functions.locator('[aria-sort=ascending] :focus').textContent(), 'total');
  assert.equal((await totals()).length, 2);
  await tabTo(page, '#tables .bar button');
  await press('Enter');
  const all = await totals();
  assert(all.length > 2 && all[0] < all[all.length - 1]);
  assert.deepEqual(all, [...all].sort((a, b) => a - b));
}

/** @param {Page} page */
async function touch(page) {
  const session = await page.context().newCDPSession(page);
  const { x, y, width } = await boxOf(page, '#timeline');
  await page.touchscreen.tap(x + width / 2, y + 30);
  assert.match((await page.locator('#tip:visible').textContent()) ?? '', /^load_level/);
  /** Each step has every finger's place, as a part of the width. */
  const swipe = async (/** @type {number[][]} */ ...steps) => {
    for (const [step, fingers] of [...steps, []].entries()) {
      const touchPoints = fingers.map((part, id) => ({ id, x: x + part * width, y: y + 30 }));
      await session.send('Input.dispatchTouchEvent', { type: step === 0 ? 'touchStart' : fingers.length ? 'touchMove' : 'touchEnd', touchPoints });
    }
    return zoomOf(page, 'time');
  };
  const near = await swipe([0.45, 0.55], [0.4, 0.6], [0.3, 0.7]);
  assert(near.length < 300_000, `${near.length}`);
  assert((await swipe([0.7], [0.6], [0.4])).from > near.from);

  const before = await page.textContent('#sentence');
  await page.tap('#chart', { position: { x: 70, y: 140 } });
  assert.notEqual(await page.textContent('#sentence'), before);
  await page.locator('#flame button').first().tap();
  assert.match((await page.locator('#tip:visible').textContent()) ?? '', /samples, 100 %/);
}

module.exports = { report, timeline, address, worst, switching, keyboard, touch };
