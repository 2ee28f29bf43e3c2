import type { ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { Machine } from '../lab/machine.js';
import { waitFor } from '../real/processes.js';
import { TAP } from './site.js';

/** The limit on any one step. An emulated CPU on a busy machine is some fifty times slower than a real one. */
export const STEP_MS = 900_000;

// All after `quiet` but the last only saves emulated work.
const KERNEL_FLAGS =
  'root=/dev/vda ro console=ttyS0 quiet mitigations=off norandmaps nokaslr init_on_alloc=0 audit=0 apparmor=0 ' +
  'cryptomgr.notests tsc=reliable net.ifnames=0';

export interface BootOptions {
  /** False boots it with the cable unplugged. */
  carrier?: boolean;
  /** What its hardware clock says. This machine's own clock is never touched. */
  date?: Date;
}

async function* fieldsOf(stream: Readable): AsyncGenerator<string, undefined> {
  let rest = '';
  for await (const chunk of stream.setEncoding('utf8')) {
    const fields = (rest + chunk).split('\0');
    rest = fields.pop() ?? '';
    yield* fields;
  }
}

/** The node: QEMU under software emulation, with a root shell on a serial port, which needs no link. */
export class Guest {
  readonly disk: string;
  readonly consoleLog: string;
  #running?: {
    qemu: ChildProcessWithoutNullStreams;
    fields: AsyncGenerator<string, undefined>;
    errors: Promise<string>;
  };
  #lastCommand: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly host: Machine,
    private readonly dir: string,
    private readonly kernelDir: string,
  ) {
    this.disk = join(dir, 'disk.qcow2');
    this.consoleLog = join(dir, 'log/console.log');
  }

  /** Returns once the shell answers, which is before the network is up. */
  async powerOn({ carrier = true, date = new Date() }: BootOptions = {}): Promise<void> {
    if (this.#running) throw new Error('The guest is on already');
    const options = [
      ['-accel', 'tcg,thread=single,tb-size=768', '-cpu', 'Nehalem', '-smp', '1', '-m', '2048'],
      ['-nodefaults', '-display', 'none', '-S', '-rtc', `base=${date.toISOString().slice(0, 19)}`],
      ['-kernel', join(this.kernelDir, 'vmlinuz'), '-initrd', join(this.kernelDir, 'initrd'), '-append', KERNEL_FLAGS],
      ['-drive', `id=disk,file=${this.disk},format=qcow2,if=virtio,cache=writeback`],
      ['-netdev', `tap,id=cable,ifname=${TAP},script=no,downscript=no`],
      ['-device', 'virtio-net-pci,id=nic,netdev=cable,romfile=', '-device', 'virtio-rng-pci'],
      ['-chardev', `file,id=console,path=${this.consoleLog},append=on`, '-serial', 'chardev:console'],
      ['-chardev', 'stdio,id=shell,signal=off', '-device', 'virtio-serial-pci'],
      ['-device', 'virtserialport,chardev=shell,name=shell'],
      ['-chardev', `socket,id=debug,path=${this.dir}/shell.sock,server=on,wait=off`, '-serial', 'chardev:debug'],
      ['-qmp', `unix:${this.dir}/qmp.sock,server=on,wait=off`],
    ];
    const qemu = this.host.spawn(['qemu-system-x86_64', ...options.flat()]);
    // A write to a QEMU that has died is reported by the read that follows it.
    qemu.stdin.on('error', () => {});
    this.#running = { qemu, fields: fieldsOf(qemu.stdout), errors: text(qemu.stderr) };
    const start = async () => {
      await waitFor("QEMU's monitor", () => this.monitor('query-status'));
      await this.setCarrier(carrier);
      await this.monitor('cont');
    };
    await Promise.all([start(), this.#read(1, STEP_MS)]);
  }

  /** SIGKILL to QEMU: whatever the guest has not sent to its disk is lost. */
  async cutPower(): Promise<void> {
    const qemu = this.#running?.qemu;
    this.#running = undefined;
    if (qemu) await this.host.signal(qemu, 'SIGKILL');
  }

  async setCarrier(up: boolean): Promise<void> {
    await this.monitor('set_link', { name: 'nic', up });
  }

  /** Runs a script as root in `bash -e`, after any before it, and returns its stdout. A failure holds its output. */
  shell(script: string, timeoutMs = STEP_MS): Promise<string> {
    const result = this.#lastCommand.then(async () => {
      this.#running?.qemu.stdin.write(`${Math.ceil(timeoutMs / 1000)}\0${script}\0`);
      const [code, stdout = '', stderr] = await this.#read(3, timeoutMs + 120_000);
      if (code !== '0') throw new Error(`The guest's shell exited with ${code}: ${script}\n${stdout}${stderr}`);
      return stdout;
    });
    this.#lastCommand = result.catch(() => {});
    return result;
  }

  /** One command of QEMU's machine protocol, QMP. */
  async monitor(execute: string, args: object = {}): Promise<unknown> {
    const socket = connect(join(this.dir, 'qmp.sock'));
    try {
      await once(socket, 'connect');
      socket.write(`{"execute":"qmp_capabilities"}${JSON.stringify({ execute, arguments: args, id: 1 })}`);
      for await (const line of createInterface(socket)) {
        const reply = JSON.parse(line);
        if (reply.error) throw new Error(`QEMU refused ${execute}: ${reply.error.desc}`);
        if (reply.id === 1) return reply.return;
      }
      throw new Error(`QEMU ended before it answered ${execute}`);
    } finally {
      socket.destroy();
    }
  }

  async #read(count: number, timeoutMs: number): Promise<string[]> {
    if (!this.#running) throw new Error('The guest is off');
    const { qemu, fields, errors } = this.#running;
    // A guest that has hung would answer the next command with this one's output.
    const watchdog = setTimeout(() => qemu.kill('SIGKILL'), timeoutMs);
    try {
      const read: string[] = [];
      while (read.length < count) {
        const { value } = await fields.next();
        if (value === undefined) throw new Error(`QEMU ended, or was silent for ${timeoutMs} ms. ${await errors}`);
        read.push(value);
      }
      return read;
    } finally {
      clearTimeout(watchdog);
    }
  }
}
