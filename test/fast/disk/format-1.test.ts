import { cp, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { writeKubeconfig } from '../../support/pki.js';
import { useRig } from '../../support/use-rig.js';

const FIXTURE = new URL('../../fixtures/store-format-1/', import.meta.url);

test('a format-1 store gives every answer that the API server gave when it was made', async () => {
  const { ca, nodeKeys, token, answers } = JSON.parse(await readFile(new URL('contents.json', FIXTURE), 'utf8'));
  const rig = await useRig({
    async prepare({ dir, kubeconfig, link }) {
      await cp(new URL('root', FIXTURE), join(dir, 'root'), { recursive: true });
      await writeKubeconfig(kubeconfig, { server: link.url, ca, ...nodeKeys });
      await link.set('refuse');
    },
  });
  const clients = { node: rig.node.with(nodeKeys), pod: rig.client({ token }) };
  expect(answers).toHaveLength(12);
  for (const { as, path, options, status, object } of answers) {
    const reply = await clients[as].request(path, options);
    expect({ status: reply.status, object: reply.object }, `${as} ${path}`).toEqual({ status, object });
    expect(reply.headers['content-type'].includes('protobuf')).toBe(!!options.accept?.includes('protobuf'));
  }
  const { problems, cache, serverVersion } = await rig.hub.status();
  expect([problems, cache.damage, serverVersion]).toEqual([[], undefined, 'v1.34.3']);
});
