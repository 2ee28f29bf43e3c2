import { beforeAll, expect, test } from 'vitest';
import { type SiteRig, startSite } from '../../support/site-rig.js';

let site: SiteRig;
beforeAll(async () => {
  site = await startSite();
  return site.close;
});

test('hubs of one pool publish their keys and meet', async () => {
  expect(site.api.get('nodes', 'n2')?.metadata.annotations?.['holdfast/site-key']).toMatch(/^[\da-f]{64}$/);
  expect(await site.nodes[0].neighbours()).toMatchObject([
    { name: 'n2', state: 'up', address: '127.0.0.12' },
    { name: 'n3', state: 'up', address: '127.0.0.13' },
  ]);
});
