import type { Status } from '../admin/status.js';
import { ageOf, bytesText, counted, span, table, timeText } from './terminal.js';

type Rows = string[][];
type Link = { state: string; sinceMs: number; reason?: string; proxy?: string | undefined } & Detoured;
type Detoured = { through?: string; ownLink?: string };

const headed = (head: string[], rows: Rows): Rows => (rows.length > 0 ? [head, ...rows] : []);

export function verdictText({ verdict, node }: Status): string {
  const question = `Would ${node ?? 'this node'} come back if it rebooted offline now?`;
  return sectionsText([
    [[`${question} ${verdict.answer.toUpperCase()} (${counted(verdict.pods, 'pod')} checked)`]],
    headed(
      ['LEVEL', 'REASON', 'POD', 'DETAIL'],
      verdict.findings.map(({ level, reason, pod, message }) => [level, reason, pod ?? '-', message]),
    ),
  ]);
}

/** The verdict first, then the hub's own state. */
export function statusText(status: Status): string {
  const { problems, filters } = status;
  const sections: Rows[] = [
    headed(
      ['PROBLEM'],
      problems.map((problem) => [problem]),
    ),
    headed(['LINK', 'ADDRESS', 'STATE', 'SINCE', 'DETAIL'], links(status)),
    headed(['CAUSE', 'WHAT TO DO'], advice(status)),
    headed(['NEIGHBOUR', 'ADDRESS', 'STATE', 'LINK', 'READY PODS', 'DETAIL'], neighbours(status)),
    summary(status),
    headed(
      ['FILTER', 'STATE', 'MISSES', 'DETAIL'],
      filters.map(({ name, state, misses, reason }) => [name, state, `${misses}`, reason ?? '']),
    ),
  ];
  return `${verdictText(status)}\n${sectionsText(sections)}`;
}

function sectionsText(sections: Rows[]): string {
  return sections
    .filter((rows) => rows.length > 0)
    .map(table)
    .join('\n');
}

function wayOf({ through, ownLink, proxy }: Link): string {
  if (through) return `through the neighbour ${through}; own link: ${ownLink}`;
  return proxy ? `through the proxy ${proxy}` : '';
}

function links({ servers, tunnels }: Status): Rows {
  const row = (kind: string, address: string, link: Link): string[] => [
    ...[kind, address, link.state],
    `${timeText(link.sinceMs)} (${ageOf(link.sinceMs)})`,
    link.reason ?? wayOf(link),
  ];
  return [
    ...servers.map((one) => row('API server', one.url, one)),
    ...tunnels.map((one) => row('tunnel', one.server, one)),
  ];
}

function neighbours({ site }: Status): Rows {
  return (site?.neighbours ?? []).map(({ name, address, state, online, readyPods, reason, quietSeconds }) => [
    ...[name, address ?? '-', state],
    ...(state === 'up' ? [online ? 'up' : 'down', `${readyPods}`] : ['-', '-']),
    reason ?? (state === 'up' ? '' : `not heard for ${span(quietSeconds * 1000)}`),
  ]);
}

/** One cause often takes every link down, and is then named once. */
function advice({ servers, tunnels }: Status): Rows {
  const rows = [...servers, ...tunnels].flatMap((link) =>
    link.state === 'down' && link.cause && link.advice ? [[link.cause, link.advice]] : [],
  );
  return [...new Map(rows.map((row) => [row[1], row])).values()];
}

function summary(status: Status): Rows {
  const { version, serverVersion, cache, certificates, rejoin, feeds, outbox, events } = status;
  const { confirmedAtMs, damage } = cache;
  const held = `${counted(cache.views, 'list')} and ${counted(cache.entries, 'single reply', 'single replies')}`;
  const rows = [
    ['Version:', `holdfast ${version}, Kubernetes ${serverVersion ?? 'not known yet'}`],
    ['Cache:', `${bytesText(cache.bytes)} of ${bytesText(cache.limitBytes)}, in ${held}; ${cache.evicted} evicted`],
    [
      'Cache age:',
      confirmedAtMs === undefined ? 'no pod list yet' : `the pod list was confirmed ${ageOf(confirmedAtMs)} ago`,
    ],
  ];
  if (damage)
    rows.push(['Damage:', `found ${counted(damage.count, 'time')}, last ${ageOf(damage.atMs)} ago: ${damage.what}`]);
  for (const feed of feeds)
    if (feed.is === 'declined') rows.push(['Feed:', `${feed.resource} is declined: ${feed.why}`]);
    else if (feed.from) rows.push(['Feed:', `${feed.resource} comes from the neighbour ${feed.from}`]);
  for (const { name, expiresAtMs } of certificates) {
    const left = expiresAtMs > Date.now() ? `in ${span(expiresAtMs - Date.now())}` : `${ageOf(expiresAtMs)} ago`;
    rows.push(['Certificate:', `${name}, valid until ${timeText(expiresAtMs)} (${left})`]);
  }
  if (status.kubeletNeedsCertificate)
    rows.push(['kubelet:', "does not show the hub's token, so it boots only until the node's certificate expires"]);
  if (rejoin) rows.push(['Rejoin:', rejoinText(rejoin)]);
  const oldest = outbox.oldestMs === undefined ? '' : `, the oldest for ${ageOf(outbox.oldestMs)}`;
  const done = `${outbox.delivered} delivered, ${outbox.refused} refused${outbox.problem ? `; ${outbox.problem}` : ''}`;
  rows.push(['Outbox:', `${counted(outbox.pending, 'write')} waiting${oldest}; ${done}`]);
  // A hub of an older release does not say.
  if (events) rows.push(['Events:', eventsText(events)]);
  return rows;
}

function eventsText({ pending, fates: { delivered, ...drops }, problem }: Status['events']): string {
  const dropped = Object.values(drops).reduce((sum, count) => sum + count, 0);
  return `${pending} waiting; ${delivered} delivered, ${dropped} dropped${problem ? `; ${problem}` : ''}`;
}

function rejoinText({ untilMs, renewsAtMs }: NonNullable<Status['rejoin']>): string {
  if (untilMs <= Date.now()) return `needs "holdfast rejoin" since ${timeText(untilMs)}, if this node's clock is right`;
  const renewal = renewsAtMs ? `renews its certificate from ${timeText(renewsAtMs)}` : 'does not renew its certificate';
  return `by itself until ${timeText(untilMs)}; the hub ${renewal}`;
}
