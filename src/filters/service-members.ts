import type { Encoding } from '../kube/codec.js';
import { isTerminating } from '../kube/deletion.js';
import { Document } from '../kube/document/document.js';
import { bool, int, message, metadata, repeated, string, stringMap } from '../kube/document/fields.js';

export interface MemberPort {
  readonly name: string;
  readonly protocol: string;
  readonly port: number;
  readonly appProtocol: string | undefined;
}

/** A pod that a Service selects, with all that its endpoint needs but its address and readiness. */
export interface Member {
  readonly uid: string;
  readonly name: string;
  readonly hostname: string | undefined;
  readonly ports: readonly MemberPort[];
  readonly publishedUnready: boolean;
  /** The Service's first IP family, which is the only one that its Endpoints have. Older Services do not say. */
  readonly family: string | undefined;
}

// Field numbers are those of k8s.io/api/core/v1/generated.proto.
const CONTAINER = {
  ports: repeated(message(6, { name: string(1), containerPort: int(3), protocol: string(4) })),
  restartPolicy: string(24),
};
const POD = {
  metadata,
  spec: message(2, {
    containers: repeated(message(2, CONTAINER)),
    hostname: string(16),
    subdomain: string(17),
    initContainers: repeated(message(20, CONTAINER)),
  }),
};
// `targetPort` has this shape in protobuf alone.
const SERVICE_PORT = {
  name: string(1),
  protocol: string(2),
  targetPort: message(4, { intVal: int(2), strVal: string(3) }),
  appProtocol: string(6),
};
const SERVICE = {
  metadata,
  spec: message(2, {
    ports: repeated(message(1, SERVICE_PORT)),
    selector: stringMap(2),
    publishNotReadyAddresses: bool(13),
    ipFamilies: repeated(string(19)),
  }),
};

export type SelectablePod = NonNullable<ReturnType<typeof selectablePod>>;

/** What decides which Services a pod belongs to, and at which ports. A terminating pod joins none. */
export function selectablePod(encoding: Encoding, item: Buffer) {
  if (isTerminating(encoding, item)) return undefined;
  const pod = new Document(POD, encoding, item);
  const [meta, spec] = [pod.get('metadata'), pod.get('spec')];
  const sidecars = spec.get('initContainers').filter((each) => each.get('restartPolicy') === 'Always');
  return {
    namespace: meta.get('namespace'),
    name: meta.get('name'),
    uid: meta.get('uid'),
    labels: meta.get('labels'),
    hostname: spec.get('hostname'),
    subdomain: spec.get('subdomain'),
    ports: [...spec.get('containers'), ...sidecars]
      .flatMap((container) => container.get('ports'))
      .map((each) => ({ name: each.get('name'), protocol: each.get('protocol'), port: each.get('containerPort') })),
  };
}

/** Which of these pods a Service, in protobuf, selects, by the EndpointSlice controller's rules. Undefined if none. */
export function membersOf(item: Buffer, pods: readonly SelectablePod[]): Member[] | undefined {
  const service = new Document(SERVICE, 'protobuf', item);
  const [meta, spec] = [service.get('metadata'), service.get('spec')];
  const [namespace, selector] = [meta.get('namespace'), [...spec.get('selector')]];
  const members = pods
    .filter((pod) => pod.namespace === namespace && selector.every(([key, value]) => pod.labels.get(key) === value))
    .map((pod) => ({
      uid: pod.uid,
      name: pod.name,
      hostname: (pod.subdomain === meta.get('name') && pod.hostname) || undefined,
      ports: spec.get('ports').flatMap((port) => resolve(port, pod) ?? []),
      publishedUnready: spec.get('publishNotReadyAddresses'),
      family: spec.get('ipFamilies')[0],
    }))
    .filter(({ ports }) => ports.length > 0 || !spec.has('ports'));
  return selector.length > 0 && members.length > 0 ? members : undefined;
}

/** Undefined if the target port is a name that the pod does not have. */
function resolve(ofService: Document<typeof SERVICE_PORT>, pod: SelectablePod): MemberPort | undefined {
  const [target, protocol] = [ofService.get('targetPort'), ofService.get('protocol')];
  const named = target.get('strVal');
  const port = named
    ? pod.ports.find((each) => each.name === named && each.protocol === protocol)?.port
    : target.get('intVal');
  const appProtocol = ofService.get('appProtocol') || undefined;
  return port ? { name: ofService.get('name'), protocol, port, appProtocol } : undefined;
}
