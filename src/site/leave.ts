import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { Backoff } from '../base/backoff.js';
import type { Log } from '../base/log.js';
import type { NodeIdentity } from '../cache/owner.js';
import { reasonOf } from '../pki/files.js';
import type { Upstream } from '../upstream/upstream.js';
import { OUT_OF_SITE } from './member.js';
import { annotateOwnNode } from './site-key.js';

/** While its key is on its Node, neighbours would take this node for a dead one in every outage. Never rejects. */
export async function leaveSite(keyFile: string, node: NodeIdentity, upstream: Upstream, log: Log): Promise<void> {
  const backoff = new Backoff(1000, 30 * 60_000);
  for (;;) {
    if (!upstream.confirmed) await once(upstream, 'reconnect');
    try {
      if (!node.name) throw new Error("this node's name is not known");
      await annotateOwnNode(upstream, node.name, OUT_OF_SITE);
      await rm(keyFile);
      return log.info({}, 'left the site');
    } catch (error) {
      log.warn({ cause: reasonOf(error) }, "could not take the site's key off this Node");
      await sleep(backoff.nextMs(), undefined, { ref: false });
    }
  }
}
