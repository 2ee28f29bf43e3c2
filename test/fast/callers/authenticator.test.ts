import { expect, test } from 'vitest';
import { Authenticator } from '../../../src/identity/authenticator.js';

test('a cluster certificate with no subject is not the node, where the node has no certificate', async () => {
  const authenticator = new Authenticator({ current: { token: 'own' }, refresh: async () => {} }, 'n1');
  // Node gives an empty subject as undefined.
  const peer = { keyId: 'other', subject: undefined, validUntilMs: Number.POSITIVE_INFINITY };
  await expect(authenticator.authenticate(peer, undefined)).rejects.toMatchObject({ code: 401 });
});
