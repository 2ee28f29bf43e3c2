import { expect, test } from 'vitest';
import { DeadNodes } from '../../../src/autonomy/dead-nodes.js';
import { recordOf } from '../../../src/autonomy/node-record.js';
import { POOL_LABEL } from '../../../src/filters/filter.js';
import { KEY_ANNOTATION, readMember } from '../../../src/site/member.js';
import { CUT_OFF_SECONDS, SILENT_SECONDS, Site, TICK_MS } from '../../../src/site/site.js';
import { TESTIMONY_ANNOTATION } from '../../../src/site/witness/testimony.js';
import { SETTLE_SECONDS, UNHEARD_SECONDS, Witness } from '../../../src/site/witness/witness.js';

const log = { info() {}, warn() {} };
const [BOOTED, LOST, LATER] = ['2026-01-01T00:00:00Z', '2026-02-01T00:00:00Z', '2026-03-01T00:00:00Z'];
const WORD = JSON.stringify({ readySince: BOOTED, gone: { n3: LOST } });
const nodeOf = (name, { status = 'True', since = BOOTED, pool = 'shop', key = 'key', word = WORD } = {}) => ({
  metadata: {
    name,
    labels: { [POOL_LABEL]: pool },
    annotations: { [KEY_ANNOTATION]: key, [TESTIMONY_ANNOTATION]: word },
  },
  status: { conditions: [{ type: 'Ready', status, lastTransitionTime: since }] },
});
const AWAY = { status: 'Unknown', since: LOST };

/** n1 and n2 have said that n3 is gone. */
function cloud() {
  const [nodes, dead] = [new Map(), new DeadNodes(log)];
  const put = (name, fields) => {
    const before = nodes.get(name);
    if (fields) nodes.set(name, recordOf(nodeOf(name, fields)));
    else nodes.delete(name);
    return dead.nodeChanged(nodes, name, before);
  };
  expect([put('n3', AWAY), put('n1', {}), put('n2', {})]).toEqual([[], [], ['n3']]);
  return { put, dead };
}

test.each([
  ['a witness takes its word back', 'n2', { word: '' }],
  ['a witness names another node', 'n2', { word: WORD.replace('n3', 'n4') }],
  ['a word is nonsense', 'n2', { word: 'null' }],
  ['a witness is unreachable', 'n2', { status: 'Unknown' }],
  ['a witness is not ready', 'n2', { status: 'False' }],
  ['a witness has been away since it spoke', 'n2', { since: LATER }],
  ['a witness is of another site', 'n2', { pool: 'other' }],
  ['a witness has left the site', 'n2', { key: '' }],
  ['a witness is deleted', 'n2', undefined],
  ['a third hub does not agree', 'n4', { word: '' }],
  ['the words are about an earlier outage', 'n3', { ...AWAY, since: LATER }],
  ['it is back', 'n3', { since: LOST }],
  ['its kubelet says that it is not ready', 'n3', { ...AWAY, status: 'False' }],
  ['it is of another site', 'n3', { ...AWAY, pool: 'other' }],
  ['it takes no part in the site', 'n3', { ...AWAY, key: '' }],
  ['it is deleted', 'n3', undefined],
])('a node is not dead when %s', (_, name, fields) => {
  const { put, dead } = cloud();
  expect(put(name, fields)).toEqual(['n3']);
  expect(dead.has('n3')).toBe(false);
});

test.each([[AWAY], [{ pool: 'other' }], [{ key: '' }]])('a node that is no witness need not agree: %j', (fields) => {
  const { put, dead } = cloud();
  expect(put('n4', { ...fields, word: '' })).toEqual([]);
  expect([dead.has('n3'), dead.has('n4')]).toEqual([true, false]);
});

/** The hub of n1. `wait` has these neighbours send these messages all along, and returns its word. */
function hub(n3 = AWAY) {
  const nodes = [nodeOf('n1'), nodeOf('n2'), nodeOf('n3', n3)];
  const members = nodes.map((node) => readMember('json', Buffer.from(JSON.stringify(node))));
  const site = new Site({ dial() {}, announce() {} }, log);
  const witness = new Witness(site);
  site.setMembers('n1', members);
  const lines = new Map();
  return (seconds: number, messages: object = { n2: {} }) => {
    for (let ms = 0; ms < seconds * 1000; ms += TICK_MS) {
      for (const [name, message] of Object.entries(messages)) {
        const line = { address: name, send() {}, close: () => lines.delete(name) };
        if (!lines.get(name)) lines.set(name, site.attach(name, line));
        lines.get(name)?.message(JSON.stringify(message));
      }
      site.tick();
    }
    return witness.testimony(members[0]);
  };
}
const BOTH = { n2: {}, n3: {} };
const NOTICE_SECONDS = SILENT_SECONDS + SETTLE_SECONDS;

test('a hub names a neighbour that has gone silent, until it hears it again', () => {
  const wait = hub();
  expect([wait(600, BOTH), wait(NOTICE_SECONDS - 1), wait(2), wait(1, BOTH)]).toEqual([
    undefined,
    undefined,
    WORD,
    undefined,
  ]);
});

test('a hub that has only just started waits longer', () => {
  const wait = hub();
  expect([wait(UNHEARD_SECONDS), wait(NOTICE_SECONDS)]).toEqual([undefined, WORD]);
});

test.each([
  ['another neighbour still hears it', AWAY, { n2: { hears: ['n3'] } }],
  ['it hears nobody at all', AWAY, {}],
  ['the cloud still hears it', { status: 'True', since: LOST }, { n2: {} }],
  ['it is cut off again and again', AWAY, { n2: {}, n3: 'nonsense' }],
])('a hub does not name a neighbour when %s', (_, n3, messages) => {
  const wait = hub(n3);
  wait(1, BOTH);
  for (let seconds = 0; seconds < 4 * CUT_OFF_SECONDS; seconds++) expect(wait(1, messages)).toBeUndefined();
});
