// kubectl's error says whether it dialled the proxy, and which address that had. No hub is needed to ask the same.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, test } from 'vitest';
import { addressOf, addressText } from '../../../src/base/address.js';
import { proxyFor } from '../../../src/upstream/dial/proxy-choice.js';
import { createCa } from '../../support/pki.js';
import { kubeconfigText } from '../../support/real/kubeconfig.js';
import { program } from '../../support/real/programs.js';
import { MAIN_VERSION } from '../../support/real/versions.js';
import { PROXY_IP, type Site, startSite } from './site.js';

const PROXY = `${PROXY_IP}:3128`;

let site: Site;
let kubectl: string[];
beforeAll(async () => {
  site = await startSite();
  const kubeconfig = join(site.dir, 'kubeconfig');
  await writeFile(kubeconfig, kubeconfigText('https://localhost', (await createCa()).cert, { token: 'unused' }));
  kubectl = [await program('kubectl', MAIN_VERSION), '--kubeconfig', kubeconfig, 'get', '--raw=/version'];
});
afterAll(() => site?.close());

const except = (list) => ({ HTTPS_PROXY: `http://${PROXY}`, NO_PROXY: list });

test.concurrent.for([
  ['api.a.test', { HTTP_PROXY: PROXY, ALL_PROXY: PROXY }, 'direct'],
  ['api.a.test', { HTTPS_PROXY: PROXY, https_proxy: `${PROXY_IP}:1` }, PROXY],
  ['api.a.test', { HTTPS_PROXY: PROXY_IP }, `${PROXY_IP}:80`],
  ['api.a.test', { HTTPS_PROXY: `https://${PROXY_IP}/` }, `${PROXY_IP}:443`],
  ['api.a.test', { HTTPS_PROXY: `socks5h://${PROXY_IP}` }, `${PROXY_IP}:1080`],
  ['api.a.test', { HTTPS_PROXY: `me:p@ss@${PROXY}` }, PROXY],
  ['api.a.test', { HTTPS_PROXY: `http://me:100%@${PROXY}` }, 'direct'],
  ['api.a.test', { https_proxy: PROXY, no_proxy: 'a.test' }, 'direct'],
  ['api.a.test', { ...except('b.test'), no_proxy: 'a.test' }, PROXY],
  ['api.a.test', except('b.test, *'), 'direct'],
  ['API.a.test', except(' ,A.TEST '), 'direct'],
  ['api.a.test', except('*.a.test'), 'direct'],
  ['api.a.test', except('.a.test:443'), 'direct'],
  ['a.test', except('a.test:'), 'direct'],
  ['a.test', except('.a.test,*.a.test,*a.test,a.test:6443,a.test.,:443,https://a.test,b.test a.test'), PROXY],
  ['aa.test', except('a.test'), PROXY],
  ['api.xn--bcher-kva.test', except('bücher.test'), 'direct'],
  ['kubernetes.default.svc', except('10.96.0.0/12,10.96.0.1'), PROXY],
  ['10.1.2.3:6443', except('10.1.2.3:6443'), 'direct'],
  ['10.1.2.3', except('10.9.9.9/8'), 'direct'],
  ['10.1.2.3', except('010.001.0.0/16'), 'direct'],
  ['10.1.2.3', except('10.1.2.3:6443,10.1.3.0/24,10.1.2.3/33,10.1.*,.3,2.3,::/0,10.1.2'), PROXY],
  ['[fd01::1]', except('FD01:0::1'), 'direct'],
  ['[fd01::1]:6443', except('[fd01::1]:6443'), 'direct'],
  ['[fd01::1]', except('fd00::/8'), 'direct'],
  ['[fd01::1]', except('[fd01::1],0.0.0.0/0'), PROXY],
  ['localhost', except(''), 'direct'],
  ['api.localhost', except(''), PROXY],
  ['127.1.2.3', except(''), 'direct'],
  ['[::1]', except(''), 'direct'],
])('%s with %j: %s', async ([host, env, expected], { expect }) => {
  const { stderr } = await site.run([...kubectl, `--server=https://${host}`, '-v=6'], env).catch((error) => error);
  expect(stderr).toContain('dial tcp');
  const byKubectl = /proxyconnect tcp: dial tcp ([\d.]+:\d+)/.exec(stderr)?.[1] ?? 'direct';
  const proxy = proxyFor(addressOf(new URL(`https://${host}`), 443), undefined, env);
  expect({ kubectl: byKubectl, hub: proxy ? addressText(proxy.address) : 'direct' }).toEqual({
    kubectl: expected,
    hub: expected,
  });
});
