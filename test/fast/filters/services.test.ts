import { describe, it } from 'vitest';
import { expectFiltered, meta, target } from './harness.js';

const request = target('kube-proxy', 'services');
const service = (type, annotations, path = 'shop/web') => ({ metadata: meta(path, { annotations }), spec: { type } });

describe('discardcloudservice', () => {
  it.each([
    ['LoadBalancer', 'true', 'hidden'],
    ['LoadBalancer', 'false', 'untouched'],
    ['NodePort', 'true', 'untouched'],
  ])('a %s with discard=%s is %s', (type, value, expected) => {
    expectFiltered(request, {}, 'Service', service(type, { 'svc.openyurt.io/discard': value }), expected);
  });
  it("hides OpenYurt's tunnel Service, from kube-proxy only", () => {
    const tunnel = service('ClusterIP', {}, 'kube-system/x-tunnel-server-internal-svc');
    expectFiltered(request, {}, 'Service', tunnel, 'hidden');
    expectFiltered(target('kubelet', 'services'), {}, 'Service', tunnel, 'untouched');
  });
});

describe('nodeportisolation', () => {
  const listening = (listen, type = 'NodePort') => service(type, { 'nodeport.openyurt.io/listen': listen });

  it.each([
    ['site-a', 'untouched'],
    ['site-b, site-a', 'untouched'],
    ['*', 'untouched'],
    ['-site-b,*', 'untouched'],
    ['site-a,-site-a', 'untouched'],
    ['-site-a,site-a', 'hidden'],
    ['*,-site-a', 'hidden'],
    ['site-ab', 'hidden'],
    ['-site-b', 'hidden'],
    ['', 'hidden'],
  ])('in pool site-a, listen=%j leaves a Service %s', (listen, expected) => {
    expectFiltered(request, {}, 'Service', listening(listen), expected);
    expectFiltered(request, {}, 'Service', listening(listen, 'LoadBalancer'), expected);
  });
  it('hides nothing without the annotation, a node port or a pool', () => {
    expectFiltered(request, {}, 'Service', service('NodePort', {}), 'untouched');
    expectFiltered(request, {}, 'Service', listening('site-b', 'ClusterIP'), 'untouched');
    expectFiltered(request, { pool: undefined }, 'Service', listening('site-b'), 'untouched');
  });
});
