// As much of the system bus and systemd-logind as kubelet's graceful shutdown uses. A line on stdin announces a shutdown.
import { mkdirSync } from 'node:fs';
import { createServer } from 'node:net';

const [RETURN, SIGNAL] = [2, 4];
const [PATH, INTERFACE, MEMBER, REPLY_SERIAL, SIGNATURE] = [1, 2, 3, 5, 8];

const aligned = (length) => Math.ceil(length / 8) * 8;
const padded = (bytes) => Buffer.concat([bytes], aligned(bytes.length));
const uint32 = (value) => Buffer.from(Uint32Array.of(value).buffer);
const string = (text) => Buffer.concat([uint32(text.length), Buffer.from(`${text}\0`)]);
const signature = (text) => Buffer.from(`${String.fromCharCode(text.length)}${text}\0`);
const field = (code, type, value) => Buffer.concat([Buffer.of(code), signature(type), value]);

let serial = 0;
function message(type, fields, [bodyType, body] = ['', Buffer.alloc(0)]) {
  const all = Buffer.concat([...fields.map(padded), field(SIGNATURE, 'g', signature(bodyType))]);
  const head = [Buffer.from([0x6c, type, 0, 1]), uint32(body.length), uint32(++serial), uint32(all.length)];
  return Buffer.concat([...head, padded(all), body]);
}

const ANSWERS = {
  Hello: ['s', string(':1.1')],
  InhibitDelayMaxUSec: ['v', Buffer.concat([padded(signature('t')), uint32(600e6), uint32(0)])],
  // kubelet closes this as a file descriptor, so it is one that no process has.
  Inhibit: ['u', uint32(2 ** 30)],
};

function serve(socket) {
  let pending = Buffer.alloc(0);
  let begun = false;
  socket.on('error', () => {});
  socket.on('data', (chunk) => {
    pending = Buffer.concat([pending, chunk]);
    for (let end = pending.indexOf('\r\n'); !begun && end >= 0; end = pending.indexOf('\r\n')) {
      const line = pending.subarray(0, end).toString();
      pending = pending.subarray(end + 2);
      begun = line === 'BEGIN';
      if (line.endsWith('AUTH')) socket.write('REJECTED EXTERNAL\r\n');
      else if (!begun) socket.write(line === 'NEGOTIATE_UNIX_FD' ? 'ERROR\r\n' : `OK ${'0'.repeat(32)}\r\n`);
    }
    while (begun && pending.length >= 16) {
      const length = 16 + aligned(pending.readUInt32LE(12)) + pending.readUInt32LE(4);
      if (pending.length < length) return;
      const call = pending.subarray(0, length);
      pending = pending.subarray(length);
      const asked = Object.keys(ANSWERS).find((name) => call.includes(string(name)));
      socket.write(message(RETURN, [field(REPLY_SERIAL, 'u', call.subarray(8, 12))], ANSWERS[asked]));
      if (call.includes('PrepareForShutdown')) console.log('kubelet is listening');
    }
  });
  const names = [
    field(PATH, 'o', string('/org/freedesktop/login1')),
    field(INTERFACE, 's', string('org.freedesktop.login1.Manager')),
    field(MEMBER, 's', string('PrepareForShutdown')),
  ];
  process.stdin.on('data', () => socket.write(message(SIGNAL, names, ['b', uint32(1)])));
}

// The edge has a /run of its own.
mkdirSync('/run/dbus');
createServer(serve).listen('/run/dbus/system_bus_socket', () => console.log('ready'));
