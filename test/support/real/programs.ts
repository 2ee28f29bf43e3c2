import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { run } from './processes.js';

export const VERSIONS = ['1.16', '1.20', '1.25', '1.34'] as const;
export type Version = (typeof VERSIONS)[number];

const SERVER = ['kube-apiserver', 'kube-controller-manager'] as const;

/** Every real program that a test may run. `release` is what it is asked for by, `conda` where it comes from. */
const PACKAGES = [
  { release: '1.16', conda: 'kubernetes=1.16.4', programs: [...SERVER, 'kubectl'] },
  { release: '1.20', conda: 'kubernetes-server=1.20.3', programs: SERVER },
  { release: '1.20', conda: 'kubernetes-client=1.20.3', programs: ['kubectl'] },
  { release: '1.25', conda: 'kubernetes-server=1.25.3', programs: SERVER },
  { release: '1.25', conda: 'kubernetes-client=1.25.3', programs: ['kubectl'] },
  { release: '1.34', conda: 'kubernetes-server=1.34.3', programs: SERVER },
  { release: '1.34', conda: 'kubernetes-client=1.34.3', programs: ['kubectl'] },
  { release: '1.34', conda: 'kubernetes-node=1.34.3', programs: ['kubelet', 'kube-proxy'] },
  { release: '3.4', conda: 'etcd=3.4.16', programs: ['etcd', 'etcdctl'] },
  { release: '1.8', conda: 'coredns=1.8.4', programs: ['coredns'] },
  { release: '2.34', conda: 'prometheus=2.34.0', programs: ['prometheus'] },
  { release: '24', conda: 'nodejs=24.16.0', programs: ['node'] },
] as const;

export type ProgramName = (typeof PACKAGES)[number]['programs'][number];

/** The path of a real program, fetched if need be. With no release given, the newest in the table. */
export async function program(name: ProgramName, release?: string): Promise<string> {
  const source = PACKAGES.findLast(
    (row) => row.programs.some((held) => held === name) && (release === undefined || row.release === release),
  );
  if (!source)
    throw new Error(`${name} ${release} is not in the table in test/support/real/programs.ts. Add it there.`);

  const ownFolder = process.env.HOLDFAST_TEST_PROGRAMS;
  if (!ownFolder) return join(await install(source.conda), 'bin', name);
  const path = resolve(ownFolder, `${name}-${source.release}`);
  if (existsSync(path)) return path;
  throw new Error(
    `${path} is missing. Put ${name} ${source.release} there, or unset HOLDFAST_TEST_PROGRAMS to fetch it.`,
  );
}

export async function fetchAll(): Promise<void> {
  for (const { programs, release } of PACKAGES) await program(programs[0], release);
}

// Runs under a lock that the kernel frees if its holder dies. The marker comes last, so a cut download is redone.
const INSTALL = `[ -e "$1/complete" ] || {
  rm -rf "$1" && micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$1" "$2" &&
  touch "$1/complete"; }`;

async function install(conda: string): Promise<string> {
  const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'holdfast', 'programs');
  const prefix = join(cache, conda.replace('=', '-'));
  if (existsSync(join(prefix, 'complete'))) return prefix;

  console.error(`Fetching ${conda} from conda-forge into ${prefix}`);
  await mkdir(cache, { recursive: true });
  try {
    await run('flock', [join(cache, 'lock'), 'sh', '-c', INSTALL, 'sh', prefix, conda], { timeoutMs: 900_000 });
  } catch (cause) {
    throw new Error(
      `Could not fetch ${conda} from conda-forge. Put micromamba on the PATH, or name a folder of programs in ` +
        'HOLDFAST_TEST_PROGRAMS (see docs/testing.md).',
      { cause },
    );
  }
  return prefix;
}
