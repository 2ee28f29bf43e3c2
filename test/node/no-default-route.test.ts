import type { ChildProcess } from 'node:child_process';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { eventually } from '../support/eventually.js';
import { Machine } from '../support/lab/machine.js';
import { run } from '../support/real/processes.js';

// The script of holdfast-network.service, on a real kernel's routes. What it asks of systemd is in the VM tier.

const SCRIPT = join(import.meta.dirname, '../../deploy/systemd/holdfast-network.sh');
const SAVED = '/var/lib/holdfast-network/address';

/** It has its own network, processes, /run and /var/lib, so the script can reach nothing of this machine's. */
class BareMachine extends Machine {
  protected holderCommand() {
    const setUp = `mount -t tmpfs none /run; mount -t tmpfs none /var/lib; mkdir /var/lib/holdfast-network
      ip link set lo up; echo ready; exec sleep infinity`;
    return ['unshare', '--kill-child', '--pid', '--mount-proc', '--net', 'sh', '-ec', setUp];
  }

  protected enterCommand(pid: number) {
    return ['nsenter', `--target=${pid}`, '--net', '--pid', '--mount'];
  }

  protected async innerPid(child: ChildProcess) {
    return Number(await run('pgrep', ['--parent', String(child.pid)]));
  }
}

let node: BareMachine;

const sh = async (script: string) => (await node.run(['sh', '-ec', script])).trim();
const start = (graceSeconds = '0') =>
  node.spawn(['env', `HOLDFAST_NETWORK_GRACE_SECONDS=${graceSeconds}`, 'bash', SCRIPT]);
const until = (script: string, expected: string) =>
  eventually(async () => expect(await sh(script)).toContain(expected));
const standsInWith = (address: string) => until('ip route get 10.96.0.1', `dev holdfast0 src ${address} `);
const standsDown = () => eventually(async () => expect(await sh('ip link')).not.toContain('holdfast0'));
/** A network manager takes the lease away when the carrier goes. */
const unplug = () => sh('ip address flush dev eth0');

async function lease(address: string) {
  await sh(`ip address add ${address}/24 dev eth0; ip route add default via 10.77.0.1 src ${address} metric 1024`);
  await until(`cat ${SAVED}`, `${address} `);
}

async function startAs(name: string, ...wrapper: string[]) {
  await sh(`ln -sf /bin/sleep /run/${name}`);
  const child = node.spawn([...wrapper, `/run/${name}`, '600']);
  await eventually(() => sh(`pgrep --newest --exact ${name}`));
  return child;
}

beforeEach(async () => {
  node = new BareMachine();
  await node.powerOn();
  await sh('ip link add eth0 mtu 1400 up type veth peer name router; ip link set router up');
});

afterEach(() => node.powerOff());

test.each(['10.77.0.2', '10.77.0.50'])(
  'the last address stands in, and leaves a lease of %s as it is',
  async (next) => {
    start();
    await lease('10.77.0.2');
    await unplug();
    await standsInWith('10.77.0.2');
    expect(await sh('ip link show holdfast0')).toContain('mtu 1400');
    expect(await sh('ip -4 address show eth0')).toBe('');

    await lease(next);
    await standsDown();
    expect(await sh('ip route show default')).toBe(`default via 10.77.0.1 dev eth0 src ${next} metric 1024`);
    await unplug();
    await standsInWith(next);
  },
);

test('it stands in after a start with no network, and a real route wins even if it has died', async () => {
  await sh(`echo 10.77.0.2 1500 >${SAVED}`);
  const first = start();
  await standsInWith('10.77.0.2');
  await node.signal(first, 'SIGKILL');
  await sh('ip address add 10.77.0.9/24 dev eth0; ip route add default via 10.77.0.1 metric 20100');
  expect(await sh('ip route get 10.96.0.1')).toContain('dev eth0 src 10.77.0.9');
  start();
  await standsDown();
});

test('a stop removes the interface, and ends flannel but no other process', async () => {
  await sh(`echo 10.77.0.2 1500 >${SAVED}`);
  const script = start();
  await standsInWith('10.77.0.2');
  await startAs('flanneld', 'unshare', '--net');
  await startAs('flanneld2');
  const others = await sh('pgrep flanneld');
  const flannel = await startAs('flanneld');
  await until('pgrep --count flanneld', '3');

  await node.signal(script, 'SIGTERM');
  await standsDown();
  await eventually(() => flannel.signalCode === 'SIGTERM');
  expect(await sh('pgrep flanneld')).toBe(others);
});

test('a lease that comes within the grace period leaves flannel alone', async () => {
  await sh(`echo 10.77.0.2 1500 >${SAVED}`);
  await startAs('flanneld');
  start('600');
  const grace = await eventually(() => sh('pgrep --full --exact "sleep 600"'));
  await sh(`ip address add 10.77.0.9/24 dev eth0; ip route add default via 10.77.0.1; kill ${grace}`);
  await until(`cat ${SAVED}`, '10.77.0.9 ');
  expect(await sh('pgrep --count flanneld')).toBe('1');
});

test('an address from pppd is forgotten, so that nothing stands in the way of its next route', async () => {
  await sh(`echo 10.77.0.2 1500 >${SAVED}; ip link add ppp0 up type veth
    ip address add 10.64.0.2 peer 10.64.0.1 dev ppp0; ip route add default dev ppp0`);
  start();
  await eventually(async () => expect(await sh(`cat ${SAVED}`)).toBe(''));
});

test('a grace period that is not a number is refused', async () => {
  const command = ['env', 'HOLDFAST_NETWORK_GRACE_SECONDS=5s', 'bash', SCRIPT];
  await expect(node.run(command)).rejects.toThrow('must be a whole number, not "5s"');
});
