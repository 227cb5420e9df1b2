// A headless Chromium for tests that show a page served on loopback.
'use strict';
const { chromium } = require('playwright-core');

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
 */
async function newPage(browser, origins, viewport) {
  const context = await browser.newContext({ viewport, locale: 'en-US', serviceWorkers: 'block' });
  await context.route((url) => !origins.includes(url.origin), (route) => route.abort());
  await context.routeWebSocket(/./, (socket) => socket.close());
  await context.addInitScript(() => localStorage.setItem('cookieAck', 'true'));
  return context.newPage();
}

module.exports = { launch, newPage };
