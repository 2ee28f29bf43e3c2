import protobuf from 'protobufjs';
import type { KubeObject, WatchEvent } from './objects.js';

export const PROTOBUF = 'application/vnd.kubernetes.protobuf';
const MAGIC = Buffer.from('k8s\0');

// Only the fields that tests look at, under their JSON names. Other fields are skipped in both directions.
const { root } = protobuf.parse(`
  syntax = "proto3";
  message TypeMeta { string apiVersion = 1; string kind = 2; }
  message Envelope { TypeMeta typeMeta = 1; bytes raw = 2; }
  message Raw { bytes raw = 1; }
  message Event { string type = 1; Raw object = 2; }
  message Time { int64 seconds = 1; }
  message ListMeta { string resourceVersion = 2; string continue = 3; optional int64 remainingItemCount = 4; }
  message List { ListMeta metadata = 1; repeated bytes items = 2; }
  message ObjectMeta {
    string name = 1; string generateName = 2; string namespace = 3; string uid = 5; string resourceVersion = 6;
    int64 generation = 7; Time creationTimestamp = 8; Time deletionTimestamp = 9;
    optional int64 deletionGracePeriodSeconds = 10;
    map<string, string> labels = 11; map<string, string> annotations = 12; repeated string finalizers = 14;
  }
  message PartialObjectMetadata { ObjectMeta metadata = 1; }
  message Status {
    message Cause { string reason = 1; string message = 2; string field = 3; }
    message Details {
      string name = 1; string group = 2; string kind = 3; repeated Cause causes = 4; int32 retryAfterSeconds = 5;
      string uid = 6;
    }
    ListMeta metadata = 1; string status = 2; string message = 3; string reason = 4; Details details = 5; int32 code = 6;
  }
  message DeleteOptions {
    message Preconditions { string uid = 1; string resourceVersion = 2; }
    optional int64 gracePeriodSeconds = 1; Preconditions preconditions = 2; repeated string dryRun = 5;
  }
  message Service {
    message IntOrString { int64 type = 1; int32 intVal = 2; string strVal = 3; }
    message Port { string name = 1; string protocol = 2; int32 port = 3; IntOrString targetPort = 4; int32 nodePort = 5; }
    message Spec {
      repeated Port ports = 1; map<string, string> selector = 2; string clusterIP = 3; string type = 4;
      repeated string externalIPs = 5; string sessionAffinity = 7; string externalName = 10;
      repeated string clusterIPs = 18; repeated string ipFamilies = 19;
    }
    ObjectMeta metadata = 1; Spec spec = 2;
  }
  message ConfigMap { ObjectMeta metadata = 1; map<string, string> data = 2; map<string, bytes> binaryData = 3; }
  message Secret { ObjectMeta metadata = 1; map<string, bytes> data = 2; string type = 3; }
  message Pod {
    message Env { string name = 1; string value = 2; }
    message Reference { string name = 1; }
    message Source { Reference reference = 1; }
    message EnvFrom { Source configMapRef = 2; Source secretRef = 3; }
    message Container {
      string name = 1; string image = 2; repeated string command = 3; repeated string args = 4;
      repeated Env env = 7; repeated EnvFrom envFrom = 19;
    }
    message SecretVolume { string secretName = 1; }
    message VolumeSource { SecretVolume secret = 6; Source configMap = 19; }
    message Volume { string name = 1; VolumeSource volumeSource = 2; }
    message Spec {
      repeated Volume volumes = 1; repeated Container containers = 2; string restartPolicy = 3;
      map<string, string> nodeSelector = 7; string serviceAccountName = 8; string nodeName = 10; bool hostNetwork = 11;
      repeated Reference imagePullSecrets = 15; repeated Container initContainers = 20;
    }
    message Ip { string ip = 1; }
    message State { string phase = 1; string hostIP = 5; string podIP = 6; repeated Ip podIPs = 12; }
    ObjectMeta metadata = 1; Spec spec = 2; State status = 3;
  }
  message Node {
    message Taint { string key = 1; string value = 2; string effect = 3; }
    message Spec { string podCIDR = 1; bool unschedulable = 4; repeated Taint taints = 5; repeated string podCIDRs = 7; }
    message Condition { string type = 1; string status = 2; string reason = 5; string message = 6; }
    message Address { string type = 1; string address = 2; }
    message State { repeated Condition conditions = 4; repeated Address addresses = 5; }
    ObjectMeta metadata = 1; Spec spec = 2; State status = 3;
  }
  message TokenRequest {
    message Bound { string kind = 1; string apiVersion = 2; string name = 3; string uid = 4; }
    message Spec { repeated string audiences = 1; Bound boundObjectRef = 3; int64 expirationSeconds = 4; }
    message State { string token = 1; Time expirationTimestamp = 2; }
    ObjectMeta metadata = 1; Spec spec = 2; State status = 3;
  }
`);

/** Structs that Go embeds: nested on the wire, flat in JSON. */
const INLINE_FIELDS = new Set(['reference', 'volumeSource']);

type Fields = Record<string, unknown>;

function mapFields(type: protobuf.Type, value: Fields, convert: typeof toWire): Fields {
  const result = { ...value };
  for (const field of type.fieldsArray) {
    const child = field.resolve().resolvedType;
    const held = value[field.name];
    if (!(child instanceof protobuf.Type) || held === undefined || held === null) continue;
    result[field.name] = Array.isArray(held) ? held.map((item) => convert(child, item)) : convert(child, held);
  }
  return result;
}

function toWire(type: protobuf.Type, value: unknown): unknown {
  if (type.name === 'Time') return { seconds: Math.floor(Date.parse(String(value)) / 1000) };
  if (type.name === 'IntOrString') return typeof value === 'number' ? { intVal: value } : { type: 1, strVal: value };
  const fields = { ...(value as Fields) };
  for (const name of INLINE_FIELDS) if (type.fields[name]) fields[name] = value;
  return mapFields(type, fields, toWire);
}

function fromWire(type: protobuf.Type, value: unknown): unknown {
  const { seconds, strVal, intVal } = value as Fields;
  if (type.name === 'Time') return seconds ? new Date(Number(seconds) * 1000).toISOString().replace('.000', '') : null;
  if (type.name === 'IntOrString') return strVal || intVal || 0;
  const fields = Object.entries(mapFields(type, value as Fields, fromWire));
  return Object.fromEntries(
    fields.flatMap(([name, held]) => (INLINE_FIELDS.has(name) ? Object.entries(held as Fields) : [[name, held]])),
  );
}

function encode(name: string, value: unknown): Uint8Array {
  const type = root.lookupType(`.${name}`);
  return type.encode(type.fromObject(toWire(type, value) as Fields)).finish();
}

function decode<T>(name: string, bytes: Uint8Array): T {
  return root.lookupType(`.${name}`).decode(bytes) as T;
}

function decodeFields(kind: string, bytes: Uint8Array): KubeObject {
  const type = root.lookupType(`.${hasProtobuf(kind) ? kind : 'PartialObjectMetadata'}`);
  return fromWire(type, type.toObject(type.decode(bytes), { longs: Number, bytes: String })) as KubeObject;
}

const KINDS = [
  'PartialObjectMetadata',
  'Status',
  'DeleteOptions',
  'Service',
  'ConfigMap',
  'Secret',
  'Pod',
  'Node',
  'TokenRequest',
];
const itemKind = (kind: string) => kind.replace(/List$/, '');

export const hasProtobuf = (kind: string): boolean => KINDS.includes(itemKind(kind));

/** Encodes an object or a list, given as its JSON with `apiVersion` and `kind`. */
export function encodeProtobuf(object: {
  apiVersion?: string;
  kind?: string;
  metadata?: object;
  items?: unknown[];
}): Buffer {
  const { apiVersion, kind = '', metadata, items } = object;
  const raw = items
    ? encode('List', { metadata, items: items.map((item) => encode(itemKind(kind), item)) })
    : encode(kind, object);
  return Buffer.concat([MAGIC, encode('Envelope', { typeMeta: { apiVersion, kind }, raw })]);
}

/** Decodes an object or a list into the shape of its JSON. Of a kind with no schema here, only `metadata` is read. */
export function decodeProtobuf(body: Uint8Array): KubeObject {
  if (!MAGIC.equals(body.subarray(0, 4))) throw new Error('The protobuf body does not start with "k8s\\0"');
  const { typeMeta, raw } = decode<{ typeMeta: { apiVersion: string; kind: string }; raw: Uint8Array }>(
    'Envelope',
    body.subarray(4),
  );
  const { apiVersion, kind } = typeMeta;
  if (!kind.endsWith('List')) return { apiVersion, kind, ...decodeFields(kind, raw) };
  const list = decode<{ metadata?: protobuf.Message; items: Uint8Array[] }>('List', raw);
  const metadata = list.metadata ? root.lookupType('.ListMeta').toObject(list.metadata, { longs: Number }) : {};
  return { apiVersion, kind, metadata, items: list.items.map((item) => decodeFields(itemKind(kind), item)) };
}

/** A watch frame, with its length prefix. */
export function encodeFrame({ type, object }: WatchEvent): Buffer {
  const event = encode('Event', { type, object: { raw: encodeProtobuf(object) } });
  const length = Buffer.alloc(4);
  length.writeUInt32BE(event.length);
  return Buffer.concat([length, event]);
}

/** `frame` is without its length prefix. */
export function decodeFrame(frame: Uint8Array): WatchEvent {
  const { type, object } = decode<{ type: WatchEvent['type']; object: { raw: Uint8Array } }>('Event', frame);
  return { type, object: decodeProtobuf(object.raw) };
}
