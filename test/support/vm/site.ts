import { copyFile, mkdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { Cloud } from '../lab/cloud.js';
import { CLOUD_ADDRESS, EDGE_ADDRESS } from '../lab/layout.js';

export const TAP = 'tap0';
const FILES_PORT = 8080;

/** The guest's cable, and the router at its other end: DHCP, a resolver that knows no name, and files to download. */
export class Site {
  readonly #files: string;

  constructor(
    private readonly cloud: Cloud,
    dir: string,
  ) {
    this.#files = join(dir, 'files');
  }

  async start(): Promise<void> {
    const input = `tuntap add ${TAP} mode tap\naddress add ${CLOUD_ADDRESS}/24 dev ${TAP}\nlink set ${TAP} up\n`;
    await this.cloud.run(['ip', '-batch', '-'], { input });
    await mkdir(this.#files);
    this.cloud.supervise('files', ['busybox', 'httpd', '-f', '-p', String(FILES_PORT), '-h', this.#files]);
    await this.lease(EDGE_ADDRESS);
  }

  /** From now on the router gives the guest this address, in 10.77.0.0/24, and forgets any other. */
  async lease(address: string): Promise<void> {
    await this.cloud.services.get('dnsmasq')?.stop();
    this.cloud.supervise('dnsmasq', [
      // Unlike --keep-in-foreground, this keeps its user, and so the signal that ends it with the test.
      ...['dnsmasq', '--no-daemon', '--conf-file=/dev/null', '--no-hosts', '--no-resolv', '--address=/#/'],
      ...['--leasefile-ro', '--no-ping', '--dhcp-authoritative', `--dhcp-range=${address},${address},12h`],
    ]);
  }

  /** Returns the URL from which the guest can download a file of this machine. */
  async offer(file: string): Promise<string> {
    await copyFile(file, join(this.#files, basename(file)));
    return `http://${CLOUD_ADDRESS}:${FILES_PORT}/${basename(file)}`;
  }

  /** The router's uplink is dead: DHCP works, and every other packet is silently dropped. */
  async dropLink(): Promise<void> {
    await this.#rawRules(
      `-A PREROUTING -i ${TAP} -p udp --dport 67 -j ACCEPT`,
      `-A OUTPUT -o ${TAP} -p udp --sport 67 -j ACCEPT`,
      `-A PREROUTING -i ${TAP} -j DROP`,
      `-A OUTPUT -o ${TAP} -j DROP`,
    );
  }

  async restoreLink(): Promise<void> {
    await this.#rawRules();
  }

  #rawRules(...rules: string[]): Promise<string> {
    return this.cloud.run(['iptables-restore'], { input: ['*raw', ...rules, 'COMMIT', ''].join('\n') });
  }
}
