import { randomBytes } from 'node:crypto';
import { deleteObject, deleteOptions, isReleased } from './deletion.js';
import type { Exchange } from './exchange.js';
import { type KubeObject, mergePatch } from './objects.js';
import type { Resource } from './resources.js';
import { matcher } from './selectors.js';
import { ApiError, notFound, versionTooLarge } from './status.js';
import { keyOf, type Store } from './store.js';

/** The version that a request names. Unset for none and for "0", which both mean that any will do. */
export function requestedVersion(query: URLSearchParams): bigint | undefined {
  const text = query.get('resourceVersion') ?? '';
  if (!/^\d*$/.test(text)) throw new ApiError(400, `invalid resource version: ${text}`);
  return BigInt(text) || undefined;
}

function list(store: Store, resource: Resource, { request }: Exchange): KubeObject {
  const { query } = request;
  const token = query.get('continue');
  let version = store.version;
  let after = '';
  if (token) {
    const [, digits, key = ''] = /^(\d+) (.*)$/.exec(Buffer.from(token, 'base64url').toString()) ?? [];
    if (!digits) throw new ApiError(400, 'continue key is not valid');
    [version, after] = [BigInt(digits), key];
  } else if (query.get('resourceVersionMatch') === 'Exact') {
    version = requestedVersion(query) ?? version;
  }
  const matches = matcher(resource, query, request);
  const all = store.list(resource, version).filter((object) => keyOf(object.metadata) > after && matches(object));
  // The real server answers version 0 from its watch cache, which ignores the limit.
  const limit = (query.get('resourceVersion') !== '0' && Number(query.get('limit'))) || all.length;
  const page = all.slice(0, limit);
  const last = all.length > limit ? page.at(-1) : undefined;
  const next = last && Buffer.from(`${version} ${keyOf(last.metadata)}`).toString('base64url');
  return {
    kind: `${resource.kind}List`,
    apiVersion: resource.apiVersion,
    metadata: {
      resourceVersion: `${version}`,
      continue: next ?? (resource.custom ? '' : undefined),
      remainingItemCount: last && all.length - limit,
    },
    items: resource.custom ? page : page.map(({ kind: _kind, apiVersion: _apiVersion, ...item }) => item),
  };
}

/** Strategic merge and apply patches are treated as merge patches: they replace lists instead of merging them. */
function patched(current: KubeObject, exchange: Exchange): KubeObject {
  const type = `${exchange.request.headers['content-type']}`;
  if (!/(merge|apply)-patch/.test(type)) throw new ApiError(415, `the fake server cannot apply ${type}`);
  const withoutDirectives = JSON.stringify(exchange.object, (key, value) => (key.startsWith('$') ? undefined : value));
  return mergePatch(current, JSON.parse(withoutDirectives));
}

/** Every verb but watch. */
export function serveRest(store: Store, resource: Resource, exchange: Exchange): void {
  const { verb, namespace, name, subresource, query } = exchange.request;
  const dryRun = query.has('dryRun');
  const save = (object: KubeObject, savedName = name) => {
    const { kind, apiVersion } = resource;
    const whole = { ...object, kind, apiVersion, metadata: { ...object.metadata, name: savedName, namespace } };
    return dryRun ? whole : store.put(resource, whole);
  };
  const existing = () => {
    const object = store.get(resource, keyOf({ namespace, name }));
    if (!object) throw notFound(resource.name, name);
    return object;
  };
  const wanted = requestedVersion(query);
  if (wanted && wanted > store.version) throw versionTooLarge(wanted, store.version);

  switch (verb) {
    case 'get':
      exchange.send(200, existing());
      break;
    case 'list':
      exchange.send(200, list(store, resource, exchange));
      break;
    case 'create': {
      const { object } = exchange;
      const { generateName } = object.metadata;
      const newName = object.metadata.name || (generateName && generateName + randomBytes(3).toString('hex'));
      if (!newName) throw new ApiError(422, 'metadata.name: Required value: name or generateName is required');
      if (store.get(resource, keyOf({ namespace, name: newName }))) {
        throw new ApiError(409, `${resource.name} "${newName}" already exists`, { reason: 'AlreadyExists' });
      }
      exchange.send(201, save(object, newName));
      break;
    }
    case 'update':
    case 'patch': {
      const current = existing();
      const next = verb === 'patch' ? patched(current, exchange) : exchange.object;
      for (const field of ['resourceVersion', 'uid']) {
        if (next.metadata[field] && next.metadata[field] !== current.metadata[field]) {
          throw new ApiError(
            409,
            `Operation cannot be fulfilled on ${resource.name} "${name}": the object has been modified`,
          );
        }
      }
      const { labels, annotations } = next.metadata;
      // As with real built-in objects, a write to the status may change labels and annotations but not the spec.
      const statusWrite = { ...current, metadata: { ...current.metadata, labels, annotations }, status: next.status };
      // Only a delete sets these, and nothing clears them.
      const { deletionTimestamp, deletionGracePeriodSeconds } = current.metadata;
      const metadata = {
        ...next.metadata,
        ...(deletionTimestamp && { deletionTimestamp, deletionGracePeriodSeconds }),
      };
      const written = subresource ? statusWrite : { ...next, metadata, status: current.status };
      const released = isReleased(written);
      if (released && !dryRun) store.remove(resource, keyOf(current.metadata));
      exchange.send(200, released ? written : save(written));
      break;
    }
    case 'delete':
      exchange.send(200, deleteObject(store, resource, existing(), deleteOptions(exchange)));
      break;
    case 'deletecollection': {
      const doomed = list(store, resource, exchange);
      for (const item of doomed.items)
        deleteObject(store, resource, { ...item, kind: resource.kind }, deleteOptions(exchange));
      exchange.send(200, doomed);
      break;
    }
    default:
      throw new ApiError(405);
  }
}
