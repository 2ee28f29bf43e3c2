import { mkdir, writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { REASONS } from '../../src/node/verdict/findings.js';
import { eventually } from '../support/eventually.js';
import { IMAGE } from '../support/lab/layout.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';
import { setUpNode, TOLERATIONS } from './verdict/node-setup.js';
import { REGISTRY, type Shape, shapes } from './verdict/shapes.js';
import { signPodCertificate } from './verdict/signer.js';

const MANIFESTS = '/var/lib/manifests';
const PATIENTLY = { timeoutMs: 300_000, intervalMs: 2000 };
/** How long a pod that should stay down is given, after the last of the others has started. */
const GRACE_MS = 15_000;

const lab = useLab({
  kubeletConfig: {
    staticPodPath: MANIFESTS,
    fileCheckFrequency: '2s',
    nodeStatusUpdateFrequency: '2s',
    registryPullQPS: 0,
  },
  // It would evict the pod that does not tolerate a taint. That is what a lost link prevents.
  controllerManagerArgs: ['--controllers=*,-taint-eviction-controller'],
});

function manifestOf(name: string, { container, spec, kind }: Shape) {
  const pod = labPod(name, ['sh', '-c', 'echo started $(date +%s); exec sleep 1d'], {
    container: { imagePullPolicy: undefined, ...container },
    spec: { tolerations: TOLERATIONS, ...spec },
  });
  if (!kind || kind === 'static') return pod;
  const { labels } = pod.metadata;
  const own = kind === 'Deployment' ? { strategy: { type: 'Recreate' } } : {};
  const template = { metadata: { labels }, spec: pod.spec };
  return {
    apiVersion: 'apps/v1',
    kind,
    metadata: { name },
    spec: { selector: { matchLabels: labels }, template, ...own },
  };
}

async function verdict() {
  const { stdout } = await lab()
    .edge.hub.cli(['status', '-o', 'json'])
    .then(
      (stdout) => ({ stdout }),
      (error) => error,
    );
  return JSON.parse(stdout).verdict;
}

/** For each pod that the verdict names, or for the node, the reasons that are more than warnings. */
async function obstacles() {
  const found = {};
  for (const { pod = 'the node', level, reason } of (await verdict()).findings) {
    const name = pod.replace('default/', '');
    if (level !== 'warning') found[name] = found[name] ? `${found[name]} ${reason}` : reason;
  }
  return found;
}

test('for every shape of pod, the verdict is what a real offline reboot shows', { timeout: 1_200_000 }, async () => {
  const { edge, containers, authority } = lab();
  const all = Object.entries(shapes(authority.cert));
  await setUpNode(lab());
  await mkdir(lab().onDisk(MANIFESTS));
  for (const [name, shape] of all.filter(([, { kind }]) => kind === 'static')) {
    await writeFile(lab().onDisk(`${MANIFESTS}/${name}.json`), JSON.stringify(manifestOf(name, shape)));
  }
  const fromApi = all.filter(([, { kind }]) => kind !== 'static');
  await lab().apply(...all.flatMap(([, { objects = [] }]) => objects), ...fromApi.map((one) => manifestOf(...one)));
  await signPodCertificate(lab());

  const podOf = await eventually(async () => {
    const ready = (await lab().get('pods')).items.filter(({ status }) => status.containerStatuses?.[0].ready);
    const names = new Map<string, string>(ready.map(({ metadata }) => [metadata.labels.app, metadata.name]));
    expect(all.map(([name]) => name).filter((name) => !names.has(name))).toEqual([]);
    return names;
  }, PATIENTLY);

  for (const command of all.flatMap(([, { later = [] }]) => later)) await lab().kubectl(command.split(' '));
  await lab().apply(...all.flatMap(([, { anew = [] }]) => anew));
  const ctr = (...args: string[]) => edge.run(['ctr', '--namespace=k8s.io', ...args]);
  await ctr('images', 'remove', `${REGISTRY}/removed:1`);
  const expected = Object.fromEntries(all.flatMap(([name, { says }]) => (says ? [[podOf.get(name), says]] : [])));
  await eventually(async () => expect(await obstacles()).toEqual(expected), PATIENTLY);

  // A running kubelet asks for none of this again, so the boot below depends on what the hub fetches by itself.
  await edge.hub.cli(['cache', 'purge']);
  await eventually(async () => {
    expect(await obstacles()).toEqual(expected);
    expect(await edge.hub.cli(['cache', 'ls'])).toMatch(/csinodes/);
    expect(await edge.hub.cli(['cache', 'ls', 'serviceaccounts'])).toMatch(/default +default/);
  }, PATIENTLY);

  await lab().dropLink();
  await eventually(async () => expect(await obstacles()).toEqual(expected), PATIENTLY);
  let cutAt = 0;
  await lab().reboot({ whileOff: () => (cutAt = Date.now() / 1000) });
  const cameBack = async (pod: string) => {
    const logs = await containers.logs(pod).catch(() => '');
    return Array.from(logs.matchAll(/started (\d+)/g)).some(([, second]) => Number(second) > cutAt);
  };
  const among = async (pods: string[], wanted: boolean) => {
    const found: string[] = [];
    for (const pod of pods) if ((await cameBack(pod)) === wanted) found.push(pod);
    return found;
  };
  const pods = all.map(([name]) => podOf.get(name));
  const withAnswer = (answer: string) =>
    pods.filter((pod) => (expected[pod] ? REASONS[expected[pod]][0] : 'yes') === answer);

  // The lab's drivers need no network, so the pods that depend on them show that kubelet had all that it asked for.
  let down = [...withAnswer('yes'), ...withAnswer('unknown')];
  await eventually(async () => {
    down = await among(down, false);
    expect(down, 'pods that did not come back').toEqual([]);
  }, PATIENTLY);
  await sleep(GRACE_MS);
  expect(await among(withAnswer('no'), true), 'pods that came back after a no').toEqual([]);
  expect(['yes', 'no', 'unknown'].map((answer) => withAnswer(answer).length)).toEqual([35, 18, 2]);

  await ctr('images', 'remove', IMAGE);
  await eventually(async () => expect((await obstacles())['the node']).toBe('ImageMissing'), PATIENTLY);
});
