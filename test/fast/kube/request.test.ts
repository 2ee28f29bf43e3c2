import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parseRequest } from '../../../src/kube/request.js';
import { collectionUrl, scopeText } from '../../../src/kube/scope.js';
import { runs } from './codec-samples.js';

const get = (url, headers = {}) => parseRequest('GET', url, headers);
const summary = ({ verb, scope, name, subresource }) =>
  [verb, scope?.group, scope?.namespace, scope?.resource, name, subresource].map((part) => part || '-').join(' ');

describe('paths', () => {
  test.each([
    ['GET /api/v1/pods', 'list - - pods - -'],
    ['GET /api/v1/pods/', 'list - - pods - -'],
    ['GET /api/v1/namespaces/a', 'get - - namespaces a -'],
    ['PUT /api/v1/namespaces/a/status', 'update - - namespaces a status'],
    ['PUT /api/v1/namespaces/a/finalize', 'update - - namespaces a finalize'],
    ['GET /api/v1/namespaces/a/pods/b?watch=true', 'get - a pods b -'],
    ['GET /api/v1/watch/namespaces/a/pods/b', 'watch - a pods - -'],
    ['GET /api/v1/pods?watch', 'watch - - pods - -'],
    ['GET /api/v1/pods?watch=FALSE', 'list - - pods - -'],
    ['DELETE /apis/apps/v1/namespaces/a/deployments', 'delete apps a deployments - -'],
    ['POST /api/v1/namespaces/a/serviceaccounts/b/token', 'create - a serviceaccounts b token'],
    ['GET /apis/g/v1/clusterroles/system%3Anode', 'get g - clusterroles system:node -'],
    ['GET /apis/apps/v1', 'discovery - - - - -'],
    ['GET /version', 'discovery - - - - -'],
  ])('%s is %s', (line, expected) => {
    const request = parseRequest(...line.split(' '), {});
    expect([summary(request), request.cacheable]).toEqual([expected, true]);
  });

  test.each([
    '/api/v1/namespaces/a/../b/secrets',
    '/api/v1/namespaces/a/%2e%2e/b/secrets',
    '/api/v1/namespaces/a%2Fsecrets%2Fb',
    '/api/v1/namespaces/a%252Fb/secrets',
    '/api/v1/./secrets',
    '/api/v1//secrets',
    '//api/v1/secrets',
    '/api/v1/secrets;a',
    '/api/v1/secrets#a',
    '/api/v1/secrets%00',
    '/api/v1/secrets%',
    '/api\\v1/secrets',
    '/api/v1/nodes/a/proxy',
    '/api/v1/nodes/a/proxy/pods',
    '/api/v1/secrets?labelSelector=a;b',
    '/api/v1/secrets?labelSelector=a%zz',
    '/api/v1/secrets?labelSelector=a&labelSelector=b',
    '/api/v1/secrets?labelSelector=a%3D%3D%3D',
    '/api/v1/secrets?resourceVersion=00',
    '/api/v1/secrets?dryRun=All',
    '/api/v1/secrets??labelSelector=a',
    '/api/v1/watch/secrets/a?labelSelector=b',
  ])('%s bypasses the cache', (url) => {
    expect(get(url)).toMatchObject({ cacheable: false, url });
  });

  test("reads the version of an edited object as the API server's", () => {
    const plain = { cacheable: true, resourceVersion: '70', url: '/api/v1/secrets?resourceVersion=70&watch=1' };
    expect(get('/api/v1/secrets?resourceVersion=0070&watch=1')).toMatchObject(plain);
  });

  test.each(['user', 'group', 'uid', 'extra-scopes'])('Impersonate-%s is noticed', (name) => {
    expect(get('/api/v1/secrets', { [`impersonate-${name}`]: 'a' }).impersonated).toBe(true);
  });

  test.each([
    ['application/json;charset=utf-8;q=0.9, */*;pretty=1', true],
    ['application/vnd.kubernetes.protobuf;stream=watch;drop=metadata.managedFields', true],
    ['application/json;as=Table;v=v1;g=meta.k8s.io,application/json;as=Table;v=v1beta1;g=meta.k8s.io', true],
    ['text/html;level=1,application/json;', true],
    ['application/json;drop=status', false],
    ['application/json;export=1', false],
    ['application/json,*/*;later=1', false],
    ['application/json;as=Later;g=meta.k8s.io;v=v1,application/json', false],
    ['application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1beta1', false],
  ])('with Accept: %s, cacheable is %s, and discovery always is', (accept, cacheable) => {
    expect([get('/api/v1/secrets', { accept }).cacheable, get('/apis', { accept }).cacheable]).toEqual([
      cacheable,
      true,
    ]);
  });
});

describe('on random input', () => {
  const words = 'api apis v1 g watch namespaces pods status finalize proxy a b a:b a%3Ab a%40b'.split(' ');
  const traps = ['', '.', '..', '...', '%2e', '%2F', '%', '%3', '%25', '\\', ';', '#', ' ', 'é', '\0', '\ud800'];
  const segment = fc.oneof(
    { weight: 12, arbitrary: fc.constantFrom(...words) },
    { weight: 1, arbitrary: fc.string({ unit: fc.constantFrom(...words, ...traps), maxLength: 2 }) },
  );
  const path = fc
    .tuple(fc.constantFrom('/api/v1', '/apis/g/v1', '/api/v1/namespaces', ''), fc.array(segment, { maxLength: 5 }))
    .map(([root, rest]) => [root, ...rest].join('/'));
  const names = ['watch', 'w%61tch', 'labelSelector', 'fieldSelector', 'resourceVersion', 'limit', 'timeout', '?watch'];
  const values = ['0', '1', 'false', 'a', '=', '%3D', '!', ',', '+', 'in', '(', ')', 'metadata.name', '1e999', '5s'];
  const value = fc.string({ unit: fc.constantFrom(...values, ...values, ...values, ...traps), maxLength: 3 });
  const query = fc
    .array(fc.tuple(fc.constantFrom(...names, 'timeoutSeconds'), value), { maxLength: 3 })
    .map((pairs) => pairs.map((pair) => pair.join('=')).join('&'));
  const url = fc.tuple(path, query).map((parts) => parts.join('?'));

  test('nothing throws, and the URL is kept as it came', () => {
    const text = fc.oneof(value, fc.string({ unit: 'binary' }));
    const headers = fc.dictionary(fc.constantFrom('accept', 'accept-encoding', 'user-agent'), text);
    const method = fc.constantFrom('GET', 'HEAD', 'POST', 'DELETE', 'constructor', '');
    const property = fc.property(method, fc.oneof(url, text), headers, (...given) => {
      const request = parseRequest(...given);
      expect(request.url).toBe(given[1]);
      expect(request.timeoutMs ?? 1).toBeGreaterThan(0);
    });
    fc.assert(property, runs(2000));
  });

  test('what is cached has one spelling, so that no two paths share a key', () => {
    let cached = 0;
    const property = fc.property(path, (given) => {
      const { cacheable, verb, scope, name, subresource } = get(given);
      if (!cacheable || (verb !== 'get' && verb !== 'list')) return;
      cached++;
      const spelt = [collectionUrl(scope), name, subresource].filter(Boolean).join('/');
      expect(spelt).toBe(decodeURIComponent(given).replace(/\/$/, ''));
      expect(new URL(spelt, 'https://hub').pathname).toBe(spelt);
      for (const part of [scope.namespace, scope.resource, name ?? '']) expect(part).not.toMatch(/[/%\\]/);
    });
    fc.assert(property, runs(3000));
    expect(cached).toBeGreaterThan(500);
  });

  test("a cached query is read as Go reads it, and the hub's own list asks for the same collection", () => {
    const decode = (text) => Buffer.from(text.replaceAll('+', ' ').replace(/%(..)/g, hexByte), 'latin1').toString();
    const hexByte = (_, hex) => String.fromCharCode(Number.parseInt(hex, 16));
    // net/url: the first value of a name counts, and a pair with a semicolon or a broken escape is dropped.
    const goValue = (search, wanted) =>
      search
        .split('&')
        .filter((pair) => !/;|%(?![\da-f]{2})/i.test(pair))
        .map((pair) => /^([^=]*)=?(.*)$/s.exec(pair).slice(1).map(decode))
        .find(([name]) => name === wanted)?.[1];
    let cached = 0;
    const property = fc.property(query, (search) => {
      const request = get(`/api/v1/pods?${search}`);
      if (!request.cacheable) return;
      cached++;
      expect(request.verb).toBe(/^(0|false)$/i.test(goValue(search, 'watch') ?? '0') ? 'list' : 'watch');
      expect(request.resourceVersion).toBe(goValue(search, 'resourceVersion') ?? '');
      // Go's lexer stops at a NUL that follows no token.
      expect(request.scope.labels.length > 0).toBe(!!goValue(search, 'labelSelector')?.split('\0')[0].trim());
      expect(scopeText(get(collectionUrl(request.scope)).scope)).toEqual(scopeText(request.scope));
    });
    fc.assert(property, runs(3000));
    expect(cached).toBeGreaterThan(500);
  });
});
