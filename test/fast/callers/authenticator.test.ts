import { expect, test } from 'vitest';
import { Authenticator } from '../../../src/identity/authenticator.js';

test('a cluster certificate with no subject is not the node, where the node has no certificate', async () => {
  const authenticator = new Authenticator({ current: { token: 'own' }, refresh: async () => {} }, 'n1');
  // Node gives an empty subject as undefined.
  const peer = { keyId: 'other', subject: undefined, validUntilMs: Number.POSITIVE_INFINITY };
  await expect(authenticator.authenticate(peer, undefined)).rejects.toMatchObject({ code: 401 });
});

test('the key in the kubeconfig is the node after a renewal, and no other expired certificate is', async () => {
  const current = { certificate: { keyId: 'renewed', subject: 'CN=n1' }, statedKeyId: 'first' };
  const authenticator = new Authenticator({ current, refresh: async () => {} }, 'n1');
  const isNode = (keyId) => authenticator.isNode({ keyId, subject: 'CN=n1', validUntilMs: 0 });
  expect(['renewed', 'first', 'second'].map(isNode)).toEqual([true, true, false]);
});

test("kubelet's first certificate is still the node's when the signer has put the subject in another order", () => {
  const current = { certificate: { keyId: 'renewed', subject: 'O=nodes\nCN=n1' }, statedKeyId: 'first' };
  const authenticator = new Authenticator({ current, refresh: async () => {} }, 'n1');
  const isNode = (subject) => authenticator.isNode({ keyId: 'first', subject, validUntilMs: 0 });
  expect(['CN=n1\nO=nodes', 'CN=n2\nO=nodes', 'CN=n1', undefined].map(isNode)).toEqual([true, false, false, false]);
});
