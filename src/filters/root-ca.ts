import { Document } from '../kube/document/document.js';
import { isBefore } from '../kube/server-version.js';
import { type Filter, type Rule, SUPPORTED_SERVERS, withoutPodAddress } from './filter.js';
import { CONFIG_MAP, CONFIG_MAPS, SECRET, SECRETS } from './resources.js';

const CA_KEY = 'ca.crt';

// Pods are given a token Secret until 1.20, and in 1.21 if BoundServiceAccountTokenVolume is turned off. Such a
// pod's kubelet may run against a server two versions newer.
const TOKEN_SECRETS_END = { major: 1, minor: 24 };
// A node that was upgraded without a drain keeps such pods for longer still. Their Secrets have generated names.
const GENERATED_NAME = /-token-[bcdfghjklmnpqrstvwxz2456789]{5}$/;

/** Some programs read only one certificate. Their calls go to the hub, so the CA that it is served under comes first. */
function withHubCa(bundle: string, hubCa: string, first: boolean): string {
  const pem = hubCa.trim();
  if (bundle.includes(pem)) return bundle;
  return first ? `${pem}\n${bundle}` : `${bundle}${bundle.endsWith('\n') ? '' : '\n'}${pem}\n`;
}

const inConfigMap: Rule = {
  ...CONFIG_MAPS,
  name: 'kube-root-ca.crt',
  plan({ hubCa, operatorCertificate }) {
    if (!hubCa) return undefined;
    return {
      settings: [hubCa, !operatorCertificate],
      edit: (encoding, item) =>
        new Document(CONFIG_MAP, encoding, item).update('data', (data) => {
          const bundle = data.get(CA_KEY);
          return bundle ? new Map(data).set(CA_KEY, withHubCa(bundle, hubCa, !operatorCertificate)) : data;
        }).bytes,
    };
  },
};

const inTokenSecret: Rule = {
  ...SECRETS,
  plan({ hubCa, operatorCertificate, serverVersion }, { name }) {
    const modern = serverVersion !== undefined && !isBefore(serverVersion, TOKEN_SECRETS_END);
    const onlyGenerated = modern && !GENERATED_NAME.test(name);
    if (!hubCa || (onlyGenerated && name !== '')) return undefined;
    return {
      settings: [hubCa, !operatorCertificate, onlyGenerated],
      edit(encoding, item) {
        const secret = new Document(SECRET, encoding, item);
        if (secret.get('type') !== 'kubernetes.io/service-account-token') return item;
        if (onlyGenerated && !GENERATED_NAME.test(secret.get('metadata').get('name'))) return item;
        return secret.update('data', (data) => {
          const bundle = data.get(CA_KEY);
          if (!bundle) return data;
          return new Map(data).set(CA_KEY, Buffer.from(withHubCa(bundle.toString(), hubCa, !operatorCertificate)));
        }).bytes;
      },
    };
  },
};

/** Makes this node's pods trust the hub, through the ca.crt that kubelet mounts beside their token. */
export const rootCa: Filter = {
  name: 'rootca',
  clients: ['kubelet'],
  servers: SUPPORTED_SERVERS,
  impairment: (inputs) =>
    withoutPodAddress(inputs) ??
    (inputs.hubCa ? undefined : { state: 'off', reason: 'the hub has no CA of its own to add' }),
  rules: [inConfigMap, inTokenSecret],
};
