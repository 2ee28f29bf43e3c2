import type { Exchange } from './exchange.js';
import type { KubeObject, WatchEvent } from './objects.js';
import type { LoggedRequest } from './request.js';
import type { Resource } from './resources.js';
import { requestedVersion } from './rest.js';
import { matcher } from './selectors.js';
import { ApiError, versionTooLarge } from './status.js';
import type { Change, Store } from './store.js';

/** A watch gets a bookmark this long before its timeout, so that its client resumes from a recent version. */
const LAST_BOOKMARK_MS = 2000;

export interface OpenWatch {
  request: LoggedRequest;
  /** Sends any event, whatever the store holds. */
  send(event: WatchEvent): void;
  /** Sends a bookmark at the current version, if the watch allows them. */
  bookmark(): void;
  /** Ends with an ERROR event, by default a 410. */
  fail(error?: ApiError): void;
  end(): void;
  abort(): void;
}

export class Watches {
  readonly open = new Set<OpenWatch>();
  /** 'ignored' is Kubernetes 1.16, which never sends the closing bookmark; 'refused' is a new server on an old etcd. */
  streamingLists: 'served' | 'ignored' | 'refused' = 'served';

  constructor(readonly store: Store) {}

  serve(resource: Resource, exchange: Exchange): void {
    const { store } = this;
    const { request, response } = exchange;
    const { query } = request;
    const { kind, apiVersion } = resource;
    const matches = matcher(resource, query, request);
    const from = requestedVersion(query);
    const initialEvents = this.streamingLists === 'ignored' ? null : query.get('sendInitialEvents');
    const streaming = initialEvents === 'true';
    if (initialEvents && query.get('resourceVersionMatch') !== 'NotOlderThan') {
      throw new ApiError(422, 'sendInitialEvents requires setting resourceVersionMatch to NotOlderThan');
    }
    const send = exchange.beginWatch(kind);

    const bookmark = (annotations?: Record<string, string>) => {
      if (query.get('allowWatchBookmarks') !== 'true' || (from && from > store.version)) return;
      send({
        type: 'BOOKMARK',
        object: { kind, apiVersion, metadata: { resourceVersion: `${store.version}`, annotations } },
      });
    };
    // A watch from the future stays silent until the store has caught up with it.
    const onChange = ({ resource: changed, version, before, after }: Change) => {
      if (changed !== resource || (from && version <= from)) return;
      const was: KubeObject | undefined = before && matches(before) ? before : undefined;
      if (after && matches(after)) send({ type: was ? 'MODIFIED' : 'ADDED', object: after });
      else if (was)
        send({ type: 'DELETED', object: { ...was, metadata: { ...was.metadata, resourceVersion: `${version}` } } });
    };
    const forget = () => {
      for (const timer of timers) clearTimeout(timer);
      store.listeners.delete(onChange);
      this.open.delete(watch);
    };
    const watch: OpenWatch = {
      request,
      send,
      bookmark: () => bookmark(),
      fail(error = new ApiError(410, 'too old resource version')) {
        send({ type: 'ERROR', object: error.status });
        watch.end();
      },
      end() {
        forget();
        response.end();
      },
      abort() {
        forget();
        exchange.abort();
      },
    };
    const timeoutMs = (Number(query.get('timeoutSeconds')) || 3600) * 1000;
    const timers = [setTimeout(watch.end, timeoutMs)];
    if (timeoutMs > LAST_BOOKMARK_MS) timers.push(setTimeout(watch.bookmark, timeoutMs - LAST_BOOKMARK_MS));
    response.on('close', forget);
    store.listeners.add(onChange);
    this.open.add(watch);

    try {
      if (streaming && this.streamingLists === 'refused')
        throw new ApiError(500, 'a watch stream is not supported by etcd');
      if (streaming && from && from > store.version) throw versionTooLarge(from, store.version);
      if (streaming || (!from && initialEvents !== 'false')) {
        for (const object of store.list(resource).filter(matches)) send({ type: 'ADDED', object });
        if (streaming) bookmark({ 'k8s.io/initial-events-end': 'true' });
      } else if (from) {
        if (from < (resource.definedAt ?? 0n)) throw new ApiError(410, `too old resource version: ${from}`);
        for (const change of store.changesAfter(from)) onChange(change);
      }
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      watch.fail(error);
    }
  }
}
