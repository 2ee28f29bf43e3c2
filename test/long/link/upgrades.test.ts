import { setTimeout as sleep } from 'node:timers/promises';
import { test } from 'vitest';
import { CONFIG_MAPS, PODS, useOwnRig } from '../../fast/link/harness.js';
import { eventually } from '../../support/eventually.js';

const upgrades = {
  'behind a load balancer, with no outage': async ({ api, node }) => {
    const old = [...api.listener.connections.values()];
    api.intercept(PODS, (exchange, proceed) => {
      exchange.response.stream.session.close();
      proceed();
    });
    await node.get(PODS);
    await node.get(CONFIG_MAPS);
    for (const { socket } of old) socket.destroy();
  },
  'by a server that at first refuses to state its version': async (rig) => {
    await rig.offline();
    let refused = 0;
    const mend = rig.api.intercept(
      ({ url }) => url === '/version',
      (exchange) => {
        refused++;
        exchange.fail(403);
      },
    );
    await rig.online();
    // The refusals must outlast the check that the hub makes because of the outage itself.
    await eventually(() => refused > 0);
    await sleep(2500);
    mend();
  },
};

test.concurrent.for(Object.keys(upgrades))('an upgrade %s is noticed', async (how, context) => {
  const rig = await useOwnRig(context);
  const version = async () => (await rig.hub.status()).serverVersion;
  await eventually(async () => context.expect(await version()).toBe('v1.34.3'));
  // The hub checks once more soon after it starts.
  await sleep(2500);
  rig.api.gitVersion = 'v1.35.0';
  await upgrades[how](rig);
  await eventually(async () => context.expect(await version()).toBe('v1.35.0'));
});
