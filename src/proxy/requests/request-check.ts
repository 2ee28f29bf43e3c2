import type { BearerToken } from '../../identity/bearer-token.js';
import { accountOf, type Pod } from '../../kube/pod.js';
import { objectKey } from '../../kube/scope.js';
import type { KubeletReplay } from '../../node/kubelet-replay.js';
import { isServiceAddOn } from '../../node/verdict/add-ons.js';
import type { BootPod } from '../../node/verdict/boot-pod.js';
import { type Finding, finding, type Problem, REASONS, type Reason } from '../../node/verdict/findings.js';
import { unseenCni } from './cni-check.js';
import { type Purpose, purposeOf } from './purpose.js';
import { type Asked, askerKey, type Gap, type RequestRecord, type Row } from './request-record.js';
import { isRead, type RequestReplay, requestOf } from './request-replay.js';

// A check reads each object that a pod has got, and callers of the admin port must not keep the disk busy.
const REUSE_MS = 5000;
// Of one caller and one reason.
const MAX_SHOWN = 10;

const OF_PURPOSES: Partial<Record<Purpose, readonly [Reason, why?: string]>> = {
  election: ['LeaderElection'],
  ipam: ['IpamNeedsServer', 'no pod would get an address'],
  review: ['ReviewNeedsServer', 'the pod could not check who calls it'],
};

const OF_GAPS: Record<Gap, string> = {
  overflow: 'its requests are too many or too long for the hub to remember',
  earlier: 'the hub has no record of the requests that it made at its start; replace the pod',
};

/** An operator's trial vouches only for what failed during it. `excusable` is false for what it cannot have covered. */
type Failure = readonly [reason: Reason, message: string, excusable: boolean];

type Rows = readonly [Row, ...Row[]];

/** What the pods' TokenRequests tell of the service accounts that they are for, as calico-node's do of its CNI plugin's. */
interface Lent {
  readonly lenders: readonly Pod[];
  readonly token: BearerToken;
}

interface Kept {
  readonly revision: number;
  readonly starting: readonly BootPod[];
  readonly atMs: number;
  readonly findings: readonly Finding[];
}

/** Finds the pods whose own requests would fail offline. */
export class RequestCheck {
  #kept: Kept | undefined;

  constructor(
    private readonly record: RequestRecord,
    private readonly replay: RequestReplay,
  ) {}

  async findings(kubelet: KubeletReplay, starting: readonly BootPod[], thorough: boolean): Promise<readonly Finding[]> {
    const { revision } = this.record;
    const atMs = performance.now();
    const kept = this.#kept;
    const current = kept?.revision === revision && kept.starting === starting && atMs - kept.atMs < REUSE_MS;
    if (current && !thorough) return kept.findings;
    const findings = await this.#check(kubelet, starting);
    this.#kept = { revision, starting, atMs, findings };
    return findings;
  }

  async #check(kubelet: KubeletReplay, starting: readonly BootPod[]): Promise<Finding[]> {
    const findings = this.record.overflowed ? [finding('RequestsNotKnown')] : [];
    const lent = new Map<string, Lent>();
    const all = this.record.rowsFor(starting);
    findings.push(...unseenCni(starting, all), ...unseenAddOns(starting, all));
    const byUid = new Map(starting.map((pod) => [pod.uid, pod]));
    const cached = new Set<Row>();
    for (const rows of byCaller(all)) {
      const [{ podUid, account }] = rows;
      const pod = byUid.get(podUid);
      const { lenders = [], token } = lent.get(account) ?? {};
      const owners = pod ? [pod] : [...starting.filter((one) => accountOf(one) === account), ...lenders];
      const problems = await this.#problems(
        rows,
        pod ? await this.replay.tokenOf(pod, kubelet) : token,
        owners,
        lent,
        cached,
      );
      const blamed = owners.find((one) => !one.copesOffline);
      const named = blamed ?? owners[0];
      for (const [reason, message, excusable] of problems) {
        const excused = excusable && named && !blamed && REASONS[reason][0] !== 'warning';
        const text = pod ? message : `as service account ${account}, ${message}`;
        findings.push(finding(excused ? 'PodCopes' : reason, text, named && objectKey(named)));
      }
    }
    this.record.noteCached(cached);
    return findings;
  }

  async #problems(
    rows: Rows,
    token: BearerToken | undefined,
    owners: Pod[],
    lent: Map<string, Lent>,
    cached: Set<Row>,
  ): Promise<Failure[]> {
    const failures: Failure[] = [];
    const identities = new Map<string, string | undefined>();
    for (const row of rows) {
      const { asked } = row;
      if (typeof asked !== 'object') {
        failures.push(['RequestsNotKnown', OF_GAPS[asked], true]);
        continue;
      }
      if (!identities.has(row.identity)) identities.set(row.identity, this.replay.identityOf(row, token));
      const identity = identities.get(row.identity);
      const { failure, issued } = await this.replay.replay(identity, asked, token);
      if (failure) {
        const [reason, message] = problemOf(asked, failure);
        failures.push([reason, message, identity !== undefined && !asked.wasCached && reason !== 'IpamNeedsServer']);
      } else if (isRead(asked)) cached.add(row);
      // A token for another audience, or for one pod, is not what a CNI plugin is given.
      if (issued?.podUid !== '' || asked.token?.audiences.length) continue;
      const { account } = issued;
      lent.set(account, { lenders: [...(lent.get(account)?.lenders ?? []), ...owners], token: issued });
    }
    return [false, true].flatMap((excusable) =>
      shown(failures.filter((one) => one[2] === excusable)).map((problem): Failure => [...problem, excusable]),
    );
  }
}

/** One that was started before the hub was installed goes on calling the API server, so nothing is cached for it. */
function unseenAddOns(starting: readonly BootPod[], rows: readonly Row[]): Finding[] {
  const callers = new Set(rows.map(({ podUid }) => podUid));
  return starting
    .filter((pod) => isServiceAddOn(pod) && pod.tokenAudiences.length > 0 && !callers.has(pod.uid))
    .map((pod) =>
      finding('RequestsNotKnown', 'it has made no request through the hub; replace the pod', objectKey(pod)),
    );
}

/** Pods come before service accounts, so that it is known by then who has lent each its token. */
function byCaller(rows: readonly Row[]): Rows[] {
  const groups = new Map<string, [Row, ...Row[]]>();
  for (const row of rows) if (!groups.get(askerKey(row))?.push(row)) groups.set(askerKey(row), [row]);
  return [...groups.values()].sort(([a], [b]) => Number(a.podUid === '') - Number(b.podUid === ''));
}

/** Whether a program survives a failed request cannot be seen from here, unless the request's purpose tells. */
function problemOf(asked: Asked, failure: string): Problem {
  const otherwise = isRead(asked) ? 'ReadNotCached' : 'WriteNeedsServer';
  const [reason, why = failure] = OF_PURPOSES[purposeOf(requestOf(asked))] ?? [otherwise];
  return [reason, `${asked.method} ${asked.url} would fail: ${why}`];
}

/** One request is enough to explain a no. To judge an unknown, an operator needs to see them all. */
function shown(failures: readonly Failure[]): Problem[] {
  return [...new Set(failures.map(([reason]) => reason))].flatMap((reason) => {
    const messages = [...new Set(failures.flatMap((one) => (one[0] === reason ? one[1] : [])))].sort();
    const most = REASONS[reason][0] === 'no' ? 1 : MAX_SHOWN;
    const more = most > 1 && messages.length > most ? [`${messages.length - most} more would fail`] : [];
    return [...messages.slice(0, most), ...more].map((message): Problem => [reason, message]);
  });
}
