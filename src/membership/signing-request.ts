import { shortId } from '../base/short-id.js';
import { nextKey, storePair } from '../pki/cert-dir.js';
import { clientCertificateOf } from '../pki/credential-loader.js';
import { reasonOf } from '../pki/files.js';
import { signingRequest } from '../pki/issuer.js';
import { expiryMsOf, type KeyPair, keyPairIn, publicPemOf } from '../pki/pem.js';
import { AS_NODE, type CallReply, type Upstream } from '../upstream/upstream.js';

// Servers before 1.19 have only the second.
const API_VERSIONS = ['certificates.k8s.io/v1', 'certificates.k8s.io/v1beta1'];
const SIGNER = 'kubernetes.io/kube-apiserver-client-kubelet';
// Older servers approve no other set, whatever the kind of key.
const USAGES = ['digital signature', 'key encipherment', 'client auth'];

export interface Applicant {
  /** Shows the credential that asks: the node's certificate, or a bootstrap token. */
  readonly upstream: Pick<Upstream, 'call'>;
  /** Tells one such credential from another, since approval depends on who asked. It is no secret. */
  readonly requester: string;
  readonly nodeName: string;
  /** The link in kubelet's cert dir. */
  readonly link: string;
}

interface SigningRequest {
  readonly status?: {
    readonly certificate?: string;
    readonly conditions?: readonly { readonly type: string; readonly reason?: string; readonly message?: string }[];
  };
}

export type Progress = { readonly stored: KeyPair } | { readonly waiting: string };

export class SigningRefused extends Error {
  constructor(readonly status: number) {
    super(`the API server answered ${status} to the CertificateSigningRequest`);
  }
}

/** By the API server's clock, since the node's may be wrong. */
export const serverTimeOf = ({ date }: Pick<CallReply<unknown>, 'date'>): number =>
  Date.parse(date ?? '') || Date.now();

/**
 * Takes a CertificateSigningRequest one step on: makes it, or stores its certificate. Its name comes from the key, so
 * however often this is called, and by however many processes, the cluster holds one request.
 */
export async function pursueCertificate(applicant: Applicant): Promise<Progress> {
  const { requester, nodeName, link } = applicant;
  const cannotWrite = (error: unknown): never => {
    throw new Error(`cannot write beside ${link} (${reasonOf(error)})`);
  };
  const key = await nextKey(link).catch(cannotWrite);
  const name = `node-csr-${shortId(publicPemOf(key), requester, nodeName)}`;
  const reply = await findOrCreate(applicant, name, key);
  const { certificate, conditions = [] } = reply.body?.status ?? {};
  const subject = `the CertificateSigningRequest ${name}`;
  const end = conditions.find(({ type }) => type === 'Denied' || type === 'Failed');
  if (end) {
    const how = end.type === 'Denied' ? 'was denied' : 'has failed';
    throw new Error(`${subject} ${how} (${end.message ?? end.reason}); delete it to ask again`);
  }
  if (!certificate) {
    const approved = conditions.some(({ type }) => type === 'Approved');
    const cure = approved ? 'is approved, and waits for a signer' : `waits for "kubectl certificate approve ${name}"`;
    return { waiting: `${approved ? subject : 'the request'} ${cure}` };
  }
  const pair = keyPairIn(Buffer.from(certificate, 'base64').toString(), key);
  const unusable = (fault: string): Error => new Error(`${subject} gave nothing usable: ${fault}`);
  if ('fault' in pair) throw unusable(pair.fault);
  if (clientCertificateOf(pair).nodeName !== nodeName) throw unusable('the certificate is for someone else');
  if (expiryMsOf(pair.leaf) <= serverTimeOf(reply)) throw unusable('the certificate has expired');
  await storePair(link, pair).catch(cannotWrite);
  return { stored: pair };
}

async function findOrCreate(
  { upstream, nodeName }: Applicant,
  name: string,
  key: string,
): Promise<CallReply<SigningRequest>> {
  const pathOf = (apiVersion: string): string => `/apis/${apiVersion}/certificatesigningrequests`;
  for (const apiVersion of API_VERSIONS) {
    const found = await upstream.call<SigningRequest>(AS_NODE, `${pathOf(apiVersion)}/${name}`);
    if (found.body) return found;
    if (found.status !== 404) throw new SigningRefused(found.status);
  }
  const request = Buffer.from(await signingRequest(key, nodeName)).toString('base64');
  for (const apiVersion of API_VERSIONS) {
    const spec = { request, signerName: SIGNER, usages: USAGES };
    const object = { apiVersion, kind: 'CertificateSigningRequest', metadata: { name }, spec };
    const made = await upstream.call<SigningRequest>(AS_NODE, pathOf(apiVersion), object);
    if (made.body || made.status === 409) return made;
    if (made.status !== 404) throw new SigningRefused(made.status);
  }
  throw new SigningRefused(404);
}
