import { isIP } from 'node:net';
import { InvalidArgumentError, Option } from 'commander';
import { type Address, parseAddress } from '../base/address.js';
import { isEveryAddress } from '../hub/settings.js';

const DURATION_MS = new Map([
  ['ms', 1],
  ['s', 1000],
  ['m', 60_000],
  ['h', 3_600_000],
]);
const SIZE_BYTES = new Map([
  ['', 1],
  ['Ki', 2 ** 10],
  ['Mi', 2 ** 20],
  ['Gi', 2 ** 30],
]);
const LONGEST_DURATION_MS = 24 * 3_600_000;
const FALSE = /^(?:0|f|false)$/i;

/** Turns a flag's text into its value, or throws `InvalidArgumentError` with the cure. */
export type Parser<T> = (text: string, earlier: T) => T;

/** A flag that can also come from the environment: `--root-dir` is `HOLDFAST_ROOT_DIR`. */
export function flag<T>(usage: string, description: string, parse?: Parser<T>, fallback?: string): Option {
  const option = new Option(usage, description);
  const variable = `HOLDFAST_${option.name().toUpperCase().replaceAll('-', '_')}`;
  option.env(variable);
  // `NAME=` is how an environment file takes back what the unit has set. An empty list of resources is a value.
  const emptied = process.env[variable] === '' && !Object.is(parse, resources);
  // commander would take any value as switching such a flag on.
  const switchedOff = option.isBoolean() && FALSE.test(process.env[variable] ?? '');
  if (emptied || switchedOff) delete process.env[variable];
  if (parse) option.argParser(parse);
  if (fallback !== undefined) option.default(parse ? parse(fallback, undefined as T) : fallback, fallback);
  return option;
}

/** On when given alone, and also takes `=false`, as Go's flags do. */
export function toggle(name: string, description: string, fallback?: 'true'): Option {
  return flag(`${name} [bool]`, description, boolean, fallback).preset('true');
}

function refuse(cure: string): never {
  throw new InvalidArgumentError(cure);
}

export function list(text: string): string[] {
  return text.split(',').flatMap((part) => part.trim() || []);
}

export function resources(text: string): string[] {
  const names = list(text);
  return names.every((name) => /^[a-z0-9][a-z0-9.-]*$/.test(name))
    ? names
    : refuse('Give plural names in lower case, with any group after a dot, such as endpointslices.discovery.k8s.io.');
}

/** An empty one would mean the working directory. */
export function directory(text: string): string {
  return text || refuse('Give a directory.');
}

export function socket(text: string): string {
  return /^(?:unix:\/\/)?\//.test(text) ? text : refuse('Give a socket, such as unix:///run/crio/crio.sock.');
}

export function port(text: string): number {
  return /^\d{1,5}$/.test(text) && Number(text) <= 65_535 ? Number(text) : refuse('Give a port from 0 to 65535.');
}

function address(text: string): string {
  const bare = text.replace(/^\[(.*)\]$/, '$1');
  return isIP(bare) ? bare : refuse('Give an IPv4 or IPv6 address.');
}

export function reachableAddress(text: string): string {
  const ip = address(text);
  return isEveryAddress(ip) ? refuse('Give one address that pods can reach, such as 169.254.2.1.') : ip;
}

export function hostPort(text: string): Address {
  return parseAddress(text) ?? refuse('Give HOST:PORT, with an IPv6 address in brackets.');
}

/** [IP]:PORT. The host is '' for every address. */
export function listenAddress(text: string): Address {
  const { host = '', port } = parseAddress(text.replace(/^:/, '[::]:')) ?? {};
  if (!port || !isIP(host)) return refuse('Give :PORT or IP:PORT, with an IPv6 address in brackets.');
  return { host: host === '::' || host === '0.0.0.0' ? '' : host, port };
}

function boolean(text: string): boolean {
  if (/^(?:1|t|true)$/i.test(text)) return true;
  return FALSE.test(text) ? false : refuse('Give true or false.');
}

export function duration(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?)([a-z]+)$/.exec(text) ?? [];
  const ms = Math.round(Number(amount) * (DURATION_MS.get(unit) ?? Number.NaN));
  return ms > 0 && ms <= LONGEST_DURATION_MS ? ms : refuse('Give a time up to 24h, such as 500ms, 30s or 5m.');
}

export function size(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?)([KMG]i)?B?$/.exec(text) ?? [];
  const bytes = Math.round(Number(amount) * (SIZE_BYTES.get(unit) ?? Number.NaN));
  return bytes > 0 ? bytes : refuse('Give a size such as 512Mi or 2Gi.');
}

export function urls(text: string): URL[] {
  return list(text).map((part) => {
    const url = URL.canParse(part) ? new URL(part) : undefined;
    if (url?.username || url?.password) refuse('Leave out the user and password; credentials come from --kubeconfig.');
    return url?.protocol === 'https:' ? url : refuse('Give https:// URLs, with commas between them.');
  });
}

export const rootDirFlag = (): Option =>
  flag('--root-dir <dir>', "where the cache and the hub's own CA are kept", directory, '/var/lib/holdfast');

export const kubeconfigFlag = (): Option =>
  flag('--kubeconfig <file>', "the node's credential and the cluster's CA, such as kubelet.conf").makeOptionMandatory();

export const serverAddrFlag = (): Option =>
  flag('--server-addr <urls>', "the API servers, in place of the kubeconfig's", urls);

export const certDirFlag = (): Option =>
  flag(
    '--kubelet-cert-dir <dir>',
    "kubelet's --cert-dir, with the node's certificate",
    directory,
    '/var/lib/kubelet/pki',
  );

export const proxyFlags = (): Option[] => [
  flag('--bind-proxy-address <ip>', 'the address on which kubelet reaches the hub', address, '127.0.0.1'),
  flag('--proxy-secure-port <port>', "the hub's HTTPS port", port, '10268'),
  flag('--tls-cert-file <file>', "a serving certificate to use in place of the hub's own; it may hold the key too"),
];

export const logLevelFlag = (): Option =>
  flag('--log-level <level>', 'the least severe level to log', undefined, 'info').choices([
    'trace',
    'debug',
    'info',
    'warn',
    'error',
  ]);

export const adminFlags = (): Option[] => [
  flag('--bind-address <ip>', 'the address of the admin port', address, '127.0.0.1'),
  flag('--serve-port <port>', 'the admin port: plain HTTP for health, status and metrics', port, '10267'),
];

export const keyFileFlag = (): Option =>
  flag('--encryption-key-file <file>', 'the key for Secrets and tokens at rest, in place of a generated one');
