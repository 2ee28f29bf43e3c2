import { randomUUID } from 'node:crypto';
import { readFileSync, rmSync, statSync } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { parseVariables } from '../../../src/base/unit-file.js';
import { removeAddress } from '../../../src/install/go-back.js';
import { dismissGuard } from '../../../src/install/guard.js';
import { finishUndoing, install, rehearse } from '../../../src/install/install.js';
import { UNDO_RECORD } from '../../../src/install/layout.js';
import type { Wishes } from '../../../src/install/plan/plan.js';
import { uninstall } from '../../../src/install/uninstall.js';
import { JOINED, KUBEADM, PaperNode, release, SCRATCH, shipped, UNITS } from './paper-node.js';

// One test runs a command anew for each moment at which it can die, which is slow on a busy machine.
vi.setConfig({ testTimeout: 300_000 });

const HUB_KUBECONFIG = '/etc/kubernetes/kubelet-holdfast.conf';
const [one, two] = [await release('1.0.0'), await release('2.0.0')];
const wishes = (more: Partial<Wishes> = {}): Wishes => ({ release: two, set: {}, keepPods: [], ...more });
const removal = { keepPods: [], dryRun: false };
const settingsOf = (node: PaperNode) => JSON.parse(node.units['holdfast.service'].replace(/^\S+/, ''));

let onSync: (file: FileHandle) => unknown = () => {};
beforeAll(async () => {
  const file = await open(SCRATCH);
  await file.close();
  Object.getPrototypeOf(file).sync = async function () {
    await onSync(this);
  };
});
afterAll(() => rmSync(SCRATCH, { recursive: true }));

const MANUAL = {
  ...JOINED,
  '/opt/holdfast/bin/holdfast': 'first',
  [`${UNITS}/holdfast.service`]: `[Service]
Environment=HOLDFAST_KUBECONFIG=/etc/kubernetes/kubelet.conf HOLDFAST_CACHE_SIZE=2Gi
Environment=HOLDFAST_POD_ADDRESS=169.254.2.1
EnvironmentFile=-/etc/default/holdfast
ExecStart=/opt/holdfast/bin/holdfast serve`,
  [`${UNITS}/kubelet.service.d/20-holdfast.conf`]: `[Service]\nEnvironment=KUBELET_KUBECONFIG_ARGS=--kubeconfig=${HUB_KUBECONFIG}`,
  [HUB_KUBECONFIG]: 'by hand',
};
const YURTHUB = {
  ...JOINED,
  '/etc/kubernetes/kubelet.conf': '    server: http://127.0.0.1:10261',
  '/etc/default/kubelet':
    'KUBELET_EXTRA_ARGS="--v=2 --kubeconfig=/var/lib/openyurt/kubelet.conf --bootstrap-kubeconfig= "',
  '/etc/kubernetes/manifests/yurthub.yaml':
    'spec: { containers: [{ command: [yurthub, "--server-addr=https://a.invalid"] }] }',
  ...Object.fromEntries(
    ['ca.crt', 'yurthub-current.pem', 'yurthub-server-current.pem'].map((name) => [
      `/var/lib/yurthub/pki/${name}`,
      name,
    ]),
  ),
};
const manualNode = () =>
  Object.assign(new PaperNode(MANUAL, ['holdfast.service', 'kubelet.service']), { pods: { 'shop/caller': 'in' } });

async function installed(node = new PaperNode(JOINED), more: Partial<Wishes> = { release: one }) {
  await install(node, wishes(more));
  return node;
}

/** Runs `command` until its `at`th chance to die, where it stops for ever. False if it had no such chance. */
async function diesAt(node: PaperNode, at: number, command: () => Promise<unknown>): Promise<boolean> {
  let chances = 0;
  const died = new Promise<true>((resolve) => {
    const chance = async (file?: FileHandle) => {
      if (chances++ < at) return;
      await file?.close();
      resolve(true);
      await new Promise(() => {});
    };
    // A folder is synced after each change that shows.
    onSync = async (file) => (await file.stat()).isDirectory() && chance(file);
    node.before = (act) => /^(start|stop|(try-)?restart|join)/.test(act) && chance();
  });
  return Promise.race([died, command().then(() => false)]).finally(() => {
    onSync = node.before = () => {};
  });
}

describe.each([
  ['a kubeadm node', async () => new PaperNode(JOINED), {}],
  ['a node with an earlier release', () => installed(), { set: { HOLDFAST_PROXY_SECURE_PORT: '1' } }],
  ['a node that was set up by hand', async () => manualNode(), {}],
  ['a node with YurtHub', async () => new PaperNode(YURTHUB), {}],
  [
    'a machine that has yet to join',
    async () => Object.assign(new PaperNode(KUBEADM, []), { pods: {} }),
    { joining: { server: '', ca: 'CA', token: '' } },
  ],
])('%s', (_, make, more) => {
  test('is left as it was by a dry run, and by a failure of any step', async () => {
    const original = await make();
    const before = original.state;
    await rehearse(original, wishes(more));
    expect(original.state).toEqual(before);

    const { acts } = await installed(original.copy(), more);
    const steps = acts.filter((act) => /^(restart (holdfast\.|kube|shop)|ask|make|join)/.test(act));
    expect(steps.length).toBeGreaterThan(2);
    for (const step of new Set(steps)) {
      const node = original.copy();
      node.before = (act) => {
        if (act !== step) return;
        node.before = () => {};
        throw new Error('it broke');
      };
      await expect(install(node, wishes(more)), step).rejects.toThrow('it broke. The node is as it was');
      expect(node.state, step).toEqual(before);
    }
  });

  test('is put back when the command dies at any moment before its last', async () => {
    const original = await make();
    const before = original.state;
    for (let at = 0, recorded = false; ; at++) {
      const node = original.copy();
      expect(await diesAt(node, at, () => install(node, wishes(more)))).toBe(true);
      const done = recorded && !node.disk.has(UNDO_RECORD);
      recorded = node.disk.has(UNDO_RECORD);
      await finishUndoing(node);
      await dismissGuard(node);
      if (done) {
        expect(node.units).toMatchObject({
          'kubelet.service': HUB_KUBECONFIG,
          'holdfast.service': expect.stringMatching(/^2/),
        });
        return;
      }
      expect(node.state, `at ${at}, after "${node.said.at(-1)}"`).toEqual(before);
    }
  });
});

test('every file of a release is on the disk before the link leads to it, and the old release goes after that', async () => {
  const node = await installed();
  const synced = new Set<number>();
  let syncedAtSwitch: number[];
  onSync = async (file) => {
    if (node.disk.read('/opt/holdfast/bin/holdfast') === '2.0.0' && !syncedAtSwitch) {
      syncedAtSwitch = [...synced];
      expect(await node.disk.list('/opt/holdfast-releases')).toHaveLength(2);
    }
    synced.add((await file.stat()).ino);
  };
  await install(node, wishes());
  onSync = () => {};
  const paths = Object.keys(node.state.files).filter((path) => path.startsWith('/opt/holdfast-releases/'));
  expect(paths.filter((path) => !path.includes('/2.0.0-'))).toEqual([]);
  expect(syncedAtSwitch).toEqual(expect.arrayContaining(paths.map((path) => statSync(node.disk.at(path)).ino)));
  expect(node.acts.filter((act) => act.includes('socket'))).toEqual([]);
});

test('a second run restarts nothing, unless a setting has changed or the release is damaged', async () => {
  const node = await installed(undefined, {});
  const restarts = async () => {
    node.acts.length = 0;
    await install(node, wishes());
    return node.acts.filter((act) => /^(restart|stop) (?!holdfast-undo)/.test(act));
  };
  expect(await restarts()).toEqual([]);
  node.write({ '/etc/default/holdfast': 'HOLDFAST_LOG_LEVEL=debug' });
  expect(await restarts()).toEqual(['restart holdfast.service']);
  node.write({ '/opt/holdfast/bin/holdfast': '' });
  expect(await restarts()).toEqual(['restart holdfast.service']);
  expect(node.disk.read('/opt/holdfast/bin/holdfast')).toBe('2.0.0');
});

test("kubelet's flags and proxy reach the hub, and a --kubeconfig that would win is overridden", async () => {
  const node = await installed(
    new PaperNode({
      ...KUBEADM,
      '/srv/own 1%.conf': '',
      '/etc/default/kubelet': `KUBELET_EXTRA_ARGS="--kubeconfig '/srv/own 1%.conf' --root-dir=/srv/kubelet"\r\nHTTPS_PROXY=http://a#b\r\n`,
      '/etc/default/holdfast': '\uFEFF# Mine\r\nHOLDFAST_CACHE_SIZE=1Gi\r\nHOLDFAST_LB_MODE=priority',
    }),
    { set: { HOLDFAST_CACHE_SIZE: '2Gi', HOLDFAST_POD_ADDRESS: 'fd00::2:1', NOTE: 'a "b" $c \\' } },
  );
  expect(node.units['kubelet.service']).toBe(HUB_KUBECONFIG);
  expect(settingsOf(node)).toMatchObject({
    HOLDFAST_KUBECONFIG: '/srv/own 1%.conf',
    HOLDFAST_KUBELET_ROOT_DIR: '/srv/kubelet',
    HOLDFAST_CACHE_SIZE: '2Gi',
    HOLDFAST_LB_MODE: 'priority',
    HTTPS_PROXY: 'http://a#b',
    NOTE: 'a "b" $c \\',
  });
  expect(node.disk.read('/etc/default/holdfast')).toMatch(/^# Mine/);
  expect(node.disk.read(`${UNITS}/holdfast.socket`)).toContain('ListenStream=[fd00::2:1]:10268\n');
});

test("a takeover keeps the unit's own settings and YurtHub's, and a kubeadm node gets the shipped drop-in", async () => {
  const manual = await installed(manualNode());
  expect(parseVariables(manual.disk.read('/etc/default/holdfast'))).toEqual({ HOLDFAST_CACHE_SIZE: '2Gi' });
  const moved = await installed(new PaperNode(YURTHUB));
  expect(settingsOf(moved).HOLDFAST_SERVER_ADDR).toBe('https://a.invalid');
  expect(moved.disk.read('/var/lib/kubelet/pki/kubelet-client-current.pem')).toBe('yurthub-current.pem');
  expect(moved.disk.read(`${UNITS}/kubelet.service.d/20-holdfast.conf`)).toBe(shipped('20-holdfast.conf'));
  expect(await moved.disk.list('/etc/kubernetes/manifests')).toEqual([]);
});

test('a hub that fails already can be mended by an upgrade, even after one that failed too', async () => {
  const node = await installed();
  node.before = (act) => act === 'restart holdfast.service' && Promise.reject(new Error('it broke'));
  await expect(install(node, wishes())).rejects.toThrow('The node is as it was');
  node.before = () => {};
  await install(node, wishes());
  expect(node.units['holdfast.service']).toMatch(/^2/);
});

test('a converted cache is not put back once kubelet has other pods', async () => {
  const node = manualNode();
  node.before = (act) => {
    if (act !== 'ask kubelet') return;
    node.write({ '/var/lib/kubelet/pods/two': '' });
    throw new Error('it broke');
  };
  await expect(install(node, wishes())).rejects.toThrow('it broke');
  expect(node.disk.read('/var/lib/holdfast/store/format.json')).toBe('{"format":2}');
});

test.each([
  [KUBEADM, {}, /has not joined a cluster/],
  [{ '/etc/other': '' }, {}, /no kubelet.service/],
  [JOINED, { HOLDFAST_SERVE_PORT: 'x' }, /would not start.*HOLDFAST_SERVE_PORT/],
  [{ ...JOINED, '/var/lib/holdfast/store/format.json': '{"format":99}' }, {}, /a later release/],
  [
    { ...MANUAL, [`${UNITS}/holdfast.service.d/a.conf`]: 'ExecStart=\nExecStart=/bin/holdfast serve' },
    {},
    /ExecStart of its own/,
  ],
  [{ ...MANUAL, '/var/lib/holdfast/pki/ca.crt': '' }, { HOLDFAST_ROOT_DIR: '/srv' }, /pods trust the CA/],
  [{ ...JOINED, '/run/other': '' }, { HOLDFAST_ROOT_DIR: '/' }, /would take over \/run;/],
])('what cannot work is refused before anything changes (%#)', async (files, set, cause) => {
  const node = new PaperNode(files, []);
  const before = node.state;
  await expect(install(node, wishes({ set }))).rejects.toThrow(cause);
  expect(node.state).toEqual(before);
});

test.each([
  ['by the command', () => installed()],
  ['by hand', async () => manualNode()],
])('uninstalling a node that was set up %s leaves nothing, wherever a first try died', async (_, make) => {
  const original = await make();
  const plain = new PaperNode(JOINED).state;
  for (let at = 0, died = true; died; at++) {
    const node = original.copy();
    died = await diesAt(node, at, () => uninstall(node, removal));
    await uninstall(node, removal);
    expect({ ...node.state, pods: 0 }, `at ${at}`).toEqual({ ...plain, pods: 0 });
    expect(Object.values(node.pods)).not.toContain('in');
  }
});

test.each(['/home/holdfast', '/'])('an uninstall takes only its own out of the root directory %s', async (dir) => {
  const inDir = (...names: string[]) => Object.fromEntries(names.map((name) => [join(dir, name), '']));
  const others = inDir('sales', 'pki/other.pem', 'run/other.sock');
  const own = inDir('store/db/LOG', 'pki/ca.key', 'run/hub.sock', 'site-boot', `user.${randomUUID()}.tmp`);
  const node = new PaperNode({ ...MANUAL, ...others, ...own, '/etc/default/holdfast': `HOLDFAST_ROOT_DIR=${dir}` });
  await uninstall(node, removal);
  expect(node.state).toEqual(new PaperNode({ ...JOINED, ...others }).state);
});

test('a failed install leaves nothing in a root directory that was there', async () => {
  const node = new PaperNode({ ...JOINED, '/data/sales': '' });
  node.before = (act) => act === 'make kubeconfig' && Promise.reject(new Error('it broke'));
  await expect(install(node, wishes({ set: { HOLDFAST_ROOT_DIR: '/data' } }))).rejects.toThrow('it broke');
  expect(await node.disk.list('/data')).toEqual(['sales']);
});

test("an uninstall is refused if only the hub's own server addresses answer", async () => {
  const node = await installed(undefined, { set: { HOLDFAST_SERVER_ADDR: 'https://new.invalid' } });
  const [before, running] = [node.state, node.running.bind(node)];
  node.running = (settings) => {
    const one = running(settings);
    return one.options.serverAddr?.length ? one : { ...one, checkCluster: () => Promise.reject(new Error('no reply')) };
  };
  await expect(uninstall(node, removal)).rejects.toThrow('no reply');
  expect(node.state).toEqual(before);
});

test("the machine's loopback address is never removed", async () => {
  const run = vi.fn(async () => '1: lo    inet 127.0.0.1/8 scope host lo');
  await removeAddress(Object.assign(new PaperNode({}, []), { run }), '127.0.0.1');
  expect(run).toHaveBeenCalledOnce();
});

test('a BOM, which systemd would take for part of the first name, is taken out of the settings', async () => {
  const node = await installed(new PaperNode({ ...JOINED, '/etc/default/holdfast': '\uFEFFHOLDFAST_LB_MODE=rr\r\n' }));
  expect(readFileSync(node.disk.at('/etc/default/holdfast'), 'utf8')).toBe('HOLDFAST_LB_MODE=rr\r\n');
});

test("kubelet's DNS address outlasts an upgrade, and can be taken back", async () => {
  const dns = (address: string) => wishes({ set: { HOLDFAST_CLUSTER_DNS: address } });
  const node = await installed(undefined, { ...dns('10.96.0.11'), release: one });
  const dropIn = () => node.disk.read(`${UNITS}/kubelet.service.d/20-holdfast.conf`);
  await install(node, wishes());
  expect(dropIn()).toContain('--cluster-dns=10.96.0.11');
  await expect(install(node, dns('edge-dns'))).rejects.toThrow(/not an IP address/);
  await install(node, dns(''));
  expect(dropIn()).not.toContain('--cluster-dns');

  const flagged = new PaperNode({ ...JOINED, '/etc/default/kubelet': 'KUBELET_EXTRA_ARGS=--cluster-dns=10.96.0.10' });
  await expect(install(flagged, dns('10.96.0.11'))).rejects.toThrow(/kubelet has --cluster-dns=10.96.0.10/);
});
