// Makes the API calls with which flannel 0.28 starts its vxlan backend, in their order, and exits where it exits
// (main.go and pkg/subnet/kube/kube.go). It sets up no network. It runs in a pod, with only the in-cluster config.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { networkInterfaces } from 'node:os';
import { createInterface } from 'node:readline';
import { buffer, json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port, POD_NAME, POD_NAMESPACE } = process.env;
const PROTOBUF = 'application/vnd.kubernetes.protobuf';
const PREFIX = 'flannel.alpha.coreos.com';
const mounted = (name) => readFileSync(`/var/run/secrets/kubernetes.io/serviceaccount/${name}`, 'utf8');

async function send(path, accept, patch) {
  const headers = { accept, authorization: `Bearer ${mounted('token')}`, 'user-agent': 'flanneld/v0.0.0' };
  if (patch) headers['content-type'] = 'application/strategic-merge-patch+json';
  const sent = request({ host, port, path, headers, method: patch ? 'PATCH' : 'GET', ca: mounted('ca.crt') });
  const [reply] = await once(sent.end(patch && JSON.stringify(patch)), 'response');
  // What client-go takes for success.
  if (reply.statusCode >= 200 && reply.statusCode <= 206) return reply;
  throw new Error(`${path}: ${reply.statusCode} ${await buffer(reply)}`);
}

/** The values of one length-delimited field of a protobuf message. */
function field(message, number) {
  const values = [];
  let at = 0;
  const varint = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = message.readUInt8(at++);
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  };
  while (at < message.length) {
    const [tag, length] = [varint(), varint()];
    if (tag === number * 8 + 2) values.push(message.subarray(at, at + length));
    if (tag % 8 === 2) at += length;
  }
  return values;
}

/** As client-go's typed clients do, it prefers protobuf and fails on a reply that is not the object. */
async function call(kind, path, patch) {
  const reply = await send(path, `${PROTOBUF},application/json`, patch);
  const object = reply.headers['content-type'] === PROTOBUF ? decode(await buffer(reply)) : await json(reply);
  if (object.kind !== kind) throw new Error(`${path}: got a ${object.kind}`);
  return object;
}

function decode(body) {
  const [[type], [item]] = [1, 2].map((number) => field(body.subarray(4), number));
  const [[metadata], [spec]] = [1, 2].map((number) => field(item, number));
  const text = (message, number) => String(field(message, number)[0] ?? '');
  const annotations = Object.fromEntries(field(metadata, 12).map((entry) => [text(entry, 1), text(entry, 2)]));
  return { kind: text(type, 2), metadata: { annotations }, spec: { nodeName: text(spec, 10) } };
}

/** Ends the process, as flannel does, if `attempt` has not succeeded in time. */
async function poll(attempt, gapMs, limitMs) {
  for (const deadline = Date.now() + limitMs; ; await sleep(gapMs)) {
    try {
      return await attempt();
    } catch (error) {
      console.log(error.message);
      if (Date.now() + gapMs > deadline) throw error;
    }
  }
}

const listNodes = async () => json(await send('/api/v1/nodes?limit=500&resourceVersion=0', 'application/json, */*'));

async function watchNodes(from) {
  for (let version = from; ; await sleep(1000)) {
    try {
      version ??= (await listNodes()).metadata.resourceVersion;
      const path = `/api/v1/nodes?allowWatchBookmarks=true&resourceVersion=${version}&watch=true`;
      for await (const line of createInterface(await send(path, 'application/json, */*'))) {
        version = JSON.parse(line).object.metadata.resourceVersion;
      }
    } catch (error) {
      console.log(error.message);
      version = undefined;
    }
  }
}

const { nodeName } = (await call('Pod', `/api/v1/namespaces/${POD_NAMESPACE}/pods/${POD_NAME}`)).spec;
const nodePath = `/api/v1/nodes/${nodeName}`;
const nodes = await poll(listNodes, 1000, 600_000);
void watchNodes(nodes.metadata.resourceVersion);

// Once for an address that the operator may have set, and once for the MAC of the last run. Neither is fatal.
const getNode = () => call('Node', nodePath).catch((error) => console.log(error.message));
await getNode();
const stored = (await getNode())?.metadata.annotations?.[`${PREFIX}/backend-data`];

const node = nodes.items.find(({ metadata }) => metadata.name === nodeName);
if (!node?.spec.podCIDR) throw new Error(`${nodeName} is not listed with a pod CIDR`);
const mac = randomBytes(6).toString('hex').match(/../g).join(':');
const address = networkInterfaces().eth0.find(({ family }) => family === 'IPv4').address;
const changed = Object.entries({
  [`${PREFIX}/backend-data`]: stored ?? JSON.stringify({ VNI: 1, VtepMAC: mac }),
  [`${PREFIX}/backend-type`]: 'vxlan',
  [`${PREFIX}/public-ip`]: address,
  [`${PREFIX}/kube-subnet-manager`]: 'true',
}).filter(([key, value]) => node.metadata.annotations?.[key] !== value);
if (changed.length > 0) {
  const patch = { metadata: { annotations: Object.fromEntries(changed) } };
  await poll(() => call('Node', `${nodePath}/status`, patch), 3000, 30_000);
}

// flannel only logs a failure of this one.
const now = new Date().toISOString().replace(/\.\d+/, '');
const condition = { type: 'NetworkUnavailable', status: 'False', reason: 'FlannelIsUp' };
const conditions = [{ ...condition, lastHeartbeatTime: now, lastTransitionTime: now }];
await call('Node', `${nodePath}/status`, { status: { conditions } }).catch((error) => console.log(error.message));
console.log(`up at ${address}`);
