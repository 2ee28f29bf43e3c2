import { mkdir, mkdtemp, readFile, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pino } from 'pino';
import { expect, vi } from 'vitest';
import { stringify } from 'yaml';
import { CredentialFiles } from '../../../src/pki/credential-files.js';
import { Login } from '../../../src/pki/login.js';
import { AS_NODE, Upstream } from '../../../src/upstream/upstream.js';
import type { ClusterClient } from '../../support/real/cluster-client.js';

// Asks the API server "who am I?" with one kubeconfig, through real kubectl and through the hub's own modules.

export const REVIEWS = '/apis/authentication.k8s.io/v1/selfsubjectreviews';
export const REVIEW = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };
const TIMINGS = {
  probeAfterMs: 5000,
  idleProbeMs: 60_000,
  minPatienceMs: 60_000,
  maxPatienceMs: 60_000,
  maxReconnectMs: 60_000,
};

export const base64 = (text: string) => Buffer.from(text).toString('base64');
export const trusting = (...pems: string[]) => ({ 'certificate-authority-data': base64(pems.join('')) });
export const showing = ({ cert, key }) => ({ 'client-certificate-data': base64(cert), 'client-key-data': base64(key) });

export interface Setup {
  /** Fields over those of a cluster with the right server and CA. */
  cluster?: object;
  user: object;
  /** Fields over those of the whole kubeconfig. */
  root?: object;
  /** Written beside the kubeconfig, and executable. */
  files?: Record<string, string>;
  env?: Record<string, string>;
}

/**
 * Both accept; both refuse, and the hub says why; or they differ, and docs/connecting.md lists the case by name.
 * `hubOnlyWarns` is for what kubectl refuses and a release of the hub accepted.
 */
export type Expected =
  'accepted' | RegExp | { onlyHubRefuses: RegExp } | { hubOnlyWarns: RegExp } | 'only kubectl refuses';

export async function writeSetup(cluster: ClusterClient, setup: Setup): Promise<string> {
  const dir = await mkdtemp(join(cluster.access.dir, 'reach-'));
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'c', cluster: { server: cluster.url, ...trusting(cluster.ca), ...setup.cluster } }],
    users: [{ name: 'u', user: setup.user }],
    contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
    'current-context': 'x',
    ...setup.root,
  };
  const kubeconfig = stringify(config, { version: '1.1', lineWidth: 0 });
  for (const [name, text] of Object.entries({ ...setup.files, kubeconfig })) {
    await mkdir(dirname(join(dir, name)), { recursive: true });
    await writeFile(join(dir, name), text, { mode: 0o700 });
  }
  return join(dir, 'kubeconfig');
}

type Outcome = { user?: { username: string }; refusal?: string };

export function throughKubectl(cluster: ClusterClient, kubeconfig: string): Promise<Outcome> {
  // With no usable context, kubectl would try port 8080 of this machine.
  const env = { KUBERNETES_MASTER: cluster.url };
  return cluster.kubectl(['auth', 'whoami', '--output=json'], { kubeconfig, env }).then(
    (output) => ({ user: JSON.parse(output).status.userInfo }),
    (error) => ({ refusal: error.stderr || error.message }),
  );
}

export async function throughHub(kubeconfig: string, warnings: string[] = []): Promise<Outcome> {
  const log = pino({ enabled: false });
  let files: CredentialFiles | undefined;
  let upstream: Upstream | undefined;
  try {
    files = await CredentialFiles.open(kubeconfig, {
      info() {},
      warn: (fields) => warnings.push(JSON.stringify(fields)),
    });
    const login = new Login(files, log);
    upstream = new Upstream({
      ...{ servers: [new URL(files.current.server)], lbMode: 'priority', timings: TIMINGS, userAgent: 'holdfast' },
      ...{ log, login, identity: () => login.current },
    });
    login.onChange(() => upstream.credentialChanged());
    const { status, body } = await upstream.call(AS_NODE, REVIEWS, REVIEW);
    return body ? { user: body.status.userInfo } : { refusal: `the API server answered ${status}` };
  } catch (error) {
    return { refusal: [error.message, files?.problem].join('; ') };
  } finally {
    files?.close();
    upstream?.stop();
  }
}

/** Returns the kubeconfig's path. */
export async function compare(cluster: ClusterClient, name: string, setup: Setup, expected: Expected) {
  const kubeconfig = await writeSetup(cluster, setup);
  for (const [variable, value] of Object.entries(setup.env ?? {})) vi.stubEnv(variable, value);
  const warnings: string[] = [];
  const both = Promise.all([throughKubectl(cluster, kubeconfig), throughHub(kubeconfig, warnings)]);
  const [kubectl, hub] = await both.finally(() => vi.unstubAllEnvs());
  const accepted = { user: expect.objectContaining({ username: expect.any(String) }) };
  const refused = (why = /./) => ({ refusal: expect.stringMatching(why) });
  if (expected === 'accepted') {
    expect(kubectl).toEqual(accepted);
    expect(hub).toEqual(kubectl);
    expect(warnings.join()).not.toContain('corrections');
  } else if (expected instanceof RegExp) {
    expect({ kubectl, hub }).toEqual({ kubectl: refused(), hub: refused(expected) });
  } else {
    if (typeof expected === 'object' && 'hubOnlyWarns' in expected)
      expect(warnings).toEqual([expect.stringMatching(expected.hubOnlyWarns)]);
    expect({ kubectl, hub }).toEqual(
      expected === 'only kubectl refuses' || 'hubOnlyWarns' in expected
        ? { kubectl: refused(), hub: accepted }
        : { kubectl: accepted, hub: refused(expected.onlyHubRefuses) },
    );
    const page = await readFile(new URL('../../../docs/connecting.md', import.meta.url), 'utf8');
    expect(page.toLowerCase().replaceAll('`', '')).toContain(`| ${name.toLowerCase()} `);
  }
  return kubeconfig;
}
