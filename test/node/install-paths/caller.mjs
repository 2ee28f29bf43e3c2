// Calls the API for ever, at the address in its environment and at the ClusterIP that kubernetes.default.svc names.
// Like client-go, it reads its CA once. Unlike client-go, it connects anew each time and repeats nothing.
import { once } from 'node:events';
import { appendFileSync, readFileSync } from 'node:fs';
import { get } from 'node:https';
import { hostname } from 'node:os';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

const ACCOUNT_FILES = '/var/run/secrets/kubernetes.io/serviceaccount';
const [clusterIp, journal] = process.argv.slice(2);
const ca = readFileSync(`${ACCOUNT_FILES}/ca.crt`);

/** Gives the name in the certificate of whoever answered. */
async function call(address) {
  const url = `https://${address}/api/v1/namespaces/default/configmaps/caller`;
  const headers = { authorization: `Bearer ${readFileSync(`${ACCOUNT_FILES}/token`)}` };
  // In an upgrade that goes back, one call waits for two starts of a hub and all the steps between them.
  const [reply] = await once(get(url, { ca, headers, agent: false, signal: AbortSignal.timeout(90_000) }), 'response');
  const { subject } = reply.socket.getPeerCertificate();
  const body = await json(reply);
  if (body.kind !== 'ConfigMap') throw new Error(`${reply.statusCode} ${body.message}`);
  return subject.CN;
}

async function keepCalling(route, address) {
  for (;;) {
    const fromMs = Date.now();
    const outcome = await call(address).then(
      (server) => ({ server }),
      (error) => ({ error: error.code ?? error.message }),
    );
    appendFileSync(journal, `${JSON.stringify({ pod: hostname(), route, fromMs, toMs: Date.now(), ...outcome })}\n`);
    await sleep(250);
  }
}

process.on('SIGTERM', () => process.exit());
keepCalling('variables', `${process.env.KUBERNETES_SERVICE_HOST}:${process.env.KUBERNETES_SERVICE_PORT}`);
keepCalling('clusterIp', clusterIp);
