// The least that a hub in Node has to do, as a floor for Holdfast's figures. It parses no object and checks no caller.
// CommonJS, as the hub is, and with no loader, so that its memory can be compared.
require('node:v8').setFlagsFromString('--optimize-for-size');
const { readFileSync } = require('node:fs');
const http2 = require('node:http2');
const { crc32, createGunzip } = require('node:zlib');
const { Level } = require('level');

const { port, serverUrl, ca, serving, nodeKeys, dir } = JSON.parse(readFileSync(process.argv[2], 'utf8'));
const database = new Level(`${dir}/db`, { valueEncoding: 'buffer' });
const settings = { initialWindowSize: 256 * 1024 };
const upstream = http2.connect(serverUrl, { ca, ...nodeKeys, settings }).on('error', () => {});
upstream.on('connect', () => upstream.setLocalWindowSize(8 << 20));
/** The latest gzipped reply, which answers any request while the link is down. */
let kept = { type: '', chunks: [] };

/** Inflates, checksums and stores what is written to the result. */
function recorder(type) {
  const chunks = [];
  kept = { type, chunks };
  return createGunzip({ chunkSize: 128 * 1024 }).on('data', (chunk) =>
    database.put(`${chunks.push(chunk)} ${crc32(chunk)}`, chunk),
  );
}

function answerFromMemory(client) {
  if (client.headersSent || client.destroyed) return void client.destroy();
  client.respond({ 'content-type': kept.type });
  for (const chunk of kept.chunks) client.write(chunk);
  client.end();
}

function relay(client, asked, reply, headers) {
  const type = headers['content-type'];
  if (headers['content-encoding'] && asked['user-agent'].startsWith('kubelet/')) {
    // A filter would need the objects inflated, and a protobuf list whole, since its length comes first.
    const plain = reply.pipe(recorder(type));
    if (type.includes('protobuf')) return void plain.on('end', () => answerFromMemory(client));
    client.respond({ 'content-type': type });
    return void plain.pipe(client);
  }
  client.respond(headers);
  reply.pipe(client);
  if (!headers['content-encoding']) return;
  const wire = [];
  reply.on('data', (chunk) => wire.push(chunk)).on('end', () => recorder(type).end(Buffer.concat(wire)));
}

function forward(client, asked) {
  client.on('error', () => {});
  if (upstream.destroyed) return answerFromMemory(client);
  const reply = upstream.request({ ...asked, ':authority': new URL(serverUrl).host }, { endStream: true });
  reply.on('response', (headers) => relay(client, asked, reply, headers));
  reply.on('error', () => {}).on('close', () => client.headersSent || reply.readableEnded || answerFromMemory(client));
  client.on('close', () => reply.close());
}

const server = http2.createSecureServer({ ...serving, ca, requestCert: true, rejectUnauthorized: false });
database.open().then(() => server.on('stream', forward).listen(port, '127.0.0.1', () => console.log('listening')));
