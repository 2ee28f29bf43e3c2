import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'vitest';
import { eventually } from '../../support/eventually.js';
import { accountWith } from '../../support/lab/add-ons.js';
import type { Lab } from '../../support/lab/lab.js';
import { hostProgramPod } from '../../support/lab/pods.js';

export const API_CLUSTER_IP = '10.96.0.1';
export const patiently = <T>(check: () => T | Promise<T>) => eventually(check, { timeoutMs: 120_000, intervalMs: 250 });

const JOURNAL = '/var/log/calls';

interface Call {
  pod: string;
  route: 'variables' | 'clusterIp';
  fromMs: number;
  toMs: number;
  server?: string;
  error?: string;
}

/** Pods that run caller.mjs, the record of all their calls, and the failures that the docs own up to. */
export class Callers {
  readonly #excuses: ((call: Call) => boolean)[] = [];

  constructor(private readonly lab: Lab) {}

  async prepare(): Promise<void> {
    const source = await readFile(join(import.meta.dirname, 'caller.mjs'), 'utf8');
    await this.lab.edge.run(['touch', JOURNAL]);
    await this.lab.apply(...accountWith('caller', [{ apiGroups: [''], resources: ['configmaps'], verbs: ['get'] }]), {
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { name: 'caller' },
      data: { 'main.mjs': source },
    });
  }

  async start(name: string): Promise<void> {
    const volumeMounts = [
      { name: 'source', mountPath: '/source' },
      { name: 'journal', mountPath: '/journal' },
    ];
    const volumes = [
      { name: 'source', configMap: { name: 'caller' } },
      { name: 'journal', hostPath: { path: JOURNAL } },
    ];
    const fields = { container: { volumeMounts }, spec: { serviceAccountName: 'caller', volumes } };
    await this.lab.apply(await hostProgramPod(name, ['node', '/source/main.mjs', API_CLUSTER_IP, '/journal'], fields));
  }

  /** Waits until the pod's next calls, by both routes, have these outcomes: a server's name, or an error. */
  async reach(pod: string, variables: string | RegExp, clusterIp = variables): Promise<void> {
    const sinceMs = Date.now();
    await patiently(async () => {
      const calls = (await this.#calls()).filter((call) => call.pod === pod && call.fromMs > sinceMs);
      for (const [route, outcome] of Object.entries({ variables, clusterIp })) {
        const last = calls.findLast((call) => call.route === route);
        expect(last?.server ?? last?.error, `${pod}, by ${route}`).toMatch(outcome);
      }
    });
  }

  /** Calls may fail to connect while `action` runs. */
  async excuseWhile(action: () => Promise<unknown>): Promise<void> {
    const down = { fromMs: Date.now(), toMs: Number.POSITIVE_INFINITY };
    this.#excuses.push(
      ({ fromMs, toMs, error = '' }) =>
        toMs >= down.fromMs && fromMs <= down.toMs && /^(ECONNREFUSED|ECONNRESET|EPIPE)$/.test(error),
    );
    await action();
    down.toMs = Date.now();
  }

  async unexcusedFailures(): Promise<Call[]> {
    return (await this.#calls()).filter((call) => call.error && !this.#excuses.some((covers) => covers(call)));
  }

  async #calls(): Promise<Call[]> {
    const lines = (await readFile(this.lab.onDisk(JOURNAL), 'utf8')).split('\n').slice(0, -1);
    return lines.map((line) => JSON.parse(line));
  }
}
