import { expect, test } from 'vitest';
import { parseRequest } from '../../../dist/kube/request.js';
import { NEED_RULES } from '../../../dist/node/needs.js';
import { replayBoot } from '../../../dist/node/verdict/replay-boot.js';
import { pod } from '../../support/fake/objects.js';
import { byHand, bytesOf } from '../disk/by-hand.js';
import { NODE, podsKey } from '../disk/open-cache.js';

const IN = '/api/v1/namespaces/default';
const CERTIFICATES = '/apis/certificates.k8s.io';
const named = (path, name) => `${path}?fieldSelector=metadata.name%3D${name}`;
const WEB = pod('web', {
  metadata: { uid: 'u', resourceVersion: '1' },
  spec: {
    serviceAccountName: 'sa',
    runtimeClassName: 'kata',
    resourceClaims: [{ name: 'a', resourceClaimName: 'gpu' }],
    imagePullSecrets: [{ name: 'pull' }],
    volumes: [
      { name: 'a', configMap: { name: 'settings' } },
      { name: 'b', secret: { secretName: 'password' } },
      { name: 'c', projected: { sources: [{ serviceAccountToken: {} }, { clusterTrustBundle: { name: 'roots' } }] } },
      { name: 'd', persistentVolumeClaim: { claimName: 'data' } },
    ],
  },
});

/** One request of kubelet's for each row of the table, and what the verdict says when its answer is not cached. */
const CASES = [
  { kind: 'Pod', url: '/api/v1/pods?fieldSelector=spec.nodeName%3Dn1', object: WEB, says: 'PodsNotCached' },
  { kind: 'Node', url: named('/api/v1/nodes', 'n1'), name: 'n1', says: 'NodeNotCached' },
  { kind: 'Service', url: '/api/v1/services?fieldSelector=spec.clusterIP!%3DNone', says: 'ServicesNotCached' },
  { kind: 'CSIDriver', url: '/apis/storage.k8s.io/v1/csidrivers' },
  { kind: 'CSINode', url: '/apis/storage.k8s.io/v1/csinodes/n1', name: 'n1' },
  { kind: 'RuntimeClass', url: '/apis/node.k8s.io/v1/runtimeclasses', name: 'kata', says: 'RuntimeClass kata' },
  { kind: 'ConfigMap', url: named(`${IN}/configmaps`, 'settings'), name: 'settings', says: 'ConfigMap settings' },
  { kind: 'Secret', url: named(`${IN}/secrets`, 'password'), name: 'password', says: 'Secret password' },
  { kind: 'Secret', url: named(`${IN}/secrets`, 'pull'), name: 'pull' },
  { kind: 'token', url: `${IN}/serviceaccounts/sa/token`, audiences: [], says: 'its token for service account sa' },
  { kind: 'token', url: `${IN}/serviceaccounts/sa/token`, audiences: ['csi'] },
  {
    ...{ kind: 'PersistentVolumeClaim', url: `${IN}/persistentvolumeclaims/data`, name: 'data' },
    ...{ spec: { volumeName: 'disk' }, says: 'PersistentVolumeClaim data' },
  },
  {
    ...{ kind: 'PersistentVolume', url: '/api/v1/persistentvolumes/disk', name: 'disk' },
    ...{ spec: { local: {} }, says: 'PersistentVolume disk' },
  },
  { kind: 'VolumeAttachment', url: '/apis/storage.k8s.io/v1/volumeattachments/csi-1', name: 'csi-1' },
  { kind: 'ServiceAccount', url: `${IN}/serviceaccounts/sa`, name: 'sa' },
  {
    ...{ kind: 'ResourceClaim', url: '/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/gpu', name: 'gpu' },
    ...{ status: { allocation: {} }, says: 'ResourceClaim gpu' },
  },
  { kind: 'discovery', url: `${CERTIFICATES}/v1`, says: 'the discovery of certificates.k8s.io/v1' },
  { kind: 'discovery', url: `${CERTIFICATES}/v1beta1`, says: 'the discovery of certificates.k8s.io/v1beta1' },
  // As a kubelet before 1.37 asks.
  {
    kind: 'ClusterTrustBundle',
    url: `${CERTIFICATES}/v1beta1/clustertrustbundles`,
    name: 'roots',
    says: 'ClusterTrustBundle roots',
  },
];
const NOT_NEEDED = [
  { kind: 'Secret', url: named(`${IN}/secrets`, 'other'), name: 'other' },
  { kind: 'Node', url: '/api/v1/nodes/n2', name: 'n2' },
  { kind: 'Pod', url: '/api/v1/pods' },
  { kind: 'discovery', url: '/apis/apps/v1' },
  { kind: 'token', url: `${IN}/serviceaccounts/gone/token`, audiences: [], boundUid: 'gone' },
];

const requestOf = ({ url, audiences }) => parseRequest(audiences ? 'POST' : 'GET', url, {});

async function cacheWith(cases, options?) {
  const made = await byHand(options);
  for (const one of cases) {
    const { kind, name = 'x', spec, status = { token: 't' }, audiences, boundUid = 'u' } = one;
    const request = requestOf(one);
    const metadata = { name, namespace: request.scope?.namespace, resourceVersion: '1' };
    const object = one.object ?? { apiVersion: 'v1', kind, metadata, spec, status };
    if (request.verb === 'list') made.fill({ ...podsKey(), scope: request.scope }, [object]);
    else {
      const asked = { identity: NODE.identity, request, startedMs: 0, token: audiences && { boundUid, audiences } };
      made.cache.replies.record(asked, { status: 200, contentType: 'application/json', body: bytesOf(object) });
    }
    await made.cache.pods.settled();
  }
  return made;
}

const served = ({ views, entries }) => views.all.filter(({ state }) => !state.forbidden).length + entries.all.length;

async function obstacles(cache) {
  const { findings } = await replayBoot(cache.replayAs(NODE.identity), 'n1', true);
  return findings
    .filter(({ level }) => level !== 'warning')
    .map(({ reason, pod, message }) => (pod ? message : reason));
}

test('every kind of need has a case here', () => {
  const kinds = NEED_RULES.flatMap(({ kind, follow }) => [kind, follow?.rule.kind ?? kind]);
  expect(new Set(CASES.map(({ kind }) => kind))).toEqual(new Set(kinds));
});

test('eviction takes everything else, and no need', async () => {
  const { cache, upkeep } = await cacheWith([...CASES, ...NOT_NEEDED], { maxBytes: 1000 });
  expect(served(cache)).toBe(CASES.length + NOT_NEEDED.length);
  upkeep();
  expect([served(cache), await obstacles(cache)]).toEqual([CASES.length, []]);
});

test('a 403 takes everything else, and no need', async () => {
  const all = [...CASES, ...NOT_NEEDED];
  const { cache } = await cacheWith(all);
  for (const one of all) cache.invalidation.forbid(NODE.identity, requestOf(one));
  expect([served(cache), await obstacles(cache)]).toEqual([CASES.length, []]);
});

test.each(CASES)('without $url the verdict says: $says', async (missing) => {
  const { cache } = await cacheWith(CASES.filter((one) => one !== missing));
  const said = (await obstacles(cache)).map((text) => text.replace(' is not in the cache', ''));
  expect(said).toEqual(missing.says ? [missing.says] : []);
});
