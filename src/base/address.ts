export interface Address {
  readonly host: string;
  readonly port: number;
}

export const addressText = ({ host, port }: Address): string => `${host.includes(':') ? `[${host}]` : host}:${port}`;

/** HOST:PORT, with an IPv6 address in brackets. */
export function parseAddress(text: string): Address | undefined {
  const [, ipv6, name, port] = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i.exec(text) ?? [];
  const host = ipv6 ?? name;
  return host !== undefined && Number(port) <= 65_535 ? { host, port: Number(port) } : undefined;
}

export const addressOf = (url: URL, defaultPort: number): Address => ({
  host: url.hostname.replace(/^\[|\]$/g, ''),
  port: Number(url.port || defaultPort),
});
