// Replies of real API servers prove the field numbers.
import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { ENDPOINTS_OBJECT, SECRET, SERVICE, SLICE } from '../../../src/filters/resources.js';
import { codecs } from '../../../src/kube/codecs.js';
import { Document } from '../../../src/kube/document/document.js';
import { message, time } from '../../../src/kube/document/fields.js';
import { POD } from '../../../src/kube/document/pod-schema.js';
import { fieldReader } from '../../../src/kube/field-values.js';
import { readPod } from '../../../src/kube/pod.js';
import { readTokenRequest } from '../../../src/kube/token-request.js';
import { filterSet, inputs, target, topology } from './harness.js';
import { ENCODINGS } from './objects.js';

/** Every field of the schema that holds something. */
function plain(value) {
  if (Array.isArray(value)) return value.length > 0 ? value.map(plain) : undefined;
  if (value instanceof Map) return value.size > 0 ? value : undefined;
  if (!(value instanceof Document)) return value || undefined;
  const fields = Object.keys(value.schema).map((name) => [name.replace('deprecatedT', 't'), plain(value.get(name))]);
  const filled = fields.filter(([, field]) => field !== undefined);
  return filled.length > 0 ? Object.fromEntries(filled) : undefined;
}

describe.each(['1.16', '1.34'])('Kubernetes %s', (version) => {
  const file = (name, encoding) =>
    readFileSync(
      new URL(`../../fixtures/recorded/${version}/${name}.${encoding === 'json' ? 'json' : 'pb'}`, import.meta.url),
    );
  const items = (name, encoding) => codecs[encoding].listDecoder().push(file(name, encoding));
  const one = (name, encoding) => codecs[encoding].unwrap(file(name, encoding)).item;

  it.each([
    ['service-list-all', SERVICE],
    ['pod-list', POD],
    ['secret-list', SECRET],
    ['endpoints-list', ENDPOINTS_OBJECT],
    ['endpointslice-list', SLICE],
    ['pod-list', { metadata: message(1, { creationTimestamp: time(8) }) }],
  ])('%s reads the same in both encodings', (name, schema) => {
    const [json, protobuf] = ENCODINGS.map((encoding) =>
      items(name, encoding).map((item) => plain(new Document(schema, encoding, item))),
    );
    expect(json[0].metadata).toBeDefined();
    expect(protobuf).toEqual(json);
  });

  describe.each(ENCODINGS)('in %s', (encoding) => {
    const filtered = (name, request, changes = {}) => {
      const chain = filterSet().set.chain(request, inputs(changes));
      return items(name, encoding).map((item) => chain.apply(encoding, item));
    };

    it('the readers find what was created', () => {
      const pod = one('pod-get', encoding);
      expect(readPod(encoding, pod)).toMatchObject({
        serviceAccount: 'web',
        configMaps: [{ name: 'settings', optional: false }],
        secrets: [{ name: 'login', optional: false }],
        tokenAudiences: [''],
        address: { ips: ['10.244.1.2'], ready: true },
      });
      expect(fieldReader('', 'pods', 'spec.nodeName')(encoding, pod)).toBe('edge-1');
      expect(fieldReader('', 'pods', 'status.phase')(encoding, pod)).toBe('Running');
      const [, headless] = items('service-list-all', encoding);
      expect(fieldReader('', 'services', 'spec.clusterIP')(encoding, headless)).toBe('None');
      expect(fieldReader('', 'services', 'spec.type')(encoding, headless)).toBe('ClusterIP');
      const { spec, status } = JSON.parse(file('token-request', 'json').toString());
      const reply = readTokenRequest(encoding, one('token-request', encoding));
      expect([reply.audiences, reply.token.length]).toEqual([spec.audiences, status.token.length]);
    });

    it('kubelet is pointed at the hub', () => {
      const [service] = filtered('service-list-all', target('kubelet', 'services'));
      const { spec } = plain(new Document(SERVICE, encoding, service));
      expect(spec).toMatchObject({ clusterIP: '169.254.2.1', ports: [{ name: 'https', port: 10268 }] });
      const [pod] = filtered('pod-list', target('kubelet', 'pods'));
      const [variable] = plain(new Document(POD, encoding, pod)).spec.containers[0].env;
      expect(variable).toEqual({ name: 'KUBERNETES_SERVICE_HOST', value: '169.254.2.1' });
    });

    // 1.16's slices are v1alpha1, whose endpoints are laid out as v1beta1's.
    it.each(['endpoints', 'endpointslices'])('topology keeps the local one of the %s', (resource) => {
      const name = resource === 'endpoints' ? 'endpoints-list' : 'endpointslice-list';
      const [item] = filtered(name, target('kube-proxy', resource), topology({ 'shop/web': 'kubernetes.io/hostname' }));
      expect(item.toString().match(/10\.244\.\d\.2/g)).toEqual(['10.244.1.2']);
    });
  });
});
