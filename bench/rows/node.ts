import { setTimeout as sleep } from 'node:timers/promises';
import { RealNode } from '../real-node.js';
import type { Row } from '../stage.js';
import { HUBS } from '../subjects/program.js';

const DAY_SECONDS = 86_400;

/** The figures are bytes, so the subjects run side by side, each on a real node of its own. */
export const node: Row = async (stage) => {
  const { samples, windowSeconds, diskDir, yurtHubBinary } = stage.plan;
  const day = stage.figure("An idle node's day: link", 'MB', { atMost: 1, of: 'direct' }).chart();
  const reboot = stage.figure("A node's reboot: link", 'kB', { atMost: 0.1, of: 'direct' }).chart();

  await stage.sideBySide(['direct', ...HUBS], async (name) => {
    const node = await RealNode.start(name, diskDir, yurtHubBinary);
    const note = (what: string, bytes: number) => console.error(`  ${name}, ${what}: ${bytes} bytes`);
    try {
      for (let sample = 0; sample < samples; sample++) {
        await node.reboot();
        const bytes = await node.linkBytes();
        reboot.add(node, bytes / 1000);
        note('reboot', bytes);
      }
      for (let sample = 0; sample < samples; sample++) {
        const before = await node.linkBytes();
        const startedMs = performance.now();
        await node.whileIdle(() => sleep(windowSeconds * 1000));
        const bytes = (await node.linkBytes()) - before;
        day.add(node, (bytes / 1e6) * ((DAY_SECONDS * 1000) / (performance.now() - startedMs)));
        note('idle window', bytes);
      }
    } finally {
      await node.stop();
    }
  });
};
