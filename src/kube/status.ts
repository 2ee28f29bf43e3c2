import type { KubeRequest } from './request.js';
import { type GroupResource, resourceName } from './scope.js';

const REASONS = {
  400: 'BadRequest',
  401: 'Unauthorized',
  403: 'Forbidden',
  404: 'NotFound',
  408: 'Timeout',
  409: 'Conflict',
  410: 'Expired',
  413: 'RequestEntityTooLarge',
  429: 'TooManyRequests',
  500: 'InternalError',
  502: 'InternalError',
  503: 'ServiceUnavailable',
  508: 'InternalError',
} as const;

/** A refusal of the hub's own. Throw it anywhere in a request; the pipeline answers with it. */
export class Refusal extends Error {
  constructor(
    readonly code: keyof typeof REASONS,
    message: string,
    readonly details?: object,
    readonly reason: string = REASONS[code],
  ) {
    super(message);
  }

  /** Always JSON: client-go picks its decoder by Content-Type, whatever it asked for. */
  body(): Buffer {
    const { code, message, details, reason } = this;
    const status = { kind: 'Status', apiVersion: 'v1', metadata: {}, status: 'Failure' };
    return Buffer.from(`${JSON.stringify({ ...status, message, reason, details, code })}\n`);
  }
}

/** Worded as the API server words it. */
export function notFound({ group, resource }: GroupResource, name: string): Refusal {
  const message = `${resourceName({ group, resource })} ${JSON.stringify(name)} not found`;
  return new Refusal(404, message, { name, group: group || undefined, kind: resource });
}

export function alreadyExists({ group, resource }: GroupResource, name: string): Refusal {
  const message = `${resourceName({ group, resource })} ${JSON.stringify(name)} already exists`;
  return new Refusal(409, message, { name, group: group || undefined, kind: resource }, 'AlreadyExists');
}

export const outdated = (): Refusal =>
  new Refusal(409, 'the object has been modified; please apply your changes to the latest version');

/** For a collection of an API that the server does not have. */
export const notServed = (): Refusal => new Refusal(404, 'the server could not find the requested resource');

/** What to add to the refusal of a pod's deletion, which is how people are used to restart one. Otherwise nothing. */
export function restartHint(request: KubeRequest): string {
  if (request.verb !== 'delete' || resourceName(request.scope) !== 'pods') return '';
  const command = `holdfast restart -n ${request.scope.namespace || 'NAMESPACE'} ${request.name || 'POD'}`;
  return `; to restart the pod's containers, run "${command}" as root on its node`;
}
