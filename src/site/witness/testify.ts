import { setTimeout as sleep } from 'node:timers/promises';
import { Backoff } from '../../base/backoff.js';
import type { Log } from '../../base/log.js';
import { reasonOf } from '../../pki/files.js';
import type { Upstream } from '../../upstream/upstream.js';
import type { Membership } from '../membership.js';
import type { Site } from '../site.js';
import { annotateOwnNode } from '../site-key.js';
import { TESTIMONY_ANNOTATION } from './testimony.js';
import { Witness } from './witness.js';

/** Keeps this hub's word on its Node. It compares with the cached Node, so it also takes back an earlier run's. */
export function testify(site: Site, membership: Membership, upstream: Upstream, log: Log): void {
  const witness = new Witness(site);
  const backoff = new Backoff(1000, 60_000);
  let busy = false;
  site.on('tick', async () => {
    const { self } = membership;
    if (busy || !self || !upstream.confirmed) return;
    const testimony = witness.testimony(self);
    if (testimony === self.testimony) return backoff.reset();
    busy = true;
    try {
      await annotateOwnNode(upstream, self.name, { [TESTIMONY_ANNOTATION]: testimony ?? null });
      log.info({ testimony }, 'told the cloud which neighbours are gone');
    } catch (error) {
      log.warn({ cause: reasonOf(error) }, 'could not tell the cloud which neighbours are gone');
    }
    // After a success too, since the watch has yet to bring the Node back.
    await sleep(backoff.nextMs(), undefined, { ref: false });
    busy = false;
  });
}
