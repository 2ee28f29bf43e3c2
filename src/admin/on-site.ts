import type { Logger } from 'pino';
import { InputError } from '../base/input-error.js';
import type { NodeIdentity } from '../cache/owner.js';
import type { Encoding } from '../kube/codec.js';
import type { PodStatus } from '../kube/pod-status.js';
import type { KubeletReplay } from '../node/kubelet-replay.js';
import { type MachineSettings, runtimeEndpoint } from '../node/machine/machine-check.js';
import type { CachedObject } from '../node/need.js';
import { OWN_NODE } from '../node/needs.js';
import type { NodePods } from '../node/node-pods.js';
import type { ReportedStatuses } from '../node/reported-statuses.js';
import type { KubeletPresence } from '../node/verdict/kubelet-presence.js';
import type { EventLog } from '../outbox/events/event-log.js';

/** An object as it is cached. The command decodes it, so that the hub needs no schema. */
export interface EncodedObject {
  readonly encoding: Encoding;
  readonly base64: string;
  /** Newer than the pod's own. */
  readonly status?: PodStatus | undefined;
}

export interface NodeFacts {
  readonly runtimeEndpoint: string;
  readonly serverVersion: string | undefined;
  readonly kubeletAbsent: boolean;
}

export interface OnSiteSources {
  readonly settings: MachineSettings;
  readonly node: NodeIdentity;
  readonly pods: NodePods;
  readonly statuses: ReportedStatuses;
  readonly events: EventLog;
  readonly presence: KubeletPresence;
  readonly log: Logger;
  replayAs(identity: string): KubeletReplay;
  serverVersion(): string | undefined;
}

const encoded = ({ encoding, item }: CachedObject): EncodedObject => ({ encoding, base64: item.toString('base64') });

/** All that `holdfast kubectl` and `holdfast restart` ask of the hub. No question reaches a Secret. */
export async function answerOnSite(sources: OnSiteSources, question: string, query: URLSearchParams): Promise<unknown> {
  switch (question) {
    case 'facts':
      return {
        runtimeEndpoint: await runtimeEndpoint(sources.settings),
        serverVersion: sources.serverVersion(),
        kubeletAbsent: sources.presence.look() === 'absent',
      } satisfies NodeFacts;
    case 'pods':
      return readPods(sources);
    case 'nodes':
      return readNode(sources);
    case 'events':
      return sources.events.list();
    case 'use':
      // With a level of its own, so that no --log-level hides it.
      sources.log.child({}, { level: 'info' }).info({ use: Object.fromEntries(query) }, 'root used the node on site');
      return {};
    default:
      throw new InputError('this hub does not know that command; it may be of another version');
  }
}

async function readPods({ pods, statuses }: OnSiteSources): Promise<EncodedObject[]> {
  await pods.settled();
  if (!pods.known || !pods.view?.state) throw new InputError("the cache does not hold this node's pods");
  const all: EncodedObject[] = [];
  for (const pod of pods.all) {
    const object = await pods.read(pod);
    if (object) all.push({ ...encoded(object), status: statuses.withUid(pod.uid)?.status });
    else if (pods.has(pod.uid)) throw new InputError(`the cached copy of the pod ${pod.name} cannot be read`);
  }
  return all;
}

async function readNode({ node: { identity, name }, replayAs }: OnSiteSources): Promise<EncodedObject[]> {
  const lookup = identity && name ? await replayAs(identity).get(OWN_NODE.resource, { name }) : undefined;
  if (!lookup || 'miss' in lookup) throw new InputError('the cache does not hold this Node');
  return 'found' in lookup ? [encoded(lookup.found)] : [];
}
