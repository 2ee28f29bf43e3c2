import { expect, test } from 'vitest';
import { PROTOBUF } from '../../support/client.js';
import { configMap, pod } from '../../support/fake/objects.js';
import { useRig } from '../../support/use-rig.js';
import { configMaps, PODS, QUICK } from './harness.js';

const TOKEN = '/api/v1/namespaces/default/serviceaccounts/app/token';
const DATA = configMaps('default');

test('after a reboot with no link each pod gets its own last token, which reads its data even when expired', async () => {
  const rig = await useRig({ args: [...QUICK, '--log-level=debug'] });
  const [a, b] = ['a', 'b'].map((name) => rig.api.put(pod(name, { spec: { serviceAccountName: 'app' } })).metadata);
  rig.api.put(configMap('settings'));
  await rig.node.get(PODS);
  const ask = ({ bound: { name, uid }, audiences = [], type = 'application/json' }) => {
    const spec = { audiences, expirationSeconds: 3600, boundObjectRef: { kind: 'Pod', apiVersion: 'v1', name, uid } };
    const body = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest', metadata: {}, spec };
    return rig.node.post(TOKEN, body, { accept: type, headers: { 'content-type': type } });
  };
  const tokenFor = async (request) => {
    const reply = await ask(request);
    expect([reply.status, reply.headers['content-type']]).toEqual([201, request.type ?? 'application/json']);
    return reply.object.status.token;
  };

  // The server's clock is two hours behind, so by the hub's every token is past its expiry.
  rig.api.auth.now = () => Date.now() - 2 * 3_600_000;
  const first = await tokenFor({ bound: a });
  expect((await rig.client({ token: first }).get(DATA)).names).toEqual(['settings']);
  const requests = [{ bound: a }, { bound: b, type: PROTOBUF }, { bound: a, audiences: ['vault'] }];
  const issued = await Promise.all(requests.map(tokenFor));
  expect(new Set([first, ...issued]).size).toBe(4);

  // The hub answers before a slow review of a new token ends.
  for (const token of [first, issued[0], issued[1]]) await rig.hub.reviewed(token);
  await rig.offline();
  await rig.reboot();
  expect(await Promise.all(requests.map(tokenFor))).toEqual(issued);
  expect((await ask({ bound: { name: 'a', uid: 'a-new-pod' } })).status).toBe(503);
  expect((await ask({ bound: b, audiences: ['vault'], type: PROTOBUF })).status).toBe(503);
  for (const token of [first, issued[0], issued[1]]) {
    expect((await rig.client({ token }).get(DATA)).names).toEqual(['settings']);
  }
  expect((await rig.client({ token: issued[2] }).get(DATA)).status).toBeOneOf([401, 503]);

  await rig.online();
  expect(issued).not.toContain(await tokenFor(requests[0]));
  expect(rig.api.requests(TOKEN)).toHaveLength(5);
});
