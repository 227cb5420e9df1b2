// A guest has no network, so requests to its page go through files in its /out. relay.sh answers them.
'use strict';
const { once } = require('events');
const fs = require('fs');
const http = require('http');
const { setTimeout: sleep } = require('timers/promises');

const PATIENCE_MS = 600_000;

/** @param {string} file */
async function awaitFile(file) {
  for (const began = Date.now(); !fs.existsSync(file); await sleep(50)) {
    if (Date.now() - began > PATIENCE_MS) throw new Error(`the guest did not write ${file}`);
  }
}

/**
 * Returns the address on loopback at which the guest's page is served.
 * @param {string} out
 */
async function relay(out) {
  await awaitFile(`${out}/ready`);
  let count = 0;
  const server = http.createServer(async ({ method, url }, response) => {
    const number = count++;
    fs.writeFileSync(`${out}/asking`, `${method} ${url}\n`);
    fs.renameSync(`${out}/asking`, `${out}/ask-${number}`);
    await awaitFile(`${out}/answer-${number}`);
    const [status, type] = fs.readFileSync(`${out}/answer-${number}`, 'utf8').split('|');
    response.writeHead(Number(status) || 502, { 'Content-Type': type }).end(fs.readFileSync(`${out}/body-${number}`));
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return `http://127.0.0.1:${/** @type {import('net').AddressInfo} */ (server.address()).port}/`;
}

module.exports = { relay };
