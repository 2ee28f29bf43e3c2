import { execFileSync } from 'node:child_process';
import { mkdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { sharedRig } from '../../fast/hub/harness.js';
import { runHoldfast } from '../../support/hub.js';

const rig = sharedRig();
const SECRETS = [
  'hunter2',
  'aws-key',
  'abcdef.0123456789abcdef',
  'eyJhbGciOiJSUzI1NiJ9.e30.c2ln',
  'typed-password',
  'MIIEv',
];
const JOURNAL = `API server is down: https://me:hunter2@proxy
the server said: ${SECRETS[2]} or ${SECRETS[3]}
root used the node on site command=typed-password
-----BEGIN PRIVATE KEY-----MIIEv-----END PRIVATE KEY-----
listening
`;

async function bundle(name) {
  const [bin, unit, file] = ['bin', 'holdfast.service', name].map((part) => join(rig.dir, part));
  mkdirSync(bin, { recursive: true });
  writeFileSync(join(bin, 'journalctl'), `#!/bin/sh\ncat <<'END'\n${JOURNAL}END\n`, { mode: 0o755 });
  writeFileSync(join(bin, 'systemctl'), '#!/bin/sh\necho ActiveState=active\n', { mode: 0o755 });
  const settings = `HOLDFAST_ROOT_DIR=${rig.hub.rootDir} HOLDFAST_SERVE_PORT=${rig.hub.adminPort}`;
  writeFileSync(unit, `[Service]\nEnvironment=${settings} HTTPS_PROXY=me:hunter2@proxy AWS_SECRET=aws-key\n`);
  const result = await runHoldfast(['support-bundle', file], {
    env: { HOLDFAST_UNIT: unit, PATH: `${bin}:${process.env.PATH}` },
  });
  const read = (part) => execFileSync('tar', ['-xzOf', file, '--wildcards', `*/${part}`], { encoding: 'utf8' });
  return { ...result, file, read };
}

test('a bundle holds status, metrics and logs, and no secret', async () => {
  const data = { password: btoa('hunter2') };
  rig.api.put({ apiVersion: 'v1', kind: 'Secret', metadata: { name: 'till', namespace: 'default' }, data });
  await rig.node.get('/api/v1/namespaces/default/secrets/till');
  const { code, stdout, file, read } = await bundle('up.tar.gz');
  expect({ code, stdout }).toEqual({ code: 0, stdout: `${file}\n` });
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(JSON.parse(read('status.json'))).toMatchObject({ node: 'n1' });
  expect(read('cache.json')).toContain('"till"');
  expect(read('metrics.txt')).toContain('holdfast_requests_total');
  expect(read('journal.txt')).toMatch(/^API server is down.*listening\n$/s);
  const all = read('*');
  expect([...SECRETS, data.password].filter((secret) => all.includes(secret))).toEqual([]);
  expect((await bundle('up.tar.gz')).stderr).toContain('exists; give another name');
});

test('with the hub down, it holds the rest and names what is missing', async () => {
  await rig.hub.stop();
  const { code, stderr, read } = await bundle('down.tar.gz');
  expect(code).toBe(0);
  expect(stderr).toMatch(/No status\.json: +no hub answers/);
  expect(read('missing.txt')).toBe(stderr);
  expect(read('journal.txt')).toContain('listening');
});
