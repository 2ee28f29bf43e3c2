import { deepStrictEqual, ok, strictEqual } from 'node:assert';
import type { Client } from '../../support/client.js';
import type { KubeObject } from '../../support/fake/objects.js';
import type { Informer } from './informer.js';
import { keyOf } from './oracle.js';
import { type List, listAll, unlessAborted } from './reads.js';

export const ACCOUNT = 'reader';

/** Follows the node's pods, asks for a token for each as kubelet does, and checks what an offline boot would get. */
export class Kubelet {
  /** By uid. `true` once a pod that was made later has been sent, by when the hub must have had the token on disk. */
  readonly #tokens = new Map<string, { madeBefore: Set<string> } | true | undefined>();

  constructor(
    readonly informer: Informer,
    private readonly client: Client,
    /** The uids of all the pods that have been made, or undefined while one is being made. */
    private readonly made: () => Set<string> | undefined,
  ) {}

  /** Call it often. It never rejects for a hub or a link that is down. */
  async startPods(): Promise<void> {
    const pods = this.informer.items;
    for (const pod of pods) {
      const { uid } = pod.metadata;
      const token = this.#tokens.get(uid);
      if (typeof token === 'object' && pods.some(({ metadata }) => !token.madeBefore.has(metadata.uid))) {
        this.#tokens.set(uid, true);
      }
      if (this.#tokens.has(uid)) continue;
      this.#tokens.set(uid, undefined);
      const reply = await this.#askForToken(pod).catch(unlessAborted);
      const madeBefore = this.made();
      // The pod may have gone meanwhile.
      ok(!reply || [201, 403, 404, 409, 503].includes(reply.status), reply?.text);
      if (reply?.status === 201 && madeBefore) this.#tokens.set(uid, { madeBefore });
      else this.#tokens.delete(uid);
    }
  }

  /** What has not reached the disk for certain is asked for again, as after a boot. */
  forgetUnsaved(all = false): void {
    for (const [uid, token] of this.#tokens) if (all || token !== true) this.#tokens.delete(uid);
  }

  /** Returns a check of a list that is asked for after now: it may be behind, but never by a pod. */
  expectation(): (list: List) => void {
    const { newestSent, sentByHub } = this.informer;
    const items = this.informer.items.filter(({ metadata }) => sentByHub.has(metadata.uid));
    return ({ version, items: listed }) => {
      const uids = new Set(listed.map(({ metadata }) => metadata.uid));
      const lacking = BigInt(version) >= newestSent ? [] : items.filter(({ metadata }) => !uids.has(metadata.uid));
      deepStrictEqual(lacking.map(keyOf), [], `The cached pods at ${version} lack some that kubelet was sent`);
    };
  }

  /** Returns the list, and how many tokens were checked. */
  async bootOffline(): Promise<{ list: List; tokens: number }> {
    const check = this.expectation();
    const list = await listAll(this.informer.collection, { version: '0' });
    ok(list, 'The pod list is not served after a power cut');
    strictEqual(list.source, 'offline');
    check(list);
    const started = list.items.filter(({ metadata }) => this.#tokens.get(metadata.uid) === true);
    const alive = started.filter((pod) => this.informer.objects.get(keyOf(pod))?.metadata.uid === pod.metadata.uid);
    for (const pod of alive) {
      const reply = await this.#askForToken(pod);
      strictEqual(reply.status, 201, `${keyOf(pod)} gets no token after a power cut: ${reply.text}`);
    }
    return { list, tokens: alive.length };
  }

  #askForToken({ metadata: { namespace, name, uid } }: KubeObject) {
    const spec = { boundObjectRef: { apiVersion: 'v1', kind: 'Pod', name, uid } };
    return this.client.post(`/api/v1/namespaces/${namespace}/serviceaccounts/${ACCOUNT}/token`, { spec });
  }
}
