import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Pool } from 'undici';
import { issueCertificate, type KeyPair, type Validity } from './authority.js';
import { type KubeconfigUser, kubeconfigText } from './kubeconfig.js';
import { type RunOptions, run, waitFor } from './processes.js';
import { program } from './programs.js';
import type { Version } from './versions.js';

/** All that another process needs in order to use a running cluster. */
export interface ClusterAccess {
  version: Version;
  port: number;
  dir: string;
  etcdUrl: string;
  authority: KeyPair;
  admin: KeyPair;
}

/** An object or a list, as far as the harness knows it. */
export interface KubeJson {
  metadata: { name: string; namespace?: string; uid: string; resourceVersion: string; continue?: string };
  items: KubeJson[];
  [field: string]: unknown;
}

export interface PolicyRule {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
  resourceNames?: string[];
}

const BULK_CONCURRENCY = 16;
const RBAC = '/apis/rbac.authorization.k8s.io/v1';

export const uniqueName = (prefix: string) => `${prefix}-${randomBytes(4).toString('hex')}`;

/** The administrator's side of a running cluster. */
export class ClusterClient {
  readonly version: Version;
  readonly port: number;
  readonly url: string;
  /** The cluster's CA, in PEM. */
  readonly ca: string;
  readonly admin: KeyPair;
  readonly adminKubeconfig: string;
  /** Keep-alive HTTP/1.1 connections as the administrator, for watches and for replies that are not JSON. */
  readonly pool: Pool;

  constructor(readonly access: ClusterAccess) {
    this.version = access.version;
    this.port = access.port;
    this.url = `https://127.0.0.1:${access.port}`;
    this.ca = access.authority.cert;
    this.admin = access.admin;
    this.adminKubeconfig = join(access.dir, 'admin.conf');
    this.pool = new Pool(this.url, { connect: { ca: this.ca, ...this.admin } });
  }

  /** JSON in and out; a PATCH is a merge patch. Anything but a 2xx throws an error that has a `statusCode`. */
  async request<T = KubeJson>(method: string, path: string, body?: unknown): Promise<T> {
    const reply = await this.pool.request({
      method,
      path,
      headers: { 'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json' },
      body: JSON.stringify(body),
    });
    const { statusCode } = reply;
    if (statusCode < 300) return (await reply.body.json()) as T;
    throw Object.assign(new Error(`${method} ${path}: ${statusCode} ${await reply.body.text()}`), { statusCode });
  }

  async createAll(path: string, objects: Iterable<unknown>): Promise<void> {
    const queue = [...objects].values();
    const work = async () => {
      for (const object of queue) await this.request('POST', path, object);
    };
    await Promise.all(Array.from({ length: BULK_CONCURRENCY }, work));
  }

  /** Creates a namespace that no other test has, and returns its name. */
  async createNamespace(prefix = 'test'): Promise<string> {
    const name = uniqueName(prefix);
    await this.request('POST', '/api/v1/namespaces', { metadata: { name } });
    return name;
  }

  issue(commonName: string, organizations: string[] = [], validity?: Validity): Promise<KeyPair> {
    return issueCertificate(this.access.authority, { commonName, organizations, ...validity });
  }

  issueServing(hosts: string[]): Promise<KeyPair> {
    return issueCertificate(this.access.authority, { commonName: 'server', hosts });
  }

  /** Writes a kubeconfig, which goes when the cluster does, and returns its path. */
  async kubeconfig(user: KubeconfigUser, serverUrl = this.url, ca = this.ca): Promise<string> {
    const path = join(this.access.dir, `${uniqueName('user')}.conf`);
    await writeFile(path, kubeconfigText(serverUrl, ca, user), { mode: 0o600 });
    return path;
  }

  /** Each call makes a new key. To share one key with the hub, use `issue` and `kubeconfig`. */
  async nodeKubeconfig(name: string, serverUrl?: string): Promise<string> {
    return this.kubeconfig(await this.issue(`system:node:${name}`, ['system:nodes']), serverUrl);
  }

  /** Grants rules across the cluster, and returns once the authorizer has seen them. */
  async grant(user: string, rules: PolicyRule[]): Promise<void> {
    const name = uniqueName('grant');
    await this.request('POST', `${RBAC}/clusterroles`, { metadata: { name }, rules });
    await this.request('POST', `${RBAC}/clusterrolebindings`, {
      metadata: { name },
      roleRef: { kind: 'ClusterRole', name },
      subjects: [{ kind: 'User', name: user }],
    });
    for (const rule of rules) {
      const [resource, subresource] = rule.resources[0]?.split('/') ?? [];
      const [group, verb, objectName] = [rule.apiGroups[0], rule.verbs[0], rule.resourceNames?.[0]];
      const spec = { user, resourceAttributes: { group, resource, subresource, verb, name: objectName } };
      await waitFor(`${user} to be allowed to ${verb} ${resource}`, async () => {
        const path = '/apis/authorization.k8s.io/v1/subjectaccessreviews';
        return (await this.request<{ status: { allowed: boolean } }>('POST', path, { spec })).status.allowed;
      });
    }
  }

  /** Creates the account if it is new, grants it the rules across the cluster, and returns a fresh token. */
  async serviceAccountToken(namespace: string, name: string, rules: PolicyRule[] = [], spec = {}): Promise<string> {
    const accounts = `/api/v1/namespaces/${namespace}/serviceaccounts`;
    await this.request('POST', accounts, { metadata: { name } }).catch((error) => {
      if (error.statusCode !== 409) throw error;
    });
    if (rules.length > 0) await this.grant(`system:serviceaccount:${namespace}:${name}`, rules);
    return (await this.request<{ status: { token: string } }>('POST', `${accounts}/${name}/token`, { spec })).status
      .token;
  }

  /** kubectl of the server's own version, as the administrator unless given a kubeconfig. Returns its stdout. */
  async kubectl(args: string[], options: RunOptions & { kubeconfig?: string } = {}): Promise<string> {
    // kubectl keeps its discovery cache under HOME, keyed by a port that a later cluster may reuse.
    const env = { HOME: this.access.dir, KUBECONFIG: options.kubeconfig ?? this.adminKubeconfig, ...options.env };
    return run(await program('kubectl', this.version), args, { ...options, env });
  }
}
