import type { X509Certificate } from 'node:crypto';
import { replaceFile } from '../base/files.js';
import { readSmallFile } from '../pki/files.js';
import { issue } from '../pki/issuer.js';
import { type KeyPair, keyPairIn, newKey } from '../pki/pem.js';
import { AS_NODE, type Upstream } from '../upstream/upstream.js';

const PATCH_TIMEOUT_MS = 30_000;

export const isFor = (certificate: X509Certificate, nodeName: string): boolean =>
  certificate.checkHost(nodeName, { subject: 'never', wildcards: false }) !== undefined;

/** Makes a new key if the file is missing or damaged, or came with a copy of another node's disk. */
export async function loadSiteKey(path: string, nodeName: string): Promise<KeyPair> {
  const file = await readSmallFile(path);
  if ('failure' in file && !file.missing) throw new Error(file.failure);
  const stored = 'text' in file && keyPairIn(file.text, file.text);
  if (stored && 'leaf' in stored && isFor(stored.leaf, nodeName)) return stored;
  const made = await issue({ kind: 'serving', key: newKey(), names: [nodeName] });
  await replaceFile(path, made.key + made.cert, 0o600);
  return made;
}

/** NodeRestriction lets no other node write a Node's annotations. Null takes one off. */
export async function annotateOwnNode(
  upstream: Upstream,
  nodeName: string,
  annotations: Record<string, string | null>,
): Promise<void> {
  const reply = await upstream.open(AS_NODE, {
    method: 'PATCH',
    url: `/api/v1/nodes/${nodeName}`,
    headers: {
      'content-type': 'application/merge-patch+json',
      accept: 'application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json',
    },
    body: Buffer.from(JSON.stringify({ metadata: { annotations } })),
    signal: AbortSignal.timeout(PATCH_TIMEOUT_MS),
  });
  for await (const _ of reply.body);
  if (reply.status >= 300) throw new Error(`the API server answered ${reply.status}`);
}
