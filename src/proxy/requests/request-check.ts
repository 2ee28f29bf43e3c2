import type { BearerToken } from '../../identity/bearer-token.js';
import type { Pod } from '../../kube/pod.js';
import { objectKey } from '../../kube/scope.js';
import type { KubeletReplay } from '../../node/kubelet-replay.js';
import type { NodePods } from '../../node/node-pods.js';
import { type Finding, finding, type Problem, REASONS, type Reason } from '../../node/verdict/findings.js';
import { unseenCni } from './cni-check.js';
import { type Purpose, purposeOf } from './purpose.js';
import { type Asked, accountOf, askerKey, type Gap, type RequestRecord, type Row } from './request-record.js';
import { isRead, type RequestReplay, requestOf } from './request-replay.js';

// A check reads each object that a pod has got, and callers of the admin port must not keep the disk busy.
const REUSE_MS = 5000;
// Of one caller and one reason.
const MAX_SHOWN = 10;

const OF_PURPOSES: Partial<Record<Purpose, Problem>> = {
  election: ['LeaderElection', 'nobody can hold a Lease without the API server'],
  ipam: ['IpamNeedsServer', 'no pod would get an address'],
  review: ['ReviewNeedsServer', 'the pod could not check who calls it'],
};

const OF_GAPS: Record<Gap, string> = {
  overflow: 'its requests are too many or too long for the hub to remember',
  earlier: 'the hub has no record of the requests that it made at its start; replace the pod',
};

type Rows = readonly [Row, ...Row[]];

/** What the pods' TokenRequests tell of the service accounts that they are for, as calico-node's do of its CNI plugin's. */
interface Lent {
  readonly lenders: readonly Pod[];
  readonly token: BearerToken;
}

/** Finds the pods whose own requests would fail offline. */
export class RequestCheck {
  #kept: { readonly revision: number; readonly atMs: number; readonly findings: readonly Finding[] } | undefined;

  constructor(
    private readonly record: RequestRecord,
    private readonly replay: RequestReplay,
    private readonly pods: NodePods,
  ) {}

  async findings(kubelet: KubeletReplay, thorough: boolean): Promise<readonly Finding[]> {
    const { revision } = this.record;
    const atMs = performance.now();
    if (!thorough && this.#kept?.revision === revision && atMs - this.#kept.atMs < REUSE_MS) return this.#kept.findings;
    const findings = await this.#check(kubelet);
    this.#kept = { revision, atMs, findings };
    return findings;
  }

  async #check(kubelet: KubeletReplay): Promise<Finding[]> {
    const starting = this.pods.all.filter((pod) => !pod.finished && !pod.terminating);
    const findings = this.record.overflowed ? [finding('RequestsNotKnown')] : [];
    const lent = new Map<string, Lent>();
    const all = this.record.rowsFor(starting);
    findings.push(...unseenCni(starting, all));
    for (const rows of byCaller(all)) {
      const [{ podUid, account }] = rows;
      const pod = starting.find(({ uid }) => uid === podUid);
      const { lenders = [], token } = lent.get(account) ?? {};
      const owners = pod ? [pod] : [...starting.filter((one) => accountOf(one) === account), ...lenders];
      const problems = await this.#problems(rows, pod ? await this.replay.tokenOf(pod, kubelet) : token, owners, lent);
      const blamed = owners.find((one) => !one.copesOffline);
      const named = blamed ?? owners[0];
      for (const [reason, message] of problems) {
        const excused = named && !blamed && REASONS[reason][0] !== 'warning';
        const text = pod ? message : `as service account ${account}, ${message}`;
        findings.push(finding(excused ? 'PodCopes' : reason, text, named && objectKey(named)));
      }
    }
    return findings;
  }

  async #problems(
    rows: Rows,
    token: BearerToken | undefined,
    owners: Pod[],
    lent: Map<string, Lent>,
  ): Promise<Problem[]> {
    const messages = new Map<Reason, Set<string>>();
    const report = (...[reason, message]: Problem): unknown =>
      messages.set(reason, (messages.get(reason) ?? new Set()).add(message));
    const identities = new Map<string, string | undefined>();
    for (const row of rows) {
      const { asked } = row;
      if (typeof asked !== 'object') {
        report('RequestsNotKnown', OF_GAPS[asked]);
        continue;
      }
      if (!identities.has(row.identity)) identities.set(row.identity, this.replay.identityOf(row, token));
      const { failure, issued } = await this.replay.replay(identities.get(row.identity), asked);
      if (failure) report(...problemOf(asked, failure));
      // A token for another audience, or for one pod, is not what a CNI plugin is given.
      if (issued?.podUid !== '' || asked.token?.audiences.length) continue;
      const { account } = issued;
      lent.set(account, { lenders: [...(lent.get(account)?.lenders ?? []), ...owners], token: issued });
    }
    return [...messages].flatMap(([reason, all]) => shown(reason, [...all].sort()));
  }
}

/** Pods come before service accounts, so that it is known by then who has lent each its token. */
function byCaller(rows: readonly Row[]): Rows[] {
  const groups = new Map<string, [Row, ...Row[]]>();
  for (const row of rows) if (!groups.get(askerKey(row))?.push(row)) groups.set(askerKey(row), [row]);
  return [...groups.values()].sort(([a], [b]) => Number(a.podUid === '') - Number(b.podUid === ''));
}

/** Whether a program survives a failed request cannot be seen from here, unless the request's purpose tells. */
function problemOf(asked: Asked, failure: string): Problem {
  const [reason, why] = OF_PURPOSES[purposeOf(requestOf(asked))] ?? [
    isRead(asked) ? 'ReadNotCached' : 'WriteNeedsServer',
    failure,
  ];
  return [reason, `${asked.method} ${asked.url} would fail: ${why}`];
}

/** One request is enough to explain a no. To judge an unknown, an operator needs to see them all. */
function shown(reason: Reason, messages: readonly string[]): Problem[] {
  if (REASONS[reason][0] === 'no') return messages.slice(0, 1).map((message) => [reason, message]);
  const more = messages.length - MAX_SHOWN;
  const lines = more > 0 ? [...messages.slice(0, MAX_SHOWN), `${more} more would fail`] : messages;
  return lines.map((message) => [reason, message]);
}
