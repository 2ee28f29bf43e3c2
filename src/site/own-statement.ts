import { EventEmitter } from 'node:events';
import type { KnownPod } from '../filters/filter.js';
import { internalIps } from '../kube/document/node-addresses.js';
import { isNetworkAnnotation } from '../kube/document/node-schema.js';
import type { PodAddress } from '../kube/pod.js';
import { addressIn } from '../kube/pod-status-patch.js';
import type { NodePods } from '../node/node-pods.js';
import type { ReportedStatuses } from '../node/reported-statuses.js';
import type { Outbox } from '../outbox/outbox.js';
import type { FilterInputSource } from '../sync/filter-input-source.js';
import type { Upstream } from '../upstream/upstream.js';
import type { Membership } from './membership.js';
import { MAX_ADDRESSES, MAX_ANNOTATION_LENGTH, MAX_PODS, type Statement } from './statement.js';

const NOT_BACK: PodAddress = { ips: [], ready: false };

export interface OwnStatementOptions {
  readonly pods: NodePods;
  readonly statuses: ReportedStatuses;
  readonly filterInputs: FilterInputSource;
  readonly outbox: Outbox;
  readonly upstream: Upstream;
  readonly membership: Membership;
  readonly handoverMs: number;
  /** The disk holds the pods as they were before the machine was restarted. */
  readonly rebooted: boolean;
}

/** Gathers what this hub says about its node. `renewed` fires once the disk describes this boot. */
export class OwnStatement extends EventEmitter<{ change: []; renewed: [] }> {
  rebooted: boolean;
  #inOutage: boolean;
  #handover: NodeJS.Timeout | undefined;
  // Both outlast the outage by the handover, because the cloud's first word is that these pods are not ready.
  readonly #pods = new Map<string, PodAddress>();
  #annotations: Record<string, string | null> = {};

  constructor(private readonly options: OwnStatementOptions) {
    super();
    const { pods, filterInputs, outbox, upstream, membership } = options;
    this.rebooted = options.rebooted;
    this.#inOutage = options.rebooted || !upstream.online;
    const changed = (): void => void this.emit('change');
    pods.on('change', changed).on('listed', changed);
    pods.on('deleted', ({ uid }) => this.#pods.delete(uid));
    membership.on('change', changed);
    outbox.on('change', changed);
    filterInputs.on('change', changed).on('podReported', (uid, address) => {
      if (this.#inOutage) this.#pods.set(uid, address);
      this.emit('renewed');
      changed();
    });
    upstream.on('offline', () => {
      clearTimeout(this.#handover);
      this.#handover = undefined;
      this.#inOutage = true;
      changed();
    });
    upstream.on('reconnect', () => this.#reconnected());
    if (upstream.confirmed) this.#reconnected();
  }

  current(): Pick<Statement, 'reported' | 'addresses' | 'annotations' | 'pods'> {
    const { filterInputs, membership, outbox, pods } = this.options;
    const { nodeAddresses, localPods } = filterInputs.current;
    const pending = outbox.nodeAnnotations();
    this.#annotations = this.#inOutage ? { ...this.#annotations, ...pending } : pending;
    const annotations = Object.entries({ ...membership.self?.annotations, ...this.#annotations }).flatMap(
      ([key, value]) =>
        isNetworkAnnotation(key) && value && value.length <= MAX_ANNOTATION_LENGTH ? [[key, value]] : [],
    );
    const addresses = nodeAddresses ? internalIps(nodeAddresses) : (membership.self?.addresses ?? []);
    return {
      reported: !this.#inOutage && localPods.size === 0 && !nodeAddresses,
      addresses: addresses.slice(0, MAX_ADDRESSES),
      annotations: Object.fromEntries(annotations),
      pods: pods.known ? Object.fromEntries(this.#addresses().slice(0, MAX_PODS)) : null,
    };
  }

  #addresses(): [uid: string, KnownPod][] {
    const { pods, statuses, filterInputs } = this.options;
    return pods.all.flatMap(({ uid, address, finished }) => {
      const report = statuses.withUid(uid);
      const stored = this.rebooted ? NOT_BACK : report ? addressIn(report.status) : address;
      const { ips, ready } = this.#pods.get(uid) ?? filterInputs.current.localPods.get(uid) ?? stored;
      const revived = filterInputs.current.podEdits?.added.has(uid);
      return ips.length > 0 && !finished ? [[uid, { ips, ready, ...(revived && { revived }) }]] : [];
    });
  }

  #reconnected(): void {
    if (!this.#inOutage || this.#handover) return;
    for (const [uid, address] of this.#addresses()) this.#pods.set(uid, address);
    this.#handover = setTimeout(() => {
      this.#inOutage = this.rebooted = false;
      this.#pods.clear();
      this.emit('renewed');
      this.emit('change');
    }, this.options.handoverMs).unref();
  }
}
