import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { ACCEPT } from '../support/client.js';
import { sourceOf } from '../support/real/edge.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { useEdge } from '../support/real/use-edge.js';
import { isAtLeast, VERSIONS } from '../support/real/versions.js';

const seed = Number(process.env.HOLDFAST_MODEL_SEED ?? 1);
const numRuns = Number(process.env.HOLDFAST_MODEL_STEPS ?? 250);

const joined = (...parts: fc.Arbitrary<string>[]) => fc.tuple(...parts).map((each) => each.join(''));
const listOf = (part: fc.Arbitrary<string>, minLength: number) =>
  fc.array(part, { minLength, maxLength: 3 }).map((each) => each.join(','));
const { constant, constantFrom: oneOf } = fc;

const SPACE = oneOf('', '', ' ', '\t');
const KEY = oneOf('a', 'b', 'in', 'example.com/a', 'missing');
const VALUE = oneOf('', 'x', 'y', '5', '05', '12', 'notin');
const LABEL_TERM = fc.oneof(
  joined(oneOf('', '!'), SPACE, KEY),
  joined(KEY, SPACE, oneOf('=', '==', '!=', '>', '<'), SPACE, VALUE),
  joined(KEY, oneOf(' in ', ' notin '), constant('('), listOf(joined(SPACE, VALUE), 0), constant(')')),
);
const FIELD_TERM = fc.oneof(
  joined(constant('metadata.name'), oneOf('=', '==', '!='), oneOf('s0', 's1', '', 's0\\,s1')),
  joined(constant('metadata.namespace'), oneOf('=', '!='), oneOf('default', '')),
  joined(constant('spec.clusterIP'), oneOf('=', '!='), oneOf('None', '')),
  joined(oneOf('spec.type', 'spec.type', 'spec.unknown'), oneOf('=', '!='), oneOf('ClusterIP', 'ExternalName', '')),
);
/** A third of the selectors have a slip of the finger. */
const mistyped = (selector: fc.Arbitrary<string>) =>
  fc.tuple(selector, fc.nat(), fc.nat(2), oneOf(...' ,()!=<>-_/.\\é\0', '')).map(([text, pick, dice, slip]) => {
    const at = pick % (text.length + 1);
    return dice ? text : text.slice(0, at) + slip + text.slice(at + (pick % 2));
  });
const LABELS = mistyped(listOf(LABEL_TERM, 1)).map((text) => `labelSelector=${encodeURIComponent(text)}`);
const FIELDS = mistyped(listOf(FIELD_TERM, 1)).map((text) => `fieldSelector=${encodeURIComponent(text)}`);

/** Newer servers accept a set such as `(a,,)`, and older ones refuse it. The hub leaves that to the server. */
const isUnderstood = ({ query }) => !/[^,](,,)+\)/.test(query.replace(/[ \t\0]/g, ''));

test.each(VERSIONS)(
  'the hub selects what %s selects, shared and offline',
  { timeout: 420_000 + numRuns * 100 },
  async (version) => {
    const cluster = await sharedCluster(version);
    const path = `/api/v1/namespaces/${await cluster.createNamespace()}/services`;
    const specs = [{ clusterIP: 'None' }, { ports: [{ port: 80 }] }, { type: 'ExternalName', externalName: 'a.test' }];
    const services = fc
      .sample(
        fc.dictionary(
          KEY.filter((key) => key !== 'missing'),
          VALUE,
        ),
        { seed, numRuns: 15, unbiased: true },
      )
      .map((labels, at) => ({ metadata: { name: `s${at}`, labels }, spec: specs[at % specs.length] }));
    await cluster.createAll(path, services);
    onTestFinished(async () => {
      for (const { metadata } of services) await cluster.request('DELETE', `${path}/${metadata.name}`);
    });
    const edge = await useEdge(cluster);
    const direct = edge.direct(edge.node);
    await expect.poll(async () => (await edge.hub.status()).serverVersion, { timeout: 20_000 }).toContain(version);
    const encodings = [ACCEPT.json, ACCEPT.protobuf];
    for (const accept of encodings)
      await expect
        .poll(async () => (await edge.node.get('/api/v1/services?resourceVersion=0', { accept })).names, {
          timeout: 20_000,
        })
        .toEqual(expect.arrayContaining(services.map(({ metadata }) => metadata.name)));

    const queries = fc.sample(fc.oneof(LABELS, LABELS, FIELDS), { seed, numRuns, unbiased: true });
    const answers = async (client, suffix = '') => {
      const all = [];
      for (const [at, query] of queries.entries()) {
        const reply = await client.get(`${path}?${query}${suffix}`, { accept: encodings[at % 2] });
        const answer = reply.status === 200 ? reply.names.sort().join() : reply.status;
        all.push({ query: decodeURIComponent(query), answer, source: sourceOf(reply) });
      }
      return all;
    };
    const table = (all) => all.map(({ query, answer }) => `${JSON.stringify(query)} -> ${answer}`);

    const real = await answers(direct);
    const valid = real.filter(({ answer }) => answer !== 400);
    expect(new Set(valid.map(({ answer }) => answer)).size).toBeGreaterThan(20);
    expect(valid.length).toBeLessThan(numRuns * 0.9);

    const shared = await answers(edge.node, '&resourceVersion=0');
    expect(table(shared)).toEqual(table(real));
    expect(table(shared.filter(({ source }) => source === 'shared'))).toEqual(table(valid.filter(isUnderstood)));

    await edge.offline();
    const withoutRefusals = real.map((one) => ({
      ...one,
      answer: one.answer === 400 || !isUnderstood(one) ? 503 : one.answer,
    }));
    // Offline, the hub also selects Services by fields that servers before 1.31 lack.
    const compared = (all) =>
      table(all.filter(({ query }) => isAtLeast(version, '1.34') || !/spec\.(type|clusterIP)/.test(query)));
    expect(compared(await answers(edge.node))).toEqual(compared(withoutRefusals));
  },
);
