// Makes a .deb and an .rpm of each release tarball, and SHA256SUMS of them all.
import { cp, mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { Command } from 'commander';
import { run } from '../../test/support/real/processes.js';
import { program } from '../../test/support/real/programs.js';

const SLOW = { timeoutMs: 1_800_000 };

const command = new Command('npm run packages --')
  .argument('[tarballs...]', "by default this machine's is built")
  .option('--arm64-node <dir>', 'also build the arm64 tarball, with this unpacked Node.js from nodejs.org')
  .option('--out <dir>', 'where to put everything', 'build')
  .parse();
const { arm64Node } = command.opts();
const out = resolve(command.opts().out);

const inFolder = (folder: string, words: string[], env = {}) => run('env', ['-C', folder, ...words], { ...SLOW, env });
const buildTarball = async (...args: string[]) =>
  (await run(join(import.meta.dirname, '../tarball.sh'), [out, ...args], SLOW)).trim();

/** Gives the names of the tarball and its packages in `out`. */
async function pack(tarball: string): Promise<string[]> {
  const [name, VERSION, arch] = /^holdfast-(.+)-linux-(x64|arm64)\.tar\.gz$/.exec(basename(tarball)) ?? [];
  if (!name) throw new Error(`${tarball} is not a release tarball, such as holdfast-0.2.0-linux-x64.tar.gz`);
  const stage = await mkdtemp(join(tmpdir(), 'holdfast-packages-'));
  try {
    await run('tar', ['--extract', '--same-permissions', '--file', tarball, '--directory', stage], SLOW);
    await cp(import.meta.dirname, stage, { recursive: true });
    if (resolve(tarball) !== join(out, name)) await cp(tarball, join(out, name));
    const [nfpm, env] = [await program('nfpm'), { VERSION, ARCH: arch === 'x64' ? 'amd64' : arch }];
    const names = ['deb', 'rpm'].map((format) => name.replace(/tar\.gz$/, format));
    await Promise.all(names.map((one) => inFolder(stage, [nfpm, 'package', '--target', join(out, one)], env)));
    return [name, ...names];
  } finally {
    await rm(stage, { recursive: true });
  }
}

try {
  await mkdir(out, { recursive: true });
  const tarballs = command.args.length > 0 ? [...command.args] : [await buildTarball()];
  if (arm64Node) tarballs.push(await buildTarball('arm64', resolve(arm64Node)));
  const names: string[] = [];
  for (const tarball of tarballs) names.push(...(await pack(tarball)));
  await writeFile(join(out, 'SHA256SUMS'), await inFolder(out, ['sha256sum', ...names]));
  for (const name of [...names, 'SHA256SUMS']) console.log(join(out, name));
} catch (error) {
  command.error((error as Error).message);
}
