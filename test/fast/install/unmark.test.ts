import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { RunningNode } from '../../../src/install/running/running-node.js';
import { node } from '../../support/fake/objects.js';
import { startFakeApiServer } from '../../support/fake/server.js';
import { writeKubeconfig } from '../../support/pki.js';

test("a hub that is removed leaves no site annotation on its Node, and takes off no one else's", async () => {
  const [api, dir] = [await startFakeApiServer(), await mkdtemp(join(tmpdir(), 'holdfast-unmark-'))];
  onTestFinished(async () => {
    await api.close();
    await rm(dir, { recursive: true, force: true });
  });
  const annotations = { 'holdfast/site-key': 'key', 'holdfast/site-gone': '{}', other: 'kept' };
  api.put(node('n1', { metadata: { annotations } }));
  const access = { server: `https://127.0.0.1:${api.port}`, ca: api.ca.cert, ...(await api.ca.node('n1')) };
  const kubeconfig = await writeKubeconfig(join(dir, 'kubelet.conf'), access);
  await new RunningNode({} as never, { kubeconfig } as never, undefined as never).unmarkNode();
  expect(api.get('nodes', 'n1')?.metadata.annotations).toEqual({ other: 'kept' });
});
