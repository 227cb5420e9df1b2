// A headless Chromium for tests that show a page served on loopback.
'use strict';
const fs = require('fs');
const http = require('http');
const path = require('path');
const { chromium } = require('playwright-core');

const DIALOG = '.pf-modal-dialog, .modal-dialog';
/** @type {Record<string, string>} */
const TYPES = { '.html': 'text/html', '.js': 'text/javascript', '.css': 'text/css', '.wasm': 'application/wasm' };

/**
 * Starts a browser that can reach 127.0.0.1 and nothing else. The caller closes it.
 * `xtask::perfetto::node` sets CHROMIUM.
 */
function launch() {
  return chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: [
      '--disable-background-networking', '--disable-component-update', '--disable-quic', '--disable-sync',
      '--no-first-run', '--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    ],
  });
}

/**
 * Opens a page whose requests go to `origins` only.
 * @param {import('playwright-core').Browser} browser
 * @param {string[]} origins
 * @param {{width: number, height: number}} viewport
 * @param {boolean} [hasTouch]
 */
async function newPage(browser, origins, viewport, hasTouch) {
  const context = await browser.newContext({ viewport, hasTouch, locale: 'en-US', serviceWorkers: 'block' });
  await context.route((url) => !origins.includes(url.origin), (route) => route.abort());
  await context.routeWebSocket(/./, (socket) => socket.close());
  await context.addInitScript(() => localStorage.setItem('cookieAck', 'true'));
  return context.newPage();
}

/**
 * Serves the Perfetto UI on loopback. This build of the UI opens /localtrace on start if /vizviewer_info answers.
 * @param {string} web
 * @param {?string} trace
 */
async function serveUi(web, trace) {
  let host = '';
  const server = http.createServer((request, response) => {
    const { pathname } = new URL(request.url ?? '/', 'http://127.0.0.1');
    if (request.headers.host !== host) return response.writeHead(403).end();
    if (trace && pathname === '/vizviewer_info') return response.end('{}');
    const file = trace && pathname === '/localtrace' ? trace : path.join(web, pathname === '/' ? 'index.html' : pathname);
    const stat = fs.statSync(file, { throwIfNoEntry: false });
    if (!stat?.isFile()) return response.writeHead(404).end();
    const type = TYPES[path.extname(file)] ?? 'application/octet-stream';
    response.writeHead(200, { 'Content-Type': type, 'Content-Length': stat.size });
    return fs.createReadStream(file).pipe(response);
  });
  await new Promise((resolve) => server.listen(0, '127.0.0.1', () => resolve(undefined)));
  host = `127.0.0.1:${/** @type {import('net').AddressInfo} */ (server.address()).port}`;
  return { server, origin: `http://${host}` };
}

/**
 * Waits until the UI is idle, and fails if it shows an error. The UI's own waitForPerfettoIdle can
 * wait for ever in a headless browser.
 * @param {import('playwright-core').Page} page
 */
async function settle(page) {
  for (let quiet = 0; quiet < 6; ) {
    await page.waitForTimeout(100);
    const busy = await page.evaluate(() => {
      const { isLoadingTrace, trace } = window.app;
      return isLoadingTrace || trace?.engine.numRequestsPending || window.raf.hasPendingRedraws;
    });
    quiet = busy ? 0 : quiet + 1;
  }
  const dialog = page.locator(DIALOG);
  if (await dialog.count()) throw new Error(`the UI reported: ${(await dialog.first().innerText()).slice(0, 600)}`);
}

module.exports = { DIALOG, launch, newPage, serveUi, settle };
