import { EventEmitter } from 'node:events';
import type { NodeIdentity } from '../../cache/owner.js';
import { readObject } from '../../cache/store/snapshot.js';
import type { Views } from '../../cache/store/views.js';
import { Document } from '../../kube/document/document.js';
import { autonomyDuration, NODE } from '../../kube/document/node-schema.js';
import { isNewer } from '../../kube/resource-version.js';
import { objectKey } from '../../kube/scope.js';
import { OWN_NODE } from '../needs.js';

// kubelet's words in the Ready condition, from when systemd-logind announces a shutdown.
const SHUTTING_DOWN = 'node is shutting down';

/** What mending needs to know of the Node, as kubelet last saw it. */
export class OwnNode extends EventEmitter<{ change: [] }> {
  /** Undefined until the Node has been read, and false while mending is switched off. */
  autonomous: boolean | undefined;
  shuttingDown = false;
  #turn = Promise.resolve();

  constructor(
    private readonly views: Views,
    private readonly node: NodeIdentity,
    private readonly enabled: boolean,
  ) {
    super();
    views.on('change', ({ key }, event) => {
      if (key.scope.resource !== 'nodes' || key.identity !== node.identity) return;
      if (event.type !== 'advanced' || event.changes.length > 0) void this.read();
    });
  }

  /** Never rejects. A Node that cannot be read is taken to be as it was. */
  read(): Promise<void> {
    this.#turn = this.#turn.then(() => this.#read()).catch(() => {});
    return this.#turn;
  }

  async #read(): Promise<void> {
    const { identity = '', name = '' } = this.node;
    const key = objectKey({ namespace: '', name });
    const copies = this.views.of(identity, OWN_NODE.resource, name).flatMap((view) => {
      const version = view.key.representation.form === 'full' && view.index.get(key)?.resourceVersion;
      return version ? { view, version } : [];
    });
    const { view } = copies.find((one) => !copies.some(({ version }) => isNewer(version, one.version))) ?? {};
    const item = view && (await readObject(view, key));
    if (!item) return;
    const node = new Document(NODE, view.codec.encoding, item);
    const conditions = node.get('status').get('conditions');
    this.shuttingDown = conditions.some((one) => one.get('message').includes(SHUTTING_DOWN));
    this.autonomous = this.enabled && autonomyDuration(node.get('metadata').get('annotations')) !== undefined;
    this.emit('change');
  }
}
