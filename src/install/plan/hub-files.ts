import { basename, join, resolve } from 'node:path';
import { addressText } from '../../base/address.js';
import { InputError } from '../../base/input-error.js';
import { shortId } from '../../base/short-id.js';
import { parseVariables, quoted, type ReadText, UnitFile, type Variables } from '../../base/unit-file.js';
import { isEveryAddress, type ServeOptions } from '../../hub/settings.js';
import {
  COMMAND,
  CURRENT,
  enabling,
  FOUND_SETTINGS,
  HUB,
  HUB_UNIT,
  NETWORK,
  SETTINGS,
  SOCKET,
  UNITS,
} from '../layout.js';
import { type Disk, type Entries, file } from '../machine/disk.js';
import type { Release } from '../machine/release.js';
import type { Node } from '../node.js';
import { dropInsOf } from '../settings.js';

export const PROXY_VARIABLES = ['HTTPS_PROXY', 'https_proxy', 'NO_PROXY', 'no_proxy'];

export interface SettingsSources {
  /** kubelet's flags. */
  readonly kubelet: Variables;
  /** From kubelet's unit and YurtHub's. They go into the settings file unless it has them. */
  readonly inherited: Variables;
  /** From --set. */
  readonly given: Variables;
}

export function hubUnit(disk: Disk, read: ReadText = disk.read): UnitFile {
  const dropIns = dropInsOf(disk.at(HUB_UNIT)).map((path) => join(`${HUB_UNIT}.d`, basename(path)));
  return new UnitFile([HUB_UNIT, ...[...new Set([...dropIns, FOUND_SETTINGS])].sort()], read);
}

/** The units and settings of the hub, and the variables that it will then be started with. */
export async function hubFiles(
  node: Node,
  release: Release,
  sources: SettingsSources,
): Promise<{ files: Entries; settings: Variables }> {
  const { disk } = node;
  const service = await release.shipped(HUB);
  const files: Entries = {
    [HUB_UNIT]: file(service),
    [FOUND_SETTINGS]: file(foundSettings(sources.kubelet)),
    ...settingsFile(disk, { ...sources.inherited, ...editsToUnit(disk, service) }, sources.given),
  };
  const planned = hubUnit(disk, disk.readAfter(files));
  for (const unit of [hubUnit(disk), planned]) refuseOtherCommand(unit);
  const settings = planned.variables;
  const { options } = node.running(settings);
  const socket = (await release.shipped(SOCKET)).replace(/(^ListenStream=.*\n)+/m, listenLines(options));
  return {
    settings,
    files: {
      ...files,
      [FOUND_SETTINGS]: file(foundSettings(sources.kubelet) + sandboxFor(options, settings)),
      [join(UNITS, SOCKET)]: file(socket),
      [join(UNITS, NETWORK)]: file(await release.shipped(NETWORK)),
      [enabling(HUB)]: { link: HUB_UNIT },
      [enabling(NETWORK)]: { link: join(UNITS, NETWORK) },
      [COMMAND]: { link: `${CURRENT}/bin/holdfast` },
    },
  };
}

const forUnit = (text: string): string => quoted(text).replaceAll('%', '%%');

function foundSettings(flags: Variables): string {
  const path = (name: string): string => (flags[name] ? resolve('/', flags[name]) : '');
  const found = {
    HOLDFAST_KUBECONFIG: path('kubeconfig'),
    HOLDFAST_KUBELET_ROOT_DIR: path('root-dir'),
    HOLDFAST_KUBELET_CERT_DIR: path('cert-dir'),
    HOLDFAST_KUBELET_CONFIG: [path('config'), path('config-dir')].filter(Boolean).join(),
    HOLDFAST_CONTAINER_RUNTIME_ENDPOINT: flags['container-runtime-endpoint'],
  };
  const lines = Object.entries(found).flatMap(([name, value]) =>
    value ? `Environment=${forUnit(`${name}=${value}`)}\n` : [],
  );
  return `# Written by "holdfast install". ${SETTINGS} overrides it.\n[Service]\n${lines.join('')}`;
}

/** The last line changes with any setting, so that an install knows whether the hub needs a restart. */
function sandboxFor({ rootDir, kubeletRootDir, kubeletCertDir }: ServeOptions, settings: Variables): string {
  const own = [rootDir, join(kubeletRootDir, 'holdfast')];
  return `ExecStartPre=-+mkdir -p -m 0700 ${own.map(forUnit).join(' ')}
ReadWritePaths=${[...own, kubeletCertDir].map((path) => forUnit(`-${path}`)).join(' ')}
InaccessiblePaths=${forUnit(`-${join(kubeletRootDir, 'pods')}`)}
# Settings: ${shortId(Object.entries(settings).sort())}
`;
}

function listenLines({ bindProxyAddress, podAddress, proxySecurePort: port }: ServeOptions): string {
  const hosts = podAddress && !isEveryAddress(bindProxyAddress) ? [bindProxyAddress, podAddress] : [bindProxyAddress];
  return Array.from(new Set(hosts), (host) => `ListenStream=${addressText({ host, port })}\n`).join('');
}

/** The unit file is about to be replaced, and an operator may have put settings into it. */
function editsToUnit(disk: Disk, shipped: string): Variables {
  const ownOf = (text?: string): Variables =>
    new UnitFile([HUB_UNIT], (path) => (path === HUB_UNIT ? text : undefined)).variables;
  const usual = ownOf(shipped);
  return Object.fromEntries(
    Object.entries(ownOf(disk.read(HUB_UNIT))).filter(([name, value]) => usual[name] !== value),
  );
}

function refuseOtherCommand(unit: UnitFile): void {
  const command = unit.all('ExecStart').at(-1);
  if (command === undefined || command === `${CURRENT}/bin/holdfast serve`) return;
  throw new InputError(
    `${HUB} has an ExecStart of its own; put its flags into ${SETTINGS}, and set it to "${CURRENT}/bin/holdfast serve"`,
  );
}

/** The operator's file is changed only in the lines that must change. */
function settingsFile(disk: Disk, inherited: Variables, given: Variables): Entries {
  const before = disk.read(SETTINGS) ?? '';
  const held = parseVariables(before);
  let text = before;
  for (const [name, value] of Object.entries({ ...inherited, ...held, ...given })) {
    if (held[name] === value) continue;
    const others = text.replace(new RegExp(`^[ \\t]*${name}[ \\t]*=.*\\r?\\n?`, 'gm'), '');
    text = `${others.replace(/[^\n]$/, '$&\n')}${name}=${quoted(value)}\n`;
  }
  // To systemd a BOM is part of the first name, so that setting would be lost.
  return text === before && !disk.startsWithBom(SETTINGS) ? {} : { [SETTINGS]: disk.edited(SETTINGS, text) };
}
