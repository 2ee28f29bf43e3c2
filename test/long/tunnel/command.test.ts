import { existsSync } from 'node:fs';
import { readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { cloudFiles, connectThrough, named, startRig } from '../../fast/tunnel/harness.js';
import { eventually } from '../../support/eventually.js';
import { HOLDFAST_BIN, runHoldfast, startHub } from '../../support/hub.js';
import { writeKubeconfig } from '../../support/pki.js';
import { Daemon } from '../../support/real/processes.js';

const environment = (files: Awaited<ReturnType<typeof cloudFiles>>['files']) => ({
  HOLDFAST_KUBECONFIG: files.kubeconfig,
  HOLDFAST_TUNNEL_LISTEN: '127.0.0.1:0',
  HOLDFAST_EGRESS_SOCKET: files.egressSocket,
  HOLDFAST_TLS_CERT_FILE: files.tlsCertFile,
  HOLDFAST_TLS_PRIVATE_KEY_FILE: files.tlsPrivateKeyFile,
});

test('bad input gets one line with cause and cure, and harms neither a file nor a running cloud', async () => {
  const { flags, dir, server, status } = await startRig();
  const notes = join(dir, 'notes');
  await writeFile(notes, 'mine');
  const env = environment({ ...flags, egressSocket: join(dir, 'second.sock') });
  const cases: [string, RegExp][] = [
    ['--edge-cidr=10.0.0.0/33', /--edge-cidr.*Give ranges such as/],
    ['--tunnel-listen=10262', /--tunnel-listen.*Give HOST:PORT/],
    [`--tunnel-listen=127.0.0.1:${server.port}`, /--tunnel-listen .*EADDRINUSE.*give a free port/],
    [`--tls-private-key-file=${notes}`, /no whole, unencrypted PEM private key; give/],
    [`--client-ca-file=${notes}`, /--client-ca-file .* holds no PEM certificate; name/],
    [`--egress-socket=${notes}`, /is not a socket; name another path/],
    [`--egress-socket=${flags.egressSocket}`, /is in use; stop the process/],
    [`--egress-socket=${dir}/missing/egress.sock`, /cannot be created .*directory must exist/],
    [`--egress-socket=${dir}/${'x'.repeat(100)}`, /longer than 107 bytes; shorten it/],
  ];
  for (const [flag, message] of cases) {
    const { code, stderr } = await runHoldfast(['cloud', flag, '--log-level=error'], { env });
    expect([code, ...stderr.trimEnd().split('\n')]).toEqual([1, expect.stringMatching(message)]);
  }
  expect(await readFile(notes, 'utf8')).toBe('mine');
  expect((await status()).tunnels).toEqual([]);
});

test('it serves with no API server, takes over the socket of a crashed run, and removes its own', async () => {
  const { api, dir, files } = await cloudFiles();
  api.intercept(
    () => true,
    () => {},
  );
  const webhook = await named('webhook');
  const works = async () =>
    (await text((await connectThrough(files.egressSocket, `127.0.0.1:${webhook.port}`)).socket)) === 'webhook';
  const variables = Object.entries(environment(files)).map(([name, value]) => `${name}=${value}`);
  const cloud = new Daemon(['env', ...variables, process.execPath, HOLDFAST_BIN, 'cloud'], join(dir, 'log'), works);
  onTestFinished(() => cloud.stop());
  const listens = (times: number) =>
    eventually(async () => (await readFile(cloud.logFile, 'utf8')).split('"listening"').length === times + 1);
  await cloud.start();
  expect((await stat(files.egressSocket)).mode & 0o777).toBe(0o660);
  await listens(1);
  await cloud.stop();
  expect(existsSync(files.egressSocket)).toBe(true);
  await cloud.start();
  await listens(2);
  process.kill(Number(cloud.pid), 'SIGTERM');
  await eventually(() => !existsSync(files.egressSocket));
});

test('a hub keeps a tunnel to each of its servers, and shows their state', async () => {
  const first = await startRig();
  const { api, dir } = first;
  const second = await startRig({ ...first.flags, egressSocket: join(dir, 'second.sock') });
  await first.addNode('a');
  const servers = [first, second].map(({ server }) => `127.0.0.1:${server.port}`);
  const access = { server: api.url, ca: api.ca.cert, ...(await api.ca.node('a')) };
  const hub = await startHub({
    kubeconfig: await writeKubeconfig(join(dir, 'kubelet.conf'), access),
    args: [`--tunnel-server=${servers}`, `--kubelet-address=127.0.0.1:${(await named('kubelet')).port}`],
  });
  onTestFinished(() => hub.close());
  const up = servers.map((server) => ({ server, state: 'up' }));
  await eventually(async () => expect((await hub.status()).tunnels).toMatchObject(up));
  const metrics = await (await hub.admin('/metrics')).text();
  const { stdout } = await runHoldfast(['status', `--root-dir=${hub.rootDir}`, `--serve-port=${hub.adminPort}`]);
  for (const server of servers) {
    expect(metrics).toContain(`holdfast_tunnel_up{server="${server}"} 1`);
    expect(stdout).toMatch(new RegExp(`tunnel +${server}.*\\bup\\b`));
  }
  await eventually(async () => (await second.status()).nodes.count === 1);
  for (const rig of [first, second]) expect(await text((await rig.open('a')).socket)).toBe('kubelet');
});
