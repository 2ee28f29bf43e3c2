import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { SecureContextOptions } from 'node:tls';
import type { Logger } from 'pino';
import { InputError } from '../base/input-error.js';
import { openLog } from '../base/open-log.js';
import { exitOnSignal } from '../base/stop-signal.js';
import { within } from '../base/timeout.js';
import { Renewal } from '../membership/renewal.js';
import { pkiPath } from '../pki/authority.js';
import { clusterCaOf } from '../pki/credential.js';
import { CredentialFiles } from '../pki/credential-files.js';
import { Login } from '../pki/login.js';
import { clientCasIn } from '../pki/pem.js';
import { loadServingCertificate, type ServingCertificate } from '../pki/serving-certificate.js';
import { Listener } from '../proxy/listener.js';
import type { StoreError } from '../storage/store-error.js';
import { TunnelClient } from '../tunnel/tunnel-client.js';
import { announceReady, bind, inheritedSockets, refuseSelfAsUpstream } from './ports.js';
import { requestLog } from './request-log.js';
import type { ServeOptions } from './settings.js';
import { isEveryAddress } from './settings.js';
import { type WiredHub, wireHub } from './wire-hub.js';
import { type WiredProxy, wireProxy } from './wire-proxy.js';

// A disk that takes longer than this is not waited for: the hub proxies uncached until the store opens.
const OPEN_TIMEOUT_MS = 5000;
const HANDOVER_TIMEOUT_MS = 2000;
const DRAIN_TIMEOUT_MS = 3000;
const FLUSH_TIMEOUT_MS = 2000;
const CLOSE_TIMEOUT_MS = 5000;
const DRAIN_POLL_MS = 20;

/** Starts the hub. Nothing here waits for the cloud. */
export async function runHub(given: ServeOptions, version: string): Promise<void> {
  const options = { ...given, rootDir: resolve(given.rootDir) };
  const { bindProxyAddress, podAddress } = options;
  const log = openLog(options.logLevel, options.logFormat);
  const credentials = await CredentialFiles.open(options.kubeconfig, log, {
    certDir: options.kubeletCertDir,
    kubeletToken: pkiPath(options.rootDir, 'kubelet.token'),
  });
  const login = new Login(credentials, log);
  const servers = options.serverAddr?.length ? options.serverAddr : [new URL(credentials.current.server)];
  refuseSelfAsUpstream(servers, options);
  const certified = credentials.current.impersonation ? undefined : credentials.current.certificate?.nodeName;
  if ((options.siteRelay || options.siteFeeds) && !options.siteAddress) {
    throw new InputError('--site-relay and --site-feeds need --site-address; set it, or remove them');
  }
  // Under another name the hub would not know kubelet's pod list for what it is, and would not guard it.
  if (certified && options.nodeName && certified !== options.nodeName) {
    throw new InputError(
      `--node-name is ${options.nodeName}, but the certificate is for ${certified}; remove the flag`,
    );
  }

  let proxyPort = options.proxySecurePort;
  let certificate: ServingCertificate | undefined;
  const addresses = () => ({
    podAddress: podAddress ? { ip: podAddress, port: proxyPort } : undefined,
    hubCa: certificate?.ca,
    operatorCertificate: options.tlsCertFile !== undefined,
  });
  const hub = wireHub(options, { version, log, credentials, login, servers, hub: addresses });
  await hub.ownName.load();
  const proxy = wireProxy(options, hub, log);
  const { cache, upstream, clusterCheck, filterInputs, authenticator } = hub;
  const loadCertificate = async (): Promise<SecureContextOptions> => {
    const names = [bindProxyAddress, podAddress ?? [], clusterCheck.facts?.clusterIps ?? []].flat();
    const files = { certFile: options.tlsCertFile, keyFile: options.tlsPrivateKeyFile };
    certificate = await loadServingCertificate({
      ...files,
      rootDir: options.rootDir,
      names: names.filter((name) => !isEveryAddress(name)),
      log,
    });
    return { cert: certificate.cert, key: certificate.key, ca: clientCasIn(clusterCaOf(credentials.current)) };
  };

  await within(OPEN_TIMEOUT_MS, cache.store.open()).catch((error: StoreError) => {
    if (error.code !== 'LOCKED') throw error;
    throw new InputError(`another hub holds ${options.rootDir}; stop it, or give this one another --root-dir`);
  });
  proxy.pipeline.on('answered', requestLog(log));
  const listener = new Listener(await loadCertificate(), proxy.pipeline, proxy.quotas, authenticator, log);
  for (const fd of inheritedSockets()) await listener.adopt(fd);
  proxyPort = await bind('--proxy-secure-port', bindProxyAddress, proxyPort, (...at) => listener.listen(...at));
  cache.upkeep.start();
  hub.needRefills.start();
  upstream.start();
  filterInputs.follow();
  hub.ownName.on('learnt', () => filterInputs.follow());
  filterInputs.update();
  if (podAddress && podAddress !== bindProxyAddress && !isEveryAddress(bindProxyAddress)) {
    await listener.keepListening(podAddress, proxyPort);
  }

  // The Service's ClusterIP is learnt from the API server, and the cluster's CA can be rotated.
  let renewal = Promise.resolve();
  const renew = (): void => {
    renewal = renewal
      .then(async () => listener.setContext(await loadCertificate()))
      .then(filterInputs.update)
      .catch((error: Error) => log.warn({ cause: error.message }, 'could not renew the serving certificate'));
  };
  clusterCheck.on('facts', renew);
  credentials.onChange(renew);

  const tunnelling = { kubelet: options.kubeletAddress, identity: () => login.current, log };
  const tunnels = (options.tunnelServer ?? []).map((server) => new TunnelClient({ ...tunnelling, server }));
  for (const tunnel of tunnels) {
    upstream.on('reconnect', () => tunnel.retry());
    login.onChange(() => tunnel.retry());
  }

  const nodeRenewal = new Renewal({ credentials, upstream, log, enabled: options.renewCertificate });
  nodeRenewal.start();

  const { siteAddress } = options;
  const site = siteAddress && (await (await import('./wire-site.js')).wireSite(options, siteAddress, hub, log));

  const siteKey = pkiPath(options.rootDir, 'site.pem');
  if (!siteAddress && existsSync(siteKey))
    void (await import('../site/leave.js')).leaveSite(siteKey, authenticator, upstream, log);

  // This is the largest thing left to load, so it waits until the proxy listens: kubelet is waiting.
  const { wireAdmin } = await import('./wire-admin.js');
  const running = {
    version,
    log,
    credentials,
    renewal: nodeRenewal,
    loginProblem: () => login.problem,
    tunnels,
    site: () => site?.report(),
    certificate: () => certificate,
    listenerProblem: () => listener.problem,
  };
  const admin = wireAdmin(options, hub, proxy, running);
  const adminPort = await bind('--serve-port', options.bindAddress, options.servePort, admin.listen);

  exitOnSignal(() => stop(hub, proxy, listener, log));
  log.info({ proxyPort, adminPort, version, node: authenticator.name }, 'listening');
  if (options.readyFile) await announceReady(options.readyFile);
}

/** Watches end cleanly, so that their clients resume at the next hub without listing. */
async function stop(
  { feeds, upstream, cache, events }: WiredHub,
  { pipeline, watches, outages }: WiredProxy,
  listener: Listener,
  log: Logger,
): Promise<void> {
  log.info('stopping');
  await within(HANDOVER_TIMEOUT_MS, listener.handOver());
  listener.stopAccepting();
  const deadlineMs = performance.now() + DRAIN_TIMEOUT_MS;
  do {
    for (const watch of watches) watch.end();
    await sleep(DRAIN_POLL_MS);
  } while (pipeline.open > 0 && performance.now() < deadlineMs);
  await within(FLUSH_TIMEOUT_MS, listener.disconnect());
  feeds.stop();
  upstream.stop();
  cache.upkeep.stop();
  events.save();
  outages.history.save();
  await within(FLUSH_TIMEOUT_MS, Promise.resolve(cache.lists.late.settled(() => true)));
  await within(CLOSE_TIMEOUT_MS, cache.store.close());
}
