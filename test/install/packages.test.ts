import { existsSync } from 'node:fs';
import { cp, mkdir, mkdtemp, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { run } from '../support/real/processes.js';

// Real dpkg and rpm, in a root of their own. The tarballs hold a stand-in that notes how it is called, and fails on
// request. test/node/fleet.test.ts upgrades and removes a real hub with dpkg.

const BUILD = ['--import', 'tsx', join(import.meta.dirname, '../../scripts/packages/build.ts')];
const UNIT = 'etc/systemd/system/holdfast.service';
let dir: string;
const built = (version: string, arch: string, format: string) =>
  join(dir, 'out', `holdfast-${version}-linux-${arch}.${format}`);

async function write(path: string, text: string) {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, text, { mode: 0o755 });
}

async function tarball(version: string, arch: string) {
  await write(join(dir, 'holdfast/bin/holdfast'), `#!/bin/sh\necho "${version} $*" >>/calls\n[ ! -e /fail ]\n`);
  const path = join(dir, `holdfast-${version}-linux-${arch}.tar.gz`);
  await run('tar', ['-czf', path, '-C', dir, 'holdfast']);
  return path;
}

beforeAll(async () => {
  dir = await mkdtemp(join(tmpdir(), 'holdfast-packages-'));
  const tarballs = [
    await tarball('1.0.0', process.arch),
    await tarball('1.1.0', 'x64'),
    await tarball('1.1.0', 'arm64'),
  ];
  await run(process.execPath, [...BUILD, '--out', join(dir, 'out'), ...tarballs], { timeoutMs: 800_000 });
});
afterAll(() => rm(dir, { recursive: true, force: true }));

test('one command makes both packages for both architectures, with checksums', async () => {
  const checked = await run('env', ['-C', join(dir, 'out'), 'sha256sum', '--check', 'SHA256SUMS']);
  expect(checked.match(/\.(tar\.gz|deb|rpm): OK$/gm)).toHaveLength(9);
  const archOf = async (arch: string) => [
    await run('dpkg-deb', ['--field', built('1.1.0', arch, 'deb'), 'Architecture']),
    await run('rpm', [`--dbpath=${dir}/db`, '-qp', '--queryformat=%{ARCH}\\n', built('1.1.0', arch, 'rpm')]),
  ];
  expect([...(await archOf('x64')), ...(await archOf('arm64'))].join('')).toBe('amd64\nx86_64\narm64\naarch64\n');
  await expect(run(process.execPath, [...BUILD, '--out', dir, 'other.tgz'])).rejects.toThrow(/not a release tarball/);
});

test.each([
  { format: 'deb', manager: ['dpkg', '--force-depends', '--log=/dev/null'], install: '--install', remove: '--remove' },
  { format: 'rpm', manager: ['rpm', '--nodeps', '--noplugins'], install: '--upgrade', remove: '--erase' },
])(
  'a .$format moves no node by itself, upgrades through install, and goes only once uninstall has worked',
  async (tool) => {
    const root = join(dir, tool.format);
    await write(join(root, 'var/lib/dpkg/status'), '');
    await write(join(root, 'calls'), '');
    await cp('/bin/busybox', join(root, 'bin/busybox'));
    await symlink('busybox', join(root, 'bin/sh'));
    const manage = (...args: string[]) => run('env', [...tool.manager, `--root=${root}`, ...args]);
    const install = (version: string) => manage(tool.install, built(version, process.arch, tool.format));
    const calls = () => readFile(join(root, 'calls'), 'utf8');
    const command = join(root, 'usr/bin/holdfast');

    expect(await install('1.0.0')).toContain('run: holdfast install');
    await manage(tool.remove, 'holdfast');
    await install('1.0.0');
    expect(await calls()).toBe('');

    await write(join(root, UNIT), '');
    await install('1.1.0');
    expect(await calls()).toBe('1.1.0 install\n');

    await write(join(root, 'fail'), '');
    await expect(manage(tool.remove, 'holdfast')).rejects.toThrow(/The package stays/);
    expect(existsSync(command)).toBe(true);
    await rm(join(root, 'fail'));
    await manage(tool.remove, 'holdfast');
    expect(await calls()).toBe('1.1.0 install\n1.1.0 uninstall\n1.1.0 uninstall\n');
    expect([existsSync(command), existsSync(join(root, 'usr/lib/holdfast'))]).toEqual([false, false]);
  },
);
