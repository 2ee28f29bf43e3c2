import { expect, test } from 'vitest';
import { useRig } from '../../support/use-rig.js';
import { startKubelet, tokenRequest } from '../admin/operator.js';

const TOKEN_REVIEWS = '/apis/authentication.k8s.io/v1/tokenreviews';
const ACCESS_REVIEWS = '/apis/authorization.k8s.io/v1/subjectaccessreviews';

test("kubelet's reviews are repeated offline, for the tokens that the hub itself would accept", async () => {
  const rig = await useRig({ args: ['--log-level=debug'] });
  const { api, node } = rig;
  const tokenOf = (name, options?) => rig.asPod(name, options).options.token;
  const whoIs = (token, client = node, audiences?) => client.post(TOKEN_REVIEWS, { spec: { token, audiences } });
  const may = ({ username, ...user }, subresource, client = node) => {
    const resourceAttributes = { verb: 'get', resource: 'nodes', subresource, name: 'n1' };
    return client.post(ACCESS_REVIEWS, { spec: { resourceAttributes, user: username, ...user } });
  };
  // By the hub's clock these two have expired, and by the API server's they have not.
  api.auth.now = () => Date.now() - 7_200_000;
  const [expired, expiredElsewhere] = [tokenOf('scraper'), api.auth.issueToken('default/far')];
  const [revoked, gone, unasked] = ['revoked', 'gone', 'unasked'].map((name) =>
    tokenOf(name, { expirationSeconds: 86_400 }),
  );
  const elsewhere = api.auth.addToken('alice');
  const pod = rig.asPod('proxy');
  const pods = await startKubelet(node);

  const { status } = (await whoIs(expired)).object;
  for (const token of [expiredElsewhere, revoked, gone, elsewhere]) expect((await whoIs(token)).status).toBe(201);
  for (const subresource of ['metrics', 'log']) await may(status.user, subresource);
  api.auth.authorize = (_, { subresource }) => subresource !== 'log';
  await may(status.user, 'log');
  await Promise.all([whoIs(unasked, pod), may(status.user, 'metrics', pod)]);
  api.auth.revoke(revoked);
  expect((await whoIs(revoked)).object.status.authenticated).toBeFalsy();
  api.remove('pods', 'gone');
  await pods.next();
  const renewed = (await tokenRequest(node, api.get('pods', 'scraper'))).object.status.token;
  await rig.hub.reviewed(renewed);

  await rig.offline();
  await rig.reboot();
  const again = await whoIs(expired);
  expect([again.status, again.object.kind, again.object.status]).toEqual([201, 'TokenReview', status]);
  expect((await whoIs(elsewhere)).object.status.user.username).toBe('alice');
  // kubelet has never been shown this token, whose serial number is in each access review.
  const { user } = (await whoIs(renewed)).object.status;
  expect(user.extra).not.toEqual(status.user.extra);
  expect((await may(user, 'metrics')).object.status.allowed).toBe(true);
  expect((await may(user, 'log')).object.status.allowed).toBe(false);

  const unanswered = [
    ...[expiredElsewhere, revoked, gone, unasked, `${expired}x`].map((token) => whoIs(token)),
    ...[whoIs(expired, node, ['vault']), whoIs(expired, pod), may(user, 'metrics', pod), may(user, 'proxy')],
    ...[may({ ...user, groups: [] }, 'metrics'), may({ ...user, extra: {} }, 'metrics')],
  ];
  expect((await Promise.all(unanswered)).map((reply) => reply.status)).toEqual(unanswered.map(() => 503));
});
