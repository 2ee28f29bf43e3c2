import { createHash } from 'node:crypto';
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { inCache, makeOnce } from './program-cache.js';

/** A package to build, a module's main.go to build without one of its imports, or a file that a module ships. */
export type GoTarget = string | { module: string; without: string } | { module: string; file: string };

export interface GoModule {
  /** The folder under `go/` whose go.mod and go.sum pin every version. */
  folder: string;
  /** Linker flags, given the text of go.mod. */
  ldflags?: (goMod: string) => string;
  cgo?: boolean;
}

const BUILD = 'rm -f "$0.part"; go build -o "$0.part" "$@"';
const FIND_MODULE = `go mod download "$1"; module=$(go list -m -f '{{.Dir}}' "$1")`;

/** A script that makes `$0.part`, and then its arguments. */
function stepsFor(target: GoTarget, flags: string[]): string[] {
  if (typeof target === 'string') return [BUILD, ...flags, target];
  if ('file' in target) return [`${FIND_MODULE}; cp -f "$module/$2" "$0.part"`, target.module, target.file];
  const trim = 'grep -vF "$2" "$module/main.go" >"$0.go"; shift 2';
  return [`${FIND_MODULE}; ${trim}; ${BUILD} "$0.go"`, target.module, target.without, ...flags];
}

/** Kubernetes' programs learn their version from the linker. */
export function kubernetesVersionFlags(goMod: string): string {
  const [, gitVersion, gitMinor] = /k8s\.io\/kubernetes (v1\.(\d+)\.\S+)/.exec(goMod) ?? [];
  return ['k8s.io/component-base/version', 'k8s.io/client-go/pkg/version']
    .map((to) => `-X ${to}.gitVersion=${gitVersion} -X ${to}.gitMajor=1 -X ${to}.gitMinor=${gitMinor}`)
    .join(' ');
}

/** The path of a static program, built if need be. A change to its module or its flags builds it again. */
export async function goBuild(name: string, target: GoTarget, { folder, ldflags, cgo }: GoModule): Promise<string> {
  const source = join(import.meta.dirname, 'go', folder);
  const flags = [
    `-ldflags=-s -w ${ldflags?.(await readFile(join(source, 'go.mod'), 'utf8')) ?? ''}${cgo ? ' -extldflags=-static' : ''}`,
    ...(cgo ? ['-tags=netgo,osusergo'] : []),
  ];
  const hash = createHash('sha256').update(flags.join());
  for (const file of (await readdir(source)).sort()) hash.update(await readFile(join(source, file)));
  const dir = inCache(`${folder}-${hash.digest('hex').slice(0, 12)}`);

  const path = join(dir, name);
  const [script, ...args] = stepsFor(target, flags);
  await makeOnce(path, {
    doing: `Building ${path} with Go. The first program of a module takes minutes.`,
    // One program of a module at a time, so that the next finds their common packages compiled.
    lock: join(dir, 'lock'),
    script: `cd "$1"; shift; ${script}; mv "$0.part" "$0"`,
    args: [source, ...args],
    // The compiler needs less CPU when it collects garbage less often.
    env: { CGO_ENABLED: cgo ? '1' : '0', GOFLAGS: '-mod=readonly -buildvcs=false', GOWORK: 'off', GOGC: '400' },
  });
  return path;
}
