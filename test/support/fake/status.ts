import type { KubeObject } from './objects.js';

const REASONS: Record<number, string> = {
  400: 'BadRequest',
  401: 'Unauthorized',
  403: 'Forbidden',
  404: 'NotFound',
  405: 'MethodNotAllowed',
  406: 'NotAcceptable',
  409: 'Conflict',
  410: 'Expired',
  415: 'UnsupportedMediaType',
  422: 'Invalid',
  429: 'TooManyRequests',
  500: 'InternalError',
  503: 'ServiceUnavailable',
  504: 'Timeout',
};

/** Thrown anywhere in a request's handling, it becomes the answer. */
export class ApiError extends Error {
  readonly status: KubeObject;

  constructor(
    readonly code: number,
    message = REASONS[code] ?? 'Failure',
    fields: { reason?: string; details?: object } = {},
  ) {
    super(message);
    const head = { kind: 'Status', apiVersion: 'v1', metadata: {}, status: 'Failure' };
    this.status = { ...head, message, reason: REASONS[code], ...fields, code };
  }
}

export const notFound = (resource: string, name?: string) =>
  new ApiError(404, `${resource} "${name}" not found`, { details: { name, kind: resource } });

export const noSuchPath = () => new ApiError(404, 'the server could not find the requested resource');

export const versionTooLarge = (wanted: bigint, current: bigint) =>
  new ApiError(504, `Timeout: Too large resource version: ${wanted}, current: ${current}`, {
    details: {
      causes: [{ reason: 'ResourceVersionTooLarge', message: 'Too large resource version' }],
      retryAfterSeconds: 1,
    },
  });
