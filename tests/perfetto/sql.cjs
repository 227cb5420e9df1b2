// Runs queries in Perfetto's wasm trace processor, over its TraceProcessorRpc protocol.
// Usage: sql.cjs UI_FOLDER TRACE QUERY...
// Prints a line of JSON per query: [columns, rows]. Integers are exact, and blobs are hex.
'use strict';
const fs = require('fs');
const path = require('path');
const vm = require('vm');

const METHOD = { append: 1, finalize: 2, query: 3 };
const RPC = { request: 2, fatal: 5, appendArgs: 101, queryArgs: 103, appendResult: 201, queryResult: 203, finalizeResult: 212 };
const CELL = { null: 1, int: 2, float: 3, string: 4, blob: 5 };

/** @typedef {(method: number, args: Buffer, resultField: number) => Buffer[]} Call */

/** @param {number} n */
function varint(n) {
  const out = [];
  for (; n > 127; n >>>= 7) out.push((n & 127) | 128);
  return Buffer.from([...out, n]);
}
/** @type {(id: number, n: number) => Buffer} */
const intField = (id, n) => Buffer.concat([varint(id << 3), varint(n)]);
/** @type {(id: number, b: Buffer) => Buffer} */
const bytesField = (id, b) => Buffer.concat([varint((id << 3) | 2), varint(b.length), b]);

class Reader {
  /** @param {Buffer} buf */
  constructor(buf) { this.buf = buf; this.pos = 0; }
  get done() { return this.pos >= this.buf.length; }
  /** @param {number} n */
  take(n) { return this.buf.subarray(this.pos, (this.pos += n)); }
  varint() {
    for (let value = 0n, shift = 0n; ; shift += 7n) {
      const byte = this.buf[this.pos++];
      value |= BigInt(byte & 127) << shift;
      if (!(byte & 128)) return value;
    }
  }
}

/**
 * Every length-delimited value of field `id` in a message.
 * @param {Buffer} buf
 * @param {number} id
 */
function fields(buf, id) {
  const found = [];
  for (const r = new Reader(buf); !r.done; ) {
    const tag = Number(r.varint());
    const wire = tag & 7;
    const value = wire === 0 ? r.varint() : r.take(wire === 2 ? Number(r.varint()) : wire === 1 ? 8 : 4);
    if (tag >> 3 === id && typeof value !== 'bigint') found.push(value);
  }
  return found;
}
/** @type {(buf: Buffer, id: number) => Buffer} */
const joined = (buf, id) => Buffer.concat(fields(buf, id));

/**
 * Runs the UI's worker script in a context that looks like a web worker.
 * @param {string} web
 * @returns {Promise<Call>}
 */
async function startEngine(web) {
  const version = fs.readdirSync(web).find((name) => /^v\d/.test(name));
  if (!version) throw new Error(`no Perfetto UI in ${web}`);
  const dir = path.join(web, version);
  /** @param {string} line */
  const log = (line) => process.env.PERFETTO_LOG && console.error(line);
  /** @type {Record<string, any>} */
  const worker = {
    console: { log, warn: log, error: log },
    location: { href: 'http://localhost/' },
    WorkerGlobalScope: class {},
    XMLHttpRequest: class {
      file = '';
      /** @type {(method: string, url: string) => void} */
      open(_method, url) { this.file = path.join(dir, path.basename(url)); }
      send() { this.response = fs.readFileSync(this.file); }
    },
    Uint8Array, TextDecoder, URL, performance, setTimeout, clearTimeout,
    crypto: require('crypto').webcrypto,
  };
  worker.self = worker;
  vm.runInNewContext(fs.readFileSync(path.join(dir, 'engine_bundle.js'), 'utf8'), worker);
  await new Promise(setImmediate); // the bridge finishes starting in a promise callback
  /** @type {Buffer[]} */
  let replies = [];
  /** @type {{postMessage(bytes: Uint8Array): void, onmessage?(event: {data: Buffer}): void}} */
  const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length)) };
  worker.onmessage({ data: port });
  return (method, args, resultField) => {
    replies = [];
    port.onmessage?.({ data: bytesField(1, Buffer.concat([intField(RPC.request, method), args])) });
    const messages = fields(Buffer.concat(replies), 1);
    if (!messages.length) throw new Error('the trace processor did not answer');
    return messages.map((message) => {
      check('fatal error', joined(message, RPC.fatal));
      return joined(message, resultField);
    });
  };
}

/** @type {(what: string, error: Buffer) => void} */
function check(what, error) {
  if (error.length) throw new Error(`${what}: ${error.toString().trimEnd()}`);
}

/** @type {(call: Call, file: string) => void} */
function load(call, file) {
  const fd = fs.openSync(file, 'r');
  const chunk = Buffer.alloc(8 << 20);
  for (let n; (n = fs.readSync(fd, chunk)) > 0; ) {
    const [result] = call(METHOD.append, bytesField(RPC.appendArgs, chunk.subarray(0, n)), RPC.appendResult);
    check('parse error', joined(result, 2));
  }
  const [result] = call(METHOD.finalize, Buffer.alloc(0), RPC.finalizeResult);
  check('parse error', joined(result, 1));
}

/**
 * Each cell of a batch as JSON text. JSON.stringify would round 64-bit integers.
 * @param {Buffer} batch
 */
function cells(batch) {
  const ints = new Reader(joined(batch, 2));
  const floats = new Reader(joined(batch, 3));
  const blobs = fields(batch, 4).values();
  const strings = joined(batch, 5).toString().split('\0').values();
  return Array.from(joined(batch, 1), (type) => {
    switch (type) {
      case CELL.null: return 'null';
      case CELL.int: return BigInt.asIntN(64, ints.varint()).toString();
      case CELL.float: return JSON.stringify(floats.take(8).readDoubleLE());
      case CELL.string: return JSON.stringify(strings.next().value);
      case CELL.blob: return JSON.stringify(blobs.next().value?.toString('hex'));
      default: throw new Error(`unknown cell type ${type}`);
    }
  });
}

/** @type {(call: Call, sql: string) => string} */
function query(call, sql) {
  const results = call(METHOD.query, bytesField(RPC.queryArgs, bytesField(1, Buffer.from(sql))), RPC.queryResult);
  for (const result of results) check('SQL error', joined(result, 2));
  const columns = fields(results[0], 1).map(String);
  const values = results.flatMap((result) => fields(result, 3)).flatMap(cells);
  const rows = [];
  for (let i = 0; i < values.length; i += columns.length) rows.push(`[${values.slice(i, i + columns.length)}]`);
  return `[${JSON.stringify(columns)},[${rows}]]`;
}

/** @param {string[]} args */
async function main([web, trace, ...queries]) {
  const call = await startEngine(web);
  load(call, trace);
  for (const sql of queries) console.log(query(call, sql));
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
