import { ACCEPT, type Reply, type Watch } from './client.js';

export const ENCODINGS = [
  { encoding: 'json', accept: ACCEPT.json },
  { encoding: 'protobuf', accept: ACCEPT.protobuf },
];
/** The query of a streaming list. */
export const STREAMING = 'watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true';

export const configMaps = (namespace: string) => `/api/v1/namespaces/${namespace}/configmaps`;
export const services = (namespace: string) => `/api/v1/namespaces/${namespace}/services`;
export const versionOf = (reply: Reply): string => reply.object.metadata.resourceVersion;
/** The URL of a watch that starts after this version. */
export const from = (path: string, version: string) =>
  `${path}${path.includes('?') ? '&' : '?'}watch=true&resourceVersion=${version}`;

/** 'ADDED a', 'BOOKMARK' or 'ERROR 410'. */
export const brief = ({ type, object }: Watch['events'][number]): string =>
  `${type} ${object.code ?? object.metadata.name ?? ''}`.trim();

/** The next events of a watch, in brief. */
export async function take(watch: Watch, count: number): Promise<string[]> {
  const taken = [];
  while (taken.length < count) taken.push(brief(await watch.next()));
  return taken;
}
