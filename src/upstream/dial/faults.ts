import { STATUS_CODES } from 'node:http';
import type { PeerCertificate } from 'node:tls';
import { type Address, addressText } from '../../base/address.js';
import { type Diagnosis, LinkError } from '../exchange.js';
import type { BrokenProxy, ProxyServer } from './proxy-choice.js';
import { explainTrustError } from './trust.js';

// Why a connection could not be made, and what to do about it. docs/troubleshooting.md lists the causes.

const UNKNOWN_SIGNER = /SELF_SIGNED|UNABLE_TO_GET_ISSUER|UNABLE_TO_VERIFY_LEAF|CERT_SIGNATURE_FAILURE/;
const BAD_DATE = /CERT_NOT_YET_VALID|CERT_HAS_EXPIRED/;
// These are what OpenSSL makes of an answer in plain text.
const NOT_TLS = /wrong version number|packet length too long/;
const MAX_NAME_LENGTH = 100;

const PORTAL: Diagnosis = {
  cause: 'captive-portal',
  advice: "sign in to this network, or have it exempt this node; if it has no portal, check the server's address",
};
const INTERCEPTED: Diagnosis = {
  cause: 'intercepting-ca',
  advice: "exempt this address from TLS inspection; if the signer is the cluster's own, add it to the kubeconfig's CA",
};

const fault = (reason: string, diagnosis?: Diagnosis): LinkError => new LinkError(reason, false, diagnosis);
const ofProxy = (reason: string, advice: string): LinkError => fault(reason, { cause: 'proxy', advice });
const checkLogin = ({ setting }: ProxyServer): string => `check the user and password in ${setting}`;
const checkFarSide = (target: Address): string => `check that the proxy can resolve and reach ${addressText(target)}`;
const allow = ({ setting }: ProxyServer, target: Address): string =>
  `have the proxy allow ${addressText(target)}${setting === 'HTTPS_PROXY' ? ', or add that to NO_PROXY' : ''}`;

export const dnsFault = (name: string, error: NodeJS.ErrnoException): LinkError =>
  fault(`cannot resolve ${name}: ${error.code ?? error.message}`, {
    cause: 'dns',
    advice: "check the name, the uplink and the servers in /etc/resolv.conf, or put the name in the node's /etc/hosts",
  });

export const brokenProxy = ({ setting }: BrokenProxy): LinkError =>
  ofProxy(`${setting} is not a URL`, 'write it as http://USER:PASSWORD@HOST:PORT, with the password percent-encoded');

export const proxyFault = (proxy: ProxyServer, error: Error): LinkError =>
  ofProxy(
    `the proxy ${proxy.name} failed: ${error.message}`,
    `check that the proxy is running, and its scheme, host and port in ${proxy.setting}`,
  );

export const proxyStalled = (proxy: ProxyServer, target: Address, error: Error): LinkError =>
  ofProxy(`the proxy ${proxy.name} did not connect: ${error.message}`, checkFarSide(target));

export const proxyTlsFault = (proxy: ProxyServer, error: LinkError): LinkError =>
  error.diagnosis?.cause === 'clock'
    ? fault(`the proxy ${proxy.name} failed: ${error.message}`, error.diagnosis)
    : ofProxy(
        `the proxy ${proxy.name} failed: ${error.message}`,
        `an https proxy is checked against the kubeconfig's CA and tls-server-name; most proxies want http:// in ${proxy.setting}`,
      );

/** The proxy's own words are left out, since they could repeat the login. */
export function proxyRefusal(proxy: ProxyServer, target: Address, status: number): LinkError {
  const reason = `the proxy ${proxy.name} answered ${status} ${STATUS_CODES[status] ?? ''}`.trim();
  if (status === 511 || (status >= 300 && status < 400)) return fault(reason, PORTAL);
  if (status === 407 || status === 401) return ofProxy(reason, checkLogin(proxy));
  return ofProxy(reason, status >= 500 ? checkFarSide(target) : allow(proxy, target));
}

export function socksRefusal(proxy: ProxyServer, target: Address, message: string): LinkError {
  const reason = `the proxy ${proxy.name} refused: ${message}`;
  if (/authentication/i.test(message)) return ofProxy(reason, checkLogin(proxy));
  if (/NotAllowed/.test(message)) return ofProxy(reason, allow(proxy, target));
  return /rejected/.test(message) ? ofProxy(reason, checkFarSide(target)) : proxyFault(proxy, new Error(message));
}

/** The certificate that a server showed. It has not been verified, and serves only to explain a refusal. */
export interface Shown {
  readonly certificate: PeerCertificate;
  readonly hasRightName: boolean;
}

/**
 * A device that inspects TLS copies the server's names into a certificate of its own. A portal does not know them, and
 * answers with its own certificate or in plain HTTP.
 */
export function tlsFault(error: NodeJS.ErrnoException, shown: Shown | undefined): LinkError {
  const code = error.code ?? '';
  if (NOT_TLS.test(error.message)) return fault('the answer is not TLS', PORTAL);
  const reason = explainTrustError(error) ?? (error.message || code);
  if (!shown || !(UNKNOWN_SIGNER.test(code) || BAD_DATE.test(code))) return fault(reason);
  const { subject, issuer, valid_from: from, valid_to: to } = shown.certificate;
  // OpenSSL reports only its last complaint, so a date can hide an unknown signer.
  if (!shown.hasRightName) return fault(`another host answers, as ${quoted(subject)}: ${error.message}`, PORTAL);
  if (UNKNOWN_SIGNER.test(code)) return fault(`the certificate is signed by ${quoted(issuer)}: ${reason}`, INTERCEPTED);
  const otherwise = code === 'CERT_HAS_EXPIRED' ? "renew the server's certificate or its CA" : "set the signer's";
  return fault(`${error.message}: the server's is for ${day(from)} to ${day(to)}, and today is ${day(Date())}`, {
    cause: 'clock',
    advice: `set this node's clock, and check its time service; if the clock is right, ${otherwise}`,
  });
}

const day = (date: string): string => new Date(date).toJSON()?.slice(0, 10) ?? 'an unknown day';

/** A stranger wrote the name, and it goes to a terminal. */
const quoted = (name: PeerCertificate['subject'] | undefined): string =>
  `"${`${name?.CN ?? name?.O ?? ''}`.replace(/[^ -~]|"/g, '?').slice(0, MAX_NAME_LENGTH)}"`;
