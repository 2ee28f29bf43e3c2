import { randomBytes } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { HOLDFAST, IMAGE, NODE_NAME } from '../support/lab/layout.js';
import { SYSTEM_PATH } from '../support/lab/machine.js';
import { labPod } from '../support/lab/pods.js';
import { useLab } from '../support/lab/use-lab.js';
import { program } from '../support/real/programs.js';

const lab = useLab({ kubeletConfig: { syncFrequency: '2s' } });
const PATIENTLY = { timeoutMs: 120_000, intervalMs: 1000 };
const SECRET = 'the-till-password';
const AS_NOBODY = ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'];

let onSite: string[];
const holdfast = (args: string[], input?: string) => lab().edge.run([...onSite, ...args], { input });
const kubectl = (...args: string[]) => holdfast(['kubectl', ...args]);
const failure = (running: Promise<string>) =>
  running.then(
    (stdout) => expect.fail(`It printed ${stdout}`),
    (error) => error,
  );
const podOnSite = async (name: string) => JSON.parse(await kubectl('get', 'pod', name, '-o', 'json'));

/** Runs `holdfast` while `use` reads its output line by line. */
async function whileRunning(args: string[], use: (nextLine: (wanted?: RegExp) => Promise<string>) => Promise<void>) {
  const child = lab().edge.spawn([...onSite, ...args], ['pipe', 'pipe', 'inherit']);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const nextLine = async (wanted = /^/): Promise<string> => {
    const { value, done } = await lines.next();
    if (done) throw new Error(`holdfast ${args.join(' ')} ended with no line like ${wanted}`);
    return wanted.test(value) ? value : nextLine(wanted);
  };
  await use(nextLine).finally(() => lab().edge.signal(child, 'SIGTERM'));
}

beforeAll(async () => {
  onSite = ['env', `PATH=${dirname(await program('kubectl'))}:${SYSTEM_PATH}`, 'SUDO_USER=ada', ...HOLDFAST];
  const serves =
    'echo hello >/tmp/index.html; echo run >>/data/runs; echo "run $(wc -l </data/runs)"; exec httpd -f -h /tmp';
  const data = { volumeMounts: [{ name: 'data', mountPath: '/data' }] };
  const volumes = [{ name: 'data', emptyDir: {} }];
  await lab().apply(
    { apiVersion: 'v1', kind: 'Secret', metadata: { name: 'till' }, stringData: { password: SECRET } },
    labPod('web', ['sh', '-c', serves], {
      container: {
        ...data,
        env: [{ name: 'PASSWORD', valueFrom: { secretKeyRef: { name: 'till', key: 'password' } } }],
        ports: [{ name: 'http', containerPort: 80 }],
        resources: { requests: { cpu: '10m' } },
        readinessProbe: { httpGet: { port: 'http' }, periodSeconds: 1 },
      },
      spec: {
        volumes,
        initContainers: [{ name: 'prepare', image: IMAGE, imagePullPolicy: 'Never', command: ['true'] }],
      },
    }),
    labPod('till', ['sh', '-c', 'until [ -e /data/jam ]; do sleep 0.2; done; echo paper jam; exit 3'], {
      container: data,
      spec: { volumes },
    }),
  );
  for (const pod of ['web', 'till']) await lab().waitUntilReady(`pod/${pod}`);
});

test("with the link up, pods and the Node look as the API server's do", async () => {
  const withoutAges = (text: string) => text.replace(/\b(?:\d+[ms])+\b/g, 'AGE').replace(/ +/g, ' ');
  await eventually(async () => {
    const wide = ['get', 'pods,nodes', '-o', 'wide'];
    expect(withoutAges(await kubectl(...wide))).toBe(withoutAges(await lab().kubectl(wide)));
    const real = await lab().get('pod', 'web');
    expect(await podOnSite('web')).toEqual({
      ...real,
      metadata: { ...real.metadata, resourceVersion: expect.any(String) },
    });
  }, PATIENTLY);
});

test('offline, a pod that begins to crash is found and read', async () => {
  await lab().dropLink();
  await whileRunning(['kubectl', 'get', 'pod', 'till', '--watch', '--no-headers'], async (nextLine) => {
    expect(await nextLine()).toMatch(/^till +1\/1 +Running +0 /);
    // The container may end before the command has.
    await kubectl('exec', 'till', '--', 'touch', '/data/jam').catch(() => {});
    await nextLine(/^till +0\/1 +(Error|CrashLoopBackOff) +[1-9]/);
  });
  expect((await lab().get('pod', 'till')).status.containerStatuses[0].restartCount).toBe(0);
  await eventually(async () => {
    const described = await kubectl('describe', 'pod', 'till');
    expect(described).toMatch(/Exit Code: +3\n/);
    expect(described).toMatch(/Restart Count: +[1-9]/);
    expect(described).toMatch(/Warning +BackOff .* kubelet .*Back-off restarting failed container/);
  }, PATIENTLY);
  expect(await kubectl('get', 'events')).toMatch(/Warning +BackOff +pod\/till +Back-off/);
  expect(await kubectl('describe', 'node', NODE_NAME)).toMatch(/default +web +10m/);
  await eventually(async () => expect(await kubectl('logs', 'till', '--previous')).toBe('paper jam\n'), PATIENTLY);
});

test('delete is refused and names restart, which brings the crashing pod back', async () => {
  expect((await failure(kubectl('delete', 'pod', 'till'))).stderr).toContain('"holdfast restart -n default till"');
  const { metadata } = await podOnSite('till');
  await lab().edge.run(['rm', `/var/lib/kubelet/pods/${metadata.uid}/volumes/kubernetes.io~empty-dir/data/jam`]);
  expect(await holdfast(['restart', 'till'])).toContain('main: restarted\n');
  expect(await lab().containers.running('till')).toHaveLength(1);
});

test('restart keeps the address and volumes of a running pod, and no other pod is touched', async () => {
  const [before, till] = [await podOnSite('web'), await lab().containers.running('till')];
  expect(await holdfast(['restart', '-n', 'default', 'web'])).toContain('main: restarted\n');
  await eventually(async () => {
    const { status } = await podOnSite('web');
    expect(status).toMatchObject({ podIP: before.status.podIP, containerStatuses: [{ restartCount: 1, ready: true }] });
  }, PATIENTLY);
  expect(await kubectl('logs', 'web')).toBe('run 2\n');
  expect(await kubectl('logs', 'web', '--previous')).toBe('run 1\n');
  expect(await lab().containers.running('till')).toEqual(till);
});

test('after a boot with no link and an expired certificate, it shows the new address', async () => {
  const { edge } = lab();
  const DAY_MS = 86_400_000;
  const expired = { notBefore: new Date(Date.now() - 400 * DAY_MS), notAfter: new Date(Date.now() - 35 * DAY_MS) };
  await lab().reboot({ newPodAddresses: true, whileOff: () => edge.replaceNodeCertificate(expired) });
  await lab().containers.waitUntilRunning('web');
  await eventually(async () => {
    expect(await kubectl('get', 'pods', '-o', 'wide')).toMatch(/^web +1\/1 +Running +2 .* 10\.244\.1\.\d+ +edge-1/m);
  }, PATIENTLY);
});

test('exec has input, a terminal and the exit code, and logs -f follows', async () => {
  expect(await holdfast(['kubectl', 'exec', '-i', 'web', '--', 'tr', 'a-z', 'A-Z'], 'till')).toBe('TILL');
  const ended = await failure(kubectl('exec', 'web', '--', 'sh', '-c', 'echo no >&2; exit 7'));
  expect(ended).toMatchObject({ code: 7, stderr: expect.stringContaining('no\n') });
  const inTerminal = ['script', '--quiet', '--return', '--command', 'kubectl exec -it web -- tty', '/dev/null'];
  await whileRunning(['shell', ...inTerminal], async (nextLine) => {
    expect(await nextLine(/tty|pts/)).toContain('/dev/pts/');
  });
  await whileRunning(['kubectl', 'logs', '-f', 'web'], async (nextLine) => {
    expect(await nextLine()).toBe('run 3');
    await lab().containers.exec('web', ['sh', '-c', 'echo later >/proc/1/fd/1']);
    expect(await nextLine()).toBe('later');
  });
});

test('cp goes both ways, and port-forward reaches the pod', async () => {
  const [sent, back, bytes] = [join(lab().dir, 'sent'), join(lab().dir, 'back'), randomBytes(3_000_000)];
  await writeFile(sent, bytes);
  await holdfast(['shell', 'sh', '-c', 'kubectl cp "$0" web:/tmp/copy && kubectl cp web:/tmp/copy "$1"', sent, back]);
  expect((await readFile(back)).equals(bytes)).toBe(true);
  await whileRunning(['kubectl', 'port-forward', 'web', '8080:http'], async (nextLine) => {
    expect(await nextLine()).toContain('Forwarding from 127.0.0.1:8080');
    expect(await lab().edge.run(['busybox', 'wget', '-qO-', 'http://127.0.0.1:8080'])).toBe('hello\n');
  });
});

test('it is for root alone, shows no Secret, leaves nothing behind, and each use is logged', async () => {
  const { edge } = lab();
  // The checkout may be in root's home.
  const mayRead = ['--inh-caps=+dac_override', '--ambient-caps=+dac_override'];
  const another = await failure(edge.run([...AS_NOBODY, ...mayRead, ...HOLDFAST, 'kubectl', 'get', 'pods']));
  expect(another.stderr).toContain('for root alone');
  await whileRunning(['shell', 'sh', '-c', 'echo "$KUBECONFIG"; exec sleep 600'], async (nextLine) => {
    const kubeconfig = await nextLine();
    expect((await failure(edge.run([...AS_NOBODY, 'cat', kubeconfig]))).stderr).toContain('Permission denied');
    // A pod on the host's network could reach the port in the same way.
    const tokenless = [
      await program('kubectl'),
      `--kubeconfig=${kubeconfig}`,
      '--token=of-a-pod',
      'get',
      '--raw=/api/v1/pods',
    ];
    expect((await failure(edge.run(tokenless))).stderr).toContain('Unauthorized');
  });
  expect(await edge.run(['ls', '/run'])).not.toContain('holdfast-on-site');

  expect((await failure(kubectl('get', 'secret', 'till', '-o', 'yaml'))).stderr).toContain('does not show Secrets');
  const described = await kubectl('describe', 'pod', 'web');
  expect(described).toContain("<set to the key 'password' in secret 'till'>");
  expect(described).not.toContain(SECRET);

  const lines = (await readFile(edge.hub.logFile, 'utf8')).split('\n').filter((line) => line.includes('on site'));
  const uses = lines.map((line) => JSON.parse(line).use);
  for (const use of [
    { action: 'session', program: 'kubectl' },
    { action: 'logs', pod: 'default/till', container: 'main' },
    { action: 'exec', pod: 'default/till', program: 'touch' },
    { action: 'portforward', pod: 'default/web' },
    { action: 'restart', pod: 'default/till' },
  ])
    expect(uses).toContainEqual(expect.objectContaining({ user: 'ada', ...use }));
  expect(lines.join()).not.toContain('/data/jam');
});
