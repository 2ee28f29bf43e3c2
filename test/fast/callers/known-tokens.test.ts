import { expect, test } from 'vitest';
import { BearerToken } from '../../../src/identity/bearer-token.js';
import { KnownTokens } from '../../../src/identity/known-tokens.js';

const claims = (uid) => Buffer.from(JSON.stringify({ 'kubernetes.io': { pod: { uid } } })).toString('base64url');

function setUp(podIsHere = (_uid) => true) {
  const tokens = new KnownTokens({ attach() {}, putJson() {}, delete() {} }, { podIsHere });
  let issued = 0;
  const issue = (uid = 'pod') => {
    const token = new BearerToken(`${issued++}.${claims(uid)}.c`);
    tokens.accepted(token);
    return token;
  };
  const areKnown = (all) => all.map((token) => tokens.known(token) !== undefined);
  return { tokens, issue, areKnown };
}

test("renewals push out neither a pod's first token, nor one that it has used, nor its last 64", () => {
  const { tokens, issue, areKnown } = setUp();
  const [first, used, unused] = [issue(), issue(), issue()];
  tokens.presented(used);
  const later = Array.from({ length: 1000 }, () => issue());
  expect(areKnown([first, used, unused, later.at(-65), later.at(-64)])).toEqual([true, true, false, false, true]);
});

test('with more tokens than the table has rows, every pod keeps its newest', () => {
  const { issue, areKnown } = setUp();
  const pods = Array.from({ length: 2200 }, (_, at) => `pod ${at}`);
  let newest = [];
  for (let round = 0; round < 16; round++) newest = pods.map((uid) => issue(uid));
  expect(new Set(areKnown(newest))).toEqual(new Set([true]));
});

test("other nodes' tokens are forgotten before this node's", () => {
  const { issue, areKnown } = setUp((uid) => uid === 'here');
  const own = issue('here');
  const others = Array.from({ length: 9000 }, (_, at) => issue(`elsewhere ${at}`));
  expect(areKnown([own, others[0], others.at(-1)])).toEqual([true, false, true]);
});
