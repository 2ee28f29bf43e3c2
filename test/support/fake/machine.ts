import { rmSync } from 'node:fs';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { stringify } from 'yaml';
import { fieldAt, serveGrpc } from '../grpc.mjs';

// A hub that is killed and never closed must not leave its directory behind.
const open = new Set<string>();
process.on('exit', () => {
  for (const dir of open) rmSync(dir, { recursive: true, force: true });
});

export type FakeMachine = Awaited<ReturnType<typeof startFakeMachine>>;

/** kubelet's directory and a container runtime, for a hub that has no real ones. At first it has every image. */
export async function startFakeMachine() {
  const dir = await mkdtemp(join(tmpdir(), 'holdfast-machine-'));
  open.add(dir);
  const socket = join(dir, 'cri.sock');
  const machine = {
    dir,
    missing: new Set<string>(),
    /** The images that are not pinned, and whether a container uses each. */
    unpinned: new Map<string, boolean>(),
    /** containerd 2 names it only in the status of a sandbox. */
    sandboxImage: { configured: 'pause:3', running: '', sinceMs: 0 },

    idOf: (image: string) => `sha256:${Buffer.from(image).toString('hex')}`,

    async write(path: string, text: string) {
      await mkdir(dirname(join(dir, path)), { recursive: true });
      await writeFile(join(dir, path), text);
    },

    configure: (fields: object = {}) =>
      machine.write(
        'config.yaml',
        stringify({ kind: 'KubeletConfiguration', containerRuntimeEndpoint: `unix://${socket}`, ...fields }),
      ),

    async close() {
      server.close();
      open.delete(dir);
      await rm(dir, { recursive: true, force: true });
    },
  };
  const info = (key: string, value: object) => ({ 2: { 1: key, 2: JSON.stringify(value) } });
  const server = await serveGrpc(socket, {
    ImageStatus(request) {
      const name = fieldAt(request, 1, 1).toString();
      return machine.missing.has(name) ? {} : { 1: { 1: machine.idOf(name), 8: !machine.unpinned.has(name) } };
    },
    ListContainers: () => ({ 1: [...machine.unpinned].map(([name, used]) => used && { 5: machine.idOf(name) }) }),
    Status: () => info('config', { sandboxImage: machine.sandboxImage.configured }),
    ListPodSandbox: () => ({ 1: { 1: 'sandbox', 4: machine.sandboxImage.sinceMs * 1e6 } }),
    PodSandboxStatus: () => info('info', { image: machine.sandboxImage.running }),
  });
  server.unref();
  for (const path of ['image_manager/pulled', 'device-plugins']) await mkdir(join(dir, path), { recursive: true });
  await machine.configure();
  return machine;
}
