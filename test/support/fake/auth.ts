import { randomBytes, randomUUID } from 'node:crypto';
import type { Exchange } from './exchange.js';
import type { KubeObject, Metadata } from './objects.js';
import type { Attributes, User } from './request.js';
import { timestamp } from './store.js';

export const API_AUDIENCE = 'https://kubernetes.default.svc.cluster.local';
export const ANONYMOUS: User = { username: 'system:anonymous', groups: ['system:unauthenticated'] };
const PUBLIC_PATHS = ['/version', '/livez', '/readyz', '/healthz'];

export interface TokenOptions {
  audiences?: string[];
  /** An hour by default. Any value is taken, so that a token can be made to expire at once. */
  expirationSeconds?: number;
}

interface Grant {
  user: User;
  audiences: string[];
  expiresAtMs: number;
  /** Set if the token is bound to a pod that existed when it was issued. It dies with that pod. */
  pod?: { key: string; uid?: string };
}

const base64url = (value: object) => Buffer.from(JSON.stringify(value)).toString('base64url');

/** Tokens, and who may do what. */
export class Auth {
  /** Replace it to refuse things. By default anonymous callers get health and version, and everyone else everything. */
  authorize = (user: User, attributes: Attributes): boolean =>
    user.username !== ANONYMOUS.username || PUBLIC_PATHS.includes(attributes.path);
  /** The clock that tokens are issued and expire by. */
  now = (): number => Date.now();

  readonly #grants = new Map<string, Grant>();
  readonly #accountUids = new Map<string, string>();

  constructor(readonly find: (resource: string, key: string) => KubeObject | undefined) {}

  /** An opaque token that never expires. */
  addToken(username: string, groups: string[] = [], token = randomBytes(24).toString('hex')): string {
    const user = { username, groups: [...groups, 'system:authenticated'] };
    this.#grants.set(token, { user, audiences: [API_AUDIENCE], expiresAtMs: Infinity });
    return token;
  }

  /** A token for the service account 'NAMESPACE/NAME', which need not exist. Its signature is random bytes. */
  issueToken(account: string, options: TokenOptions & { pod?: Metadata } = {}): string {
    const [name = '', namespace = 'default'] = account.split('/').reverse();
    const username = `system:serviceaccount:${namespace}:${name}`;
    if (!this.#accountUids.has(username)) this.#accountUids.set(username, randomUUID());
    const uid = this.find('serviceaccounts', `${namespace}/${name}`)?.metadata.uid ?? this.#accountUids.get(username);
    const audiences = options.audiences?.length ? options.audiences : [API_AUDIENCE];
    const podKey = `${namespace}/${options.pod?.name}`;
    const stored = options.pod && this.find('pods', podKey);
    const pod = options.pod && { name: `${options.pod.name}`, uid: `${options.pod.uid || stored?.metadata.uid}` };
    const nodeName: string | undefined = stored?.spec?.nodeName;
    const iat = Math.floor(this.now() / 1000);
    const exp = iat + (options.expirationSeconds ?? 3600);
    const jti = randomUUID();
    const claims = {
      ...{ aud: audiences, exp, iat, iss: API_AUDIENCE, jti, nbf: iat, sub: username },
      'kubernetes.io': { namespace, node: nodeName && { name: nodeName }, pod, serviceaccount: { name, uid } },
    };
    const token = [base64url({ alg: 'RS256' }), base64url(claims), randomBytes(256).toString('base64url')].join('.');
    const extra = {
      'authentication.kubernetes.io/credential-id': [`JTI=${jti}`],
      ...(nodeName && { 'authentication.kubernetes.io/node-name': [nodeName] }),
      ...(pod && {
        'authentication.kubernetes.io/pod-name': [pod.name],
        'authentication.kubernetes.io/pod-uid': [pod.uid],
      }),
    };
    const groups = ['system:serviceaccounts', `system:serviceaccounts:${namespace}`, 'system:authenticated'];
    this.#grants.set(token, {
      user: { username, uid, groups, extra },
      audiences,
      expiresAtMs: exp * 1000,
      pod: stored && { key: podKey, uid: pod?.uid },
    });
    return token;
  }

  revoke(token: string | undefined): void {
    if (!this.#grants.delete(`${token}`)) throw new Error('This token was not issued here, or is already revoked');
  }

  /** The token's user, or the reason why it has none. */
  review(token: string, wanted = [API_AUDIENCE]): { user?: User; audiences?: string[]; error?: string } {
    const grant = this.#grants.get(token);
    if (!grant) return { error: 'invalid bearer token' };
    if (grant.expiresAtMs <= this.now()) return { error: '[invalid bearer token, service account token has expired]' };
    if (grant.pod && this.find('pods', grant.pod.key)?.metadata.uid !== grant.pod.uid) {
      return { error: '[invalid bearer token, service account token has been invalidated]' };
    }
    const audiences = grant.audiences.filter((audience) => wanted.includes(audience));
    if (audiences.length === 0)
      return { error: '[invalid bearer token, token audiences is invalid for the target audiences]' };
    return { user: grant.user, audiences };
  }

  /** Answers a TokenRequest or a review. Returns false for any other request. */
  serve(exchange: Exchange, user: User): boolean {
    const { verb, resource, subresource, namespace, name, group, version } = exchange.request;
    if (verb !== 'create') return false;
    const answer = (kind: string, status: object, fields: object = {}) => {
      const { metadata, spec } = exchange.object;
      exchange.send(201, { kind, apiVersion: `${group}/${version}`, metadata, spec, status, ...fields });
      return true;
    };
    const { spec = {} } = exchange.object;
    const allowed = (subject: User) => ({
      allowed: this.authorize(subject, { path: '', ...spec.resourceAttributes, ...spec.nonResourceAttributes }),
    });
    switch (subresource ? `${resource}/${subresource}` : resource) {
      case 'serviceaccounts/token': {
        const { expirationSeconds = 3600, audiences, boundObjectRef } = spec;
        const expirationTimestamp = timestamp(this.now() + expirationSeconds * 1000);
        const token = this.issueToken(`${namespace}/${name}`, { expirationSeconds, audiences, pod: boundObjectRef });
        return answer(
          'TokenRequest',
          { token, expirationTimestamp },
          {
            apiVersion: 'authentication.k8s.io/v1',
            metadata: { name, namespace },
            spec: { ...spec, audiences: audiences?.length ? audiences : [API_AUDIENCE], expirationSeconds },
          },
        );
      }
      case 'tokenreviews': {
        const result = this.review(spec.token, spec.audiences?.length ? spec.audiences : undefined);
        return answer('TokenReview', result.user ? { authenticated: true, ...result } : { user: {}, ...result });
      }
      case 'selfsubjectreviews':
        return answer('SelfSubjectReview', { userInfo: user });
      case 'selfsubjectaccessreviews':
        return answer('SelfSubjectAccessReview', allowed(user));
      case 'subjectaccessreviews':
        return answer(
          'SubjectAccessReview',
          allowed({ username: spec.user, uid: spec.uid, groups: spec.groups ?? [] }),
        );
      default:
        return false;
    }
  }
}
