import { type Address, addressText } from '../base/address.js';
import type { LogFormat } from '../base/open-log.js';

/** The flags of `holdfast serve`. Times are in milliseconds and sizes in bytes. */
export interface ServeOptions {
  readonly kubeconfig: string;
  readonly kubeletCertDir: string;
  readonly renewCertificate: boolean;
  readonly serverAddr?: URL[];
  readonly lbMode: 'rr' | 'priority';
  readonly nodeName?: string;
  readonly rootDir: string;
  readonly bindProxyAddress: string;
  readonly proxySecurePort: number;
  readonly podAddress?: string;
  readonly bindAddress: string;
  readonly servePort: number;
  readonly tlsCertFile?: string;
  readonly tlsPrivateKeyFile?: string;
  readonly enableResourceFilter: boolean;
  readonly disabledResourceFilters?: string[];
  readonly filterClients?: Map<string, string[]>;
  readonly nodepoolName?: string;
  /** Its host is '' for every address. */
  readonly siteAddress?: Address;
  readonly siteRelay?: boolean;
  readonly siteFeeds?: boolean;
  readonly sharedResources: string[];
  readonly tunnelServer?: Address[];
  readonly kubeletAddress: Address;
  readonly outboxResources: string[];
  readonly eventInterval: number;
  readonly cacheSize: number;
  readonly podMemory: number;
  readonly encryptionKeyFile?: string;
  readonly probeAfter: number;
  readonly idleProbeInterval: number;
  readonly minProbeTimeout: number;
  readonly maxProbeTimeout: number;
  readonly maxReconnectInterval: number;
  readonly readTimeout: number;
  readonly reviewInterval: number;
  readonly endpointHandover: number;
  readonly nodeCondition: boolean;
  readonly verdictInterval: number;
  readonly kubeletRootDir: string;
  readonly kubeletConfig?: string[];
  readonly containerRuntimeEndpoint?: string;
  readonly logLevel: string;
  readonly logFormat: LogFormat;
  readonly readyFile?: string;
}

export const isEveryAddress = (address: string): boolean => address === '0.0.0.0' || address === '::';

/** Where kubelet reaches the hub. */
export function hubUrlOf(options: Pick<ServeOptions, 'bindProxyAddress' | 'proxySecurePort'>): string {
  const host = isEveryAddress(options.bindProxyAddress) ? '127.0.0.1' : options.bindProxyAddress;
  return `https://${addressText({ host, port: options.proxySecurePort })}`;
}
