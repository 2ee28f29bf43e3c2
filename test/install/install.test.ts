import { mkdir, mkdtemp, readdir, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { pod } from '../support/fake/objects.js';
import { run } from '../support/real/processes.js';
import { useRig } from '../support/use-rig.js';

const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));
const QUIET = ['--prefer-offline', '--no-audit', '--no-fund', '--loglevel=error'];
const SLOW = { timeoutMs: 600_000 };
let dir: string;
let tarballRoot: Promise<string>;

beforeAll(async () => {
  dir = await mkdtemp(join(tmpdir(), 'holdfast-install-'));
  tarballRoot = run(join(CHECKOUT, 'scripts/tarball.sh'), [dir], SLOW).then(async (tarball) => {
    await run('tar', ['-xzf', tarball.trim(), '-C', dir]);
    return join(dir, 'holdfast');
  });
  tarballRoot.catch(() => {});
});
afterAll(() => rm(dir, { recursive: true, force: true }));

async function expectMainJob(command: string, env?: NodeJS.ProcessEnv) {
  const rig = await useRig({ command: [command], env, ownPki: true, prepare: ({ api }) => api.put(pod('a')) });
  expect((await rig.node.get('/api/v1/pods')).names).toEqual(['a']);
  await rig.offline();
  await rig.reboot();
  const replayed = await rig.node.get('/api/v1/pods');
  expect([replayed.names, replayed.headers['cache-status']]).toEqual([['a'], expect.stringContaining('hit')]);
  expect(await rig.hub.stop()).toBe(0);
}

test('installed from npm pack, it serves a list after a restart with no link', async () => {
  const prefix = join(dir, 'packed');
  // In a clone, since packing builds dist/ again, from which other tests may be running hubs.
  const clone = join(dir, 'clone');
  await run('git', ['clone', '--quiet', CHECKOUT, clone]);
  await symlink(join(CHECKOUT, 'node_modules'), join(clone, 'node_modules'));
  const [{ filename }] = JSON.parse(await run('npm', ['pack', clone, '--json', '--pack-destination', dir], SLOW));
  await run('npm', ['install', '--global', '--prefix', prefix, ...QUIET, join(dir, filename)], SLOW);
  await expectMainJob(join(prefix, 'bin/holdfast'));
});

test('and from a git URL', async () => {
  const prefix = join(dir, 'git');
  await run('npm', ['install', '--prefix', prefix, ...QUIET, `git+${pathToFileURL(CHECKOUT)}`], SLOW);
  await expectMainJob(join(prefix, 'node_modules/.bin/holdfast'));
});

test('and from the tarball, through a link, with no Node on the PATH', async () => {
  const bin = join(dir, 'bin');
  await mkdir(bin);
  for (const tool of ['dirname', 'readlink']) await symlink(`/usr/bin/${tool}`, join(bin, tool));
  await symlink(join(await tarballRoot, 'bin/holdfast'), join(bin, 'holdfast'));
  await expectMainJob(join(bin, 'holdfast'), { PATH: bin });
});

test('the tarball is a few files, and each library in it loads by itself', async () => {
  const root = await tarballRoot;
  const entries = await readdir(root, { recursive: true, withFileTypes: true });
  const files = entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  expect(files.length).toBeLessThan(200);
  const libraries = files.filter((path) => /node_modules.*\.js$/.test(path));
  expect(libraries.join()).toMatch(/undici/);
  await run(join(root, 'runtime/node'), [
    '-e',
    'for (const path of process.argv.slice(1)) require(path)',
    ...libraries,
  ]);
});

test('the tarball carries the pinned Node.js, with just the libraries that it loads and their licences', async () => {
  const runtime = join(await tarballRoot, 'runtime');
  const pins = await readFile(join(CHECKOUT, 'scripts/runtime-x64.txt'), 'utf8');
  const ask = 'JSON.stringify([process.versions.node, process.report.getReport().sharedObjects])';
  const [version, loaded] = JSON.parse(await run(join(runtime, 'node'), ['-p', ask]));
  expect(pins).toContain(`\nnodejs=${version}=`);
  const ofGlibc = /^(linux-vdso|ld-linux.*|lib(c|m|dl|rt|pthread))\.so/;
  const others = loaded.filter((path) => !ofGlibc.test(basename(path))).map((path) => join(path));
  expect(others.sort()).toEqual((await readdir(join(runtime, 'lib'))).map((name) => join(runtime, 'lib', name)).sort());
  const packages = pins.match(/^[\w-]+(?==)/gm).filter((name) => name !== 'libsqlite');
  expect(await readdir(join(runtime, 'licenses'))).toEqual(expect.arrayContaining(packages));
});

test("its OpenSSL looks in the system's folder, and not where the tarball was built", async () => {
  const library = await readFile(join(await tarballRoot, 'runtime/lib/libcrypto.so.3'), 'latin1');
  expect(library.match(/(OPENSSL|MODULES)DIR: "[^"]*"/g).sort()).toEqual([
    'MODULESDIR: "/etc/lib/ossl-modules"',
    'OPENSSLDIR: "/etc/ssl"',
  ]);
});

test('the arm64 tarball is not built with any Node.js but its own', async () => {
  await expect(run(join(CHECKOUT, 'scripts/tarball.sh'), [dir, 'arm64'])).rejects.toThrow(/from nodejs.org first/);
});

test("systemd accepts the units and kubelet's drop-in, and rates the sandbox OK", async () => {
  const root = await tarballRoot;
  const units = join(dir, 'units');
  await mkdir(join(units, 'kubelet.service.d'), { recursive: true });
  const shipped = (name: string) => readFile(join(root, 'deploy/systemd', name), 'utf8');
  for (const name of ['holdfast.service', 'holdfast.socket', 'holdfast-network.service']) {
    await writeFile(join(units, name), (await shipped(name)).replaceAll('/opt/holdfast', root));
  }
  await writeFile(join(units, 'kubelet.service'), '[Service]\nExecStart=/bin/true $KUBELET_KUBECONFIG_ARGS\n');
  await writeFile(join(units, 'kubelet.service.d/20-holdfast.conf'), await shipped('20-holdfast.conf'));

  // It exits with 0 after an unknown key, so its output is what counts.
  const verify = 'cd "$1" && systemd-analyze verify --recursive-errors=no ./*.service ./*.socket 2>&1';
  expect(await run('sh', ['-c', verify, 'sh', units])).toBe('');
  const security = await run('systemd-analyze', ['security', '--offline=true', join(units, 'holdfast.service')]);
  expect(security).toMatch(/Overall exposure level for holdfast.service: [\d.]+ (OK|SAFE)/);
});
