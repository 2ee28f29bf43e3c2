import { once } from 'node:events';
import { connect } from 'node:http2';
import { request } from 'node:https';
import { describe, test } from 'vitest';
import { useOwnRig } from '../../fast/link/harness.js';

// Header values are bytes, which Node holds as one character each.
const asBytes = (text) => Buffer.from(text).toString('latin1');
const WARNINGS = Array.from({ length: 1200 }, (_, n) => asBytes(`299 - "unknown field größe${n}"`));

describe.concurrent.each([false, true])('from a server that speaks only HTTP/1.1: %s', (http1Only) => {
  test("a reply's headers arrive whatever their number, byte for byte, over both protocols", async (context) => {
    const { api, hub, nodeKeys } = await useOwnRig(context, { api: { http1Only } });
    // A load balancer adds the second, and Node's HTTP/2 cannot send both.
    const twice = http1Only && { 'x-content-type-options': ['nosniff', 'nosniff'] };
    api.intercept('/warned', ({ response }) => {
      response.writeHead(201, { warning: WARNINGS, ...twice });
      response.end(Buffer.from('made'));
    });
    const tls = { ca: hub.ca, ...nodeKeys };
    const session = connect(hub.url, tls);
    context.onTestFinished(() => session.destroy());
    const [overHttp2] = await once(session.request({ ':method': 'POST', ':path': '/warned' }).end(), 'response');
    const options = { ...tls, method: 'POST', agent: false, maxHeaderSize: 1 << 20 };
    const [overHttp1] = await once(request(`${hub.url}/warned`, options).end(), 'response');
    overHttp1.resume();
    context.expect([overHttp2[':status'], overHttp1.statusCode]).toEqual([201, 201]);
    for (const { warning } of [overHttp2, overHttp1.headers]) context.expect(warning.split(', ')).toEqual(WARNINGS);
  });
});
