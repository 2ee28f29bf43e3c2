import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Backoff } from '../../base/backoff.js';
import { subjectOf, tokenVariant } from '../../cache/admission.js';
import type { Pod } from '../../kube/pod.js';
import { parseRequest } from '../../kube/request.js';
import { readTokenRequest, type TokenRequest } from '../../kube/token-request.js';
import { AS_NODE } from '../../upstream/upstream.js';
import type { Sources } from '../own-list.js';

const CHECK_MS = 1000;
const FIRST_RETRY_MS = 5000;
const LONGEST_RETRY_MS = 10 * 60_000;

const tokenPath = (pod: Pod): string =>
  `/api/v1/namespaces/${pod.namespace}/serviceaccounts/${pod.serviceAccount}/token`;

/**
 * Asks for the tokens that this node's pods mount and the cache lacks. kubelet asks again only when most of a token's
 * life is over, so after a wipe, or a spell with a full disk, no such pod could start offline until then.
 * @param issued Is told each token, since the pod will first use it with no link.
 */
export function refillTokens(sources: Sources, issued: (token: string) => Promise<unknown>, log: Logger): void {
  const { cache, upstream } = sources;
  // By pod uid, and only for pods that are still here.
  const failed = new Map<string, { backoff: Backoff; retryAtMs: number }>();
  cache.pods.on('departed', ({ uid }) => failed.delete(uid));
  const able = (): boolean => upstream.confirmed && cache.recording;

  async function refill(pod: Pod): Promise<void> {
    try {
      for (const audience of new Set(pod.tokenAudiences)) {
        const token = await fetchIfMissing(sources, pod, audience);
        if (token) await issued(token);
      }
      failed.delete(pod.uid);
    } catch (error) {
      log.debug({ cause: (error as Error).message }, "could not refill a pod's token");
      const backoff = failed.get(pod.uid)?.backoff ?? new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS);
      if (cache.pods.has(pod.uid)) failed.set(pod.uid, { backoff, retryAtMs: performance.now() + backoff.nextMs() });
    }
  }

  void (async () => {
    for (;;) {
      await sleep(CHECK_MS, undefined, { ref: false });
      for (const pod of cache.pods.all) {
        // A pod gets its address after its volumes, and until then kubelet is about to ask for itself.
        const started = pod.address.ips.length > 0 && !pod.finished && !pod.mirror;
        if (started && able() && performance.now() >= (failed.get(pod.uid)?.retryAtMs ?? 0)) await refill(pod);
      }
    }
  })();
}

/** Records the reply as that to kubelet's own request, and gives the token. */
async function fetchIfMissing({ cache, upstream }: Sources, pod: Pod, audience: string): Promise<string | undefined> {
  const { identity } = cache.node;
  const request = parseRequest('POST', tokenPath(pod), {});
  if (!identity || request.verb !== 'create') return undefined;
  const asked: TokenRequest = { audiences: audience ? [audience] : [], boundUid: pod.uid, token: '' };
  const held = (): boolean =>
    (['protobuf', 'json'] as const).some((encoding) =>
      cache.entries.find(subjectOf(identity, request), tokenVariant(encoding, asked)),
    );
  if (held()) return undefined;

  const startedMs = performance.now();
  const boundObjectRef = { apiVersion: 'v1', kind: 'Pod', name: pod.name, uid: pod.uid };
  const expirationSeconds = pod.tokenSeconds[pod.tokenAudiences.indexOf(audience)] || undefined;
  const spec = { audiences: asked.audiences, expirationSeconds, boundObjectRef };
  const tokenRequest = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenRequest', spec };
  const { status, body: reply } = await upstream.call(AS_NODE, request.url, tokenRequest);
  if (!reply) throw new Error(`the API server answered ${status}`);
  if (held() || !cache.pods.has(pod.uid)) return undefined;
  const body = Buffer.from(JSON.stringify(reply));
  cache.replies.record(
    { identity, request, startedMs, token: asked },
    { status, contentType: 'application/json', body },
  );
  if (!held()) throw new Error('the cache did not take the token');
  return readTokenRequest('json', body).token;
}
