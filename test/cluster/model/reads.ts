import { ok } from 'node:assert';
import type { Reply } from '../../support/client.js';
import type { KubeObject } from '../../support/fake/objects.js';
import { sourceOf } from '../../support/real/edge.js';
import type { Collection } from './oracle.js';

export interface List {
  items: KubeObject[];
  version: string;
  source: string;
  pages: number;
}

/** What a caller with every right that it needs may be told in place of an answer. */
export const REFUSALS = [410, 503, 504];

/** Undefined if the reply was visibly cut off. One that seems whole and cannot be read throws. */
export function unlessAborted(error: NodeJS.ErrnoException): undefined {
  if (error.code?.startsWith('Z_') || error.message.startsWith('Content-Length')) throw error;
}

export function isAnswer(reply: Reply | undefined, path: string, refusals = REFUSALS): reply is Reply {
  ok(!reply || reply.status === 200 || refusals.includes(reply.status), `${path} got ${reply?.status}: ${reply?.text}`);
  return reply?.status === 200;
}

/** Follows every page, as client-go does. Undefined if any of them fails. */
export async function listAll(
  { client, path, accept }: Collection,
  { limit = 0, version = '', gzip = true } = {},
): Promise<List | undefined> {
  const items: KubeObject[] = [];
  let position = `resourceVersion=${version}`;
  for (let pages = 1; ; pages++) {
    const url = `${path}&${position}${limit ? `&limit=${limit}` : ''}`;
    const reply = await client.get(url, { accept, gzip }).catch(unlessAborted);
    if (!isAnswer(reply, url)) return undefined;
    const { metadata, items: page } = reply.object;
    items.push(...page);
    if (metadata.continue) position = `continue=${encodeURIComponent(metadata.continue)}`;
    else {
      ok(BigInt(metadata.resourceVersion) >= BigInt(version), `${url} got version ${metadata.resourceVersion}`);
      return { items, version: metadata.resourceVersion, source: sourceOf(reply), pages };
    }
  }
}
