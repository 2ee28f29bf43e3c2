import type { Expected } from './harness.js';
import { Eku, extension, Ku, type Minted, mint, mintCa, permitting, rsa, type Shape } from './mint.js';

/** The API server shows `served` to a client that asks for `sni`. The client has `ca`, and checks for `name`. */
export interface ServerCase {
  title: string;
  sni: string;
  name: string;
  served: { cert: string; key: string };
  ca: string;
  expected: Expected;
}

export const SERVER_CASES: ServerCase[] = [];

const root = await mintCa('root');
const middle = await mintCa('middle', { signer: root });
const stranger = await mintCa('stranger');
const PAST: [number, number] = [-9, -2];
const UNKNOWN = /did not sign the server's certificate.*certificate-authority/;
const NAME = /does not match the server's certificate.*tls-server-name/;
const USAGE = /certificate purpose; issue the server's certificate again/;

interface Given extends Shape {
  /** Sent after the leaf. */
  chain?: Minted[];
  /** By default the signer. */
  bundle?: (Minted | string | 'the leaf')[];
  /** Here and in `names`, HOST stands for a domain that no other case has. */
  name?: string;
}

async function add(title: string, expected: Expected, { chain = [], bundle, name = 'api.HOST', ...shape }: Given) {
  const expand = (text: string) => text.replace('HOST', `c${SERVER_CASES.length}.test`);
  const names = 'names' in shape ? shape.names?.map(expand) : [expand('api.HOST')];
  const leaf = await mint({ signer: root, ...shape, names, subject: shape.subject && expand(shape.subject) });
  const pemOf = (one) => (one === 'the leaf' ? leaf.cert : (one.cert ?? one));
  SERVER_CASES.push({
    ...{ title, expected, name: expand(name), sni: expand(name).toLowerCase().replace(/\.$/, '') },
    served: { cert: [leaf, ...chain].map(pemOf).join(''), key: leaf.key },
    ca: (bundle ?? [shape.signer ?? root]).map(pemOf).join(''),
  });
}

// Chains
await add('an intermediate as the CA, with no root', 'accepted', { signer: middle });
await add('the same, and the server sends the root', 'accepted', { signer: middle, chain: [middle, root] });
await add('a root as the CA, and a chain in the wrong order', 'accepted', {
  signer: middle,
  chain: [stranger, root, middle],
  bundle: [root],
});
await add('a root as the CA, and no chain', UNKNOWN, { signer: middle, bundle: [root] });
await add("an intermediate's sibling as the CA", UNKNOWN, {
  signer: await mintCa('sibling', { signer: root }),
  chain: [root],
  bundle: [middle],
});
await add('the leaf pinned as the CA', 'accepted', { bundle: ['the leaf'] });
await add('a self-signed leaf pinned as the CA', 'accepted', { signer: undefined, bundle: ['the leaf'] });
await add('an expired leaf pinned as the CA', /has expired/, { days: PAST, bundle: ['the leaf'] });
await add('another CA', UNKNOWN, { chain: [root], bundle: [stranger] });
const notCa = await mintCa('no CA', { signer: root, isCa: false });
await add('a signer that is no CA', /invalid CA|purpose/, { signer: notCa, chain: [notCa], bundle: [root] });
await add('the same signer as the CA', /invalid CA|purpose/, { signer: notCa });
await add('a CA with no basic constraints', /invalid CA|purpose/, {
  signer: await mintCa('bare', { isCa: undefined }),
});
const short = await mintCa('short', { pathLength: 0 });
const tooDeep = await mintCa('too deep', { signer: short });
await add('a chain longer than its root allows', /path length/, { signer: tooDeep, chain: [tooDeep], bundle: [short] });

// Rotations
const old = await mintCa('kubernetes', { keyId: false });
const next = await mintCa('kubernetes');
for (const [which, signer] of Object.entries({ old, new: next })) {
  await add(`an old CA with no key identifier, then a new one; the ${which} one signs`, 'accepted', {
    signer,
    bundle: [old, next],
  });
  await add(`a new CA, then an old one with no key identifier; the ${which} one signs`, 'accepted', {
    signer,
    bundle: [next, old],
  });
}
await add('two CAs of one name, and a third signs', UNKNOWN, {
  signer: await mintCa('kubernetes', { keyId: false }),
  bundle: [old, next],
});
const expiredRoot = await mintCa('root', { renews: root, days: PAST });
const expiredMiddle = await mintCa('middle', { renews: middle, signer: root, days: PAST });
await add('an expired root', /has expired/, { bundle: [expiredRoot] });
await add('an expired root before its renewal', 'accepted', { bundle: [expiredRoot, root] });
await add('an expired root beside another CA', /has expired/, { bundle: [expiredRoot, stranger] });
await add('an intermediate beside its expired root', 'accepted', { signer: middle, bundle: [expiredRoot, middle] });
await add('an expired intermediate', /has expired/, { signer: middle, chain: [expiredMiddle], bundle: [root] });
await add('an expired intermediate as the CA', /has expired/, { signer: middle, bundle: [expiredMiddle] });
await add('an expired intermediate, sent before its renewal', 'accepted', {
  signer: middle,
  chain: [expiredMiddle, middle],
  bundle: [root],
});
await add('an expired intermediate in the bundle, and its renewal sent', 'accepted', {
  signer: middle,
  chain: [middle],
  bundle: [expiredMiddle, root],
});
await add('a leaf that is not valid yet', /not yet valid/, { days: [1, 2] });
await add(
  'a CA renewed with another key identifier',
  { onlyHubRefuses: /key identifier/ },
  { bundle: [await mintCa('root', { renews: root, keyId: '0102' })] },
);

// Names
await add('a name only in the common name', NAME, { subject: 'CN=api.HOST', names: undefined });
await add('the same, beside an IP address', NAME, { subject: 'CN=api.HOST', names: ['127.0.0.1'] });
await add('another name', NAME, { names: ['other.HOST'] });
await add('a name in capitals', 'accepted', { name: 'API.HOST', names: ['aPi.HOST'] });
await add('a name with an underscore', 'accepted', { name: 'k8s_api.HOST', names: ['k8s_api.HOST'] });
await add('a trailing dot in the kubeconfig', 'accepted', { name: 'api.HOST.' });
await add('a wildcard', 'accepted', { names: ['*.HOST'] });
await add('a wildcard for two labels', NAME, { name: 'a.b.HOST', names: ['*.HOST'] });
await add('a wildcard for no label', NAME, { name: 'HOST', names: ['*.HOST'] });
await add('a wildcard for part of a label', NAME, { names: ['a*.HOST'] });
await add('a wildcard for a top-level domain', { onlyHubRefuses: NAME }, { name: 'HOST', names: ['*.test'] });
await add(
  'a wildcard for a label with an underscore',
  { onlyHubRefuses: NAME },
  { name: 'k8s_api.HOST', names: ['*.HOST'] },
);
await add('a name that its CA permits', 'accepted', {
  signer: await mintCa('fenced', { extensions: [permitting('test')] }),
});
const fenced = await mintCa('fenced', { signer: root, extensions: [permitting('example')] });
await add('a name that its CA does not permit', /permitted subtree/, {
  signer: fenced,
  chain: [fenced],
  bundle: [root],
});
await add('the same, with that intermediate as the CA', /permitted subtree/, { signer: fenced });

// Usages
const forClients = extension('2.16.840.1.113730.1.1', '03020780');
await add('the usages that kubeadm gives', 'accepted', {
  keyUsage: Ku.digitalSignature | Ku.keyEncipherment,
  extendedKeyUsage: [Eku.serverAuth],
});
await add('a certificate for clients only', USAGE, { extendedKeyUsage: [Eku.clientAuth] });
await add('a CA for clients only', USAGE, {
  signer: await mintCa('clients', { signer: root, extendedKeyUsage: [Eku.clientAuth] }),
});
await add('a CA that may not sign certificates', /key usage|purpose|invalid CA/, {
  signer: await mintCa('mute', { keyUsage: Ku.digitalSignature }),
});
await add('an unknown critical extension', /critical extension/, { extensions: [extension('1.2.3.4', '0500', true)] });
await add('nsCertType=client', { onlyHubRefuses: /no nsCertType/ }, { extensions: [forClients] });
await add('nsCertType=client, from another CA', /purpose|issuer/, { extensions: [forClients], bundle: [stranger] });
await add('only the extended key usage "any"', { onlyHubRefuses: USAGE }, { extendedKeyUsage: ['2.5.29.37.0'] });
await add('a key usage that is not for TLS', { onlyHubRefuses: USAGE }, { keyUsage: Ku.nonRepudiation });

// Algorithms
await add('a leaf signed with SHA-1', /too weak; issue/, { hash: 'SHA-1' });
await add('a root that signed itself with SHA-1', 'accepted', { signer: await mintCa('sha1', { hash: 'SHA-1' }) });
await add('RSA keys of 1024 bits', 'accepted', {
  algorithm: rsa(1024),
  signer: await mintCa('small', { algorithm: rsa(1024) }),
});
await add('a CA with an RSA key of 512 bits', /too weak; issue/, {
  signer: await mintCa('tiny', { algorithm: rsa(512) }),
});
await add('Ed25519 keys', 'accepted', {
  algorithm: { name: 'Ed25519' },
  signer: await mintCa('ed', { algorithm: { name: 'Ed25519' } }),
});
await add('a P-521 key', 'accepted', { algorithm: { name: 'ECDSA', namedCurve: 'P-521' } });

// Bundles
await add('text and a key between the CAs', 'accepted', {
  bundle: ['subject=CN = x\n', stranger, stranger.key, '# --- root ---\n', root],
});
await add('a damaged CA before the right one', 'accepted', { bundle: [stranger.cert.replace(/\n.{40}/, '\n'), root] });
await add('a CA with CRLF', 'accepted', { bundle: [root.cert.replaceAll('\n', '\r\n')] });
await add('a CA on one long line', 'accepted', { bundle: [root.cert.replace(/(?<!-)\n(?!-)/g, '')] });
await add('a CA file with a byte order mark', 'only kubectl refuses', { bundle: ['\uFEFF', root] });
await add('a CA file with no certificate', /holds no PEM certificate/, { bundle: [root.key] });
