import 'reflect-metadata';
import { createPrivateKey, webcrypto } from 'node:crypto';
import * as x509 from '@peculiar/x509';
import type { Lab } from '../../support/lab/lab.js';
import { waitFor } from '../../support/real/processes.js';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };

/** Waits for kubelet's first PodCertificateRequest, and issues it as a signer in the cloud would. */
export async function signPodCertificate(lab: Lab): Promise<void> {
  const { metadata, spec } = await waitFor('a request', async () => (await lab.get('podcertificaterequests')).items[0]);
  const now = Math.floor(Date.now() / 1000) * 1000;
  const [notBefore, beginRefreshAt, notAfter] = [0, 5, 10].map((hours) => new Date(now + hours * 3_600_000));
  const key = createPrivateKey(lab.authority.key).export({ type: 'pkcs8', format: 'der' });
  const certificate = await x509.X509CertificateGenerator.create({
    ...{ subject: 'CN=pod', issuer: 'CN=kubernetes', notBefore, notAfter, signingAlgorithm: ALGORITHM },
    publicKey: new x509.Pkcs10CertificateRequest(spec.stubPKCS10Request).publicKey,
    signingKey: await webcrypto.subtle.importKey('pkcs8', key, ALGORITHM, false, ['sign']),
  });
  const conditions = [{ type: 'Issued', status: 'True', reason: 'Lab', message: '', lastTransitionTime: notBefore }];
  const status = { conditions, certificateChain: certificate.toString('pem'), notBefore, beginRefreshAt, notAfter };
  const patch = ['--subresource=status', '--type=merge', `--patch=${JSON.stringify({ status })}`];
  await lab.kubectl(['patch', 'podcertificaterequest', metadata.name, ...patch]);
}
