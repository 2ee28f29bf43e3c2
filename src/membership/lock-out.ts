import type { Credential } from '../pki/credential.js';
import { LinkError } from '../upstream/exchange.js';
import { serverTimeOf } from './signing-request.js';

/**
 * Whether a 401 for the node, sent at `date`, means that its certificate has expired. That is an outage: kubelet can
 * then renew no pod's token, so if the 401s were passed on, a reboot would bring nothing back.
 */
export function lockOut(
  { certificate, token, basicAuth }: Credential,
  date: string | undefined,
): LinkError | undefined {
  if (!certificate?.nodeName || (token ?? basicAuth) || serverTimeOf({ date }) < certificate.expiresAtMs) {
    return undefined;
  }
  const until = new Date(certificate.expiresAtMs).toISOString().replace(/\.\d+/, '');
  return new LinkError(`the API server answers 401, as the node's certificate expired at ${until}`, false, {
    cause: 'certificate',
    advice: 'run "holdfast rejoin" on this node, with a token from "kubeadm token create"',
  });
}
