import { BlockList, isIP } from 'node:net';
import { unescape as percentDecoded } from 'node:querystring';
import { domainToASCII } from 'node:url';
import { type Address, addressOf, addressText } from '../../base/address.js';

// Which proxy a connection takes. The rules are client-go's, so that one set of variables serves kubelet and the hub.

export interface ProxyServer {
  readonly kind: 'http' | 'https' | 'socks5';
  readonly address: Address;
  readonly login: { readonly user: string; readonly password: string } | undefined;
  /** Its URL without the login, which is all that a log or a status may show. */
  readonly name: string;
  readonly setting: 'proxy-url' | 'HTTPS_PROXY';
}

/** A setting with which client-go reaches nothing either. */
export interface BrokenProxy {
  readonly kind: 'broken';
  readonly setting: ProxyServer['setting'];
}

const DEFAULT_PORTS = { http: 80, https: 443, socks5: 1080 };
// Go takes any other scheme for http.
const KINDS: Record<string, ProxyServer['kind']> = { 'https:': 'https', 'socks5:': 'socks5', 'socks5h:': 'socks5' };

/** Undefined for a direct connection. The kubeconfig's `proxyUrl` has no exceptions, not even loopback. */
export function proxyFor(
  target: Address,
  proxyUrl: string | undefined,
  env: NodeJS.ProcessEnv = process.env,
): ProxyServer | BrokenProxy | undefined {
  if (proxyUrl) return parseProxy(proxyUrl, 'proxy-url');
  const given = env.HTTPS_PROXY || env.https_proxy;
  if (!given || ignoresProxyVariable(env) || target.host === 'localhost') return undefined;
  const exceptions = ['127.0.0.0/8', '::1', ...(env.NO_PROXY || env.no_proxy || '').toLowerCase().split(',')];
  return exceptions.some((entry) => covers(entry.trim(), target)) ? undefined : parseProxy(given, 'HTTPS_PROXY');
}

/** For a status. */
export function proxyNameFor(target: Address, proxyUrl: string | undefined): string | undefined {
  const proxy = proxyFor(target, proxyUrl);
  return proxy?.kind === 'broken' ? undefined : proxy?.name;
}

/** Go connects directly if it can make no URL of HTTPS_PROXY, with or without "http://" before it. */
export function ignoresProxyVariable(env: NodeJS.ProcessEnv = process.env): boolean {
  const given = env.HTTPS_PROXY || env.https_proxy;
  return !!given && (/%(?![\da-f]{2})/i.test(given) || (!given.includes('://') && !URL.canParse(`http://${given}`)));
}

function parseProxy(text: string, setting: ProxyServer['setting']): ProxyServer | BrokenProxy {
  const whole = text.includes('://') ? text : `http://${text}`;
  const url = URL.canParse(whole) ? new URL(whole) : undefined;
  // After a bare "/", "?" or "#" in a password, a part of the login would be dialled, and logged, as the host.
  if (!url?.hostname || `${url.pathname}${url.search}${url.hash}`.includes('@')) return { kind: 'broken', setting };
  const kind = KINDS[url.protocol] ?? 'http';
  const address = addressOf(url, DEFAULT_PORTS[kind]);
  const [user, password] = [percentDecoded(url.username), percentDecoded(url.password)];
  const login = user || password ? { user, password } : undefined;
  return { kind, address, login, name: `${kind}://${addressText(address)}`, setting };
}

/** Whether one entry of NO_PROXY covers the target. No name is resolved: a range covers only an IP address. */
function covers(entry: string, { host, port }: Address): boolean {
  if (entry === '*') return true;
  const [, network, bits] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
  // client-go reads 010.0.0.0/8 as 10.0.0.0/8.
  if (network) return inRange(host, network.replace(/\b0+(?=\d)/g, ''), Number(bits));
  const [, bracketed, plain, onlyPort] = /^(?:\[(.*)\]|([^:]*)):(\d*)$/.exec(entry) ?? [];
  const name = bracketed ?? plain ?? entry;
  if (!name || (onlyPort && onlyPort !== `${port}`)) return false;
  if (isIP(name)) return inRange(host, name, isIP(name) === 4 ? 32 : 128);
  if (isIP(host)) return false;
  const domain = name.replace(/^\*\./, '.').replace(/[^.]*[^ -~][^.]*/g, (label) => domainToASCII(label) || label);
  return domain.startsWith('.') ? host.toLowerCase().endsWith(domain) : `.${host.toLowerCase()}`.endsWith(`.${domain}`);
}

function inRange(host: string, network: string, bits: number): boolean {
  const [hostFamily, family] = [isIP(host), isIP(network)];
  // A BlockList would find every IPv4 address in ::/0.
  if (!hostFamily || family < 4 || family > hostFamily || bits > (family === 4 ? 32 : 128)) return false;
  const range = new BlockList();
  range.addSubnet(network, bits, family === 4 ? 'ipv4' : 'ipv6');
  return range.check(host, hostFamily === 4 ? 'ipv4' : 'ipv6');
}
