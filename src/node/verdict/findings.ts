/** Every reason that a verdict can give. They are metric labels, the Node condition's reason, and rows in the docs. */
export const REASONS = {
  CacheUnavailable: ['no', 'the cache cannot be used'],
  NoCredential: ['no', 'the node has no credential'],
  CertificateExpired: ['no', 'a certificate that kubelet needs has expired'],
  KubeletNotUsingHub: ['no', 'kubelet is not using the hub'],
  NodeNotCached: ['no', "kubelet's Node is not in the cache"],
  PodsNotCached: ['no', "kubelet's pod list is not in the cache"],
  ServicesNotCached: ['no', "kubelet's Service list is not in the cache"],
  NotCached: ['no', 'something that a pod needs is not in the cache'],
  NotInCluster: ['no', 'something that a pod needs does not exist in the cluster'],
  ImagePullAlways: ['no', 'a pod has imagePullPolicy: Always'],
  ImageMissing: ['no', 'an image that a pod needs is not on this node'],
  ImageCredentials: ['no', "kubelet would ask a registry to check a pod's credentials for an image"],
  PodCertificate: ['no', 'a pod needs a new certificate from the cluster at every boot'],
  DevicePlugin: ['no', 'a pod with no controller uses a device plugin, so kubelet would reject it at boot'],
  NodeAffinity: ['no', "a pod or its volume no longer matches this Node's labels"],
  TaintNotTolerated: ['no', "a pod does not tolerate one of this Node's NoExecute taints"],
  RestartPolicyNever: ['no', 'a pod has restartPolicy: Never'],
  PodTerminating: ['no', 'a pod is terminating, and its replacement is not on this node yet'],
  LeaderElection: ['no', 'a pod elects a leader on a Lease that this node cannot hold offline'],
  IpamNeedsServer: ['no', 'pod addresses are allocated through the API server'],
  CniNotUsingHub: ['no', "a pod's network was set up by a CNI plugin that did not call the hub"],
  KubeletNotSeen: ['unknown', 'kubelet is not watching its pods through the hub yet'],
  CheckFailed: ['unknown', 'the hub could not check everything'],
  ExternalVolume: ['unknown', 'a pod has a CSI or network volume'],
  DeviceDriver: ['unknown', 'a pod has a ResourceClaim, which its DRA driver must prepare again'],
  UnknownField: ['unknown', 'a pod has a field that this hub does not know'],
  PodEnded: ['unknown', 'a pod that should always run has ended, and no replacement is on this node'],
  DiskPressure: ['unknown', 'the Node has DiskPressure, under which kubelet evicts pods and deletes images'],
  ReadNotCached: ['unknown', 'a pod has made a read that would fail offline'],
  WriteNeedsServer: ['unknown', 'a pod has made a write that would fail offline'],
  CniNotSeen: ['unknown', "a network plugin's agent has not made its requests through the hub"],
  RequestsNotKnown: ['unknown', 'the hub does not know all that a pod asks of the API'],
  RejoinNeeded: ['warning', 'the node\'s certificate has expired, so it needs "holdfast rejoin" to reach the cluster'],
  CertificateExpiring: ['warning', 'a certificate expires within 30 days'],
  ReviewNeedsServer: ['warning', 'a pod has the API server check its own callers, and cannot admit them offline'],
  GracefulShutdown: ['warning', 'kubelet has a shutdownGracePeriod, so a clean shutdown ends its pods for good'],
  ImageCollectable: ['warning', "kubelet's garbage collection may delete an image that a boot needs"],
  JobInterrupted: ['warning', "a Job's pod would fail in a reboot, and is retried only once the link is up"],
  PodDeleted: ['warning', 'a pod has been deleted, and will not start again'],
  PodCopes: ['warning', 'a request of a pod would fail offline, and its annotation says that it copes'],
  NoLocalDns: ['warning', 'no cluster DNS pod runs on this node, so Service names will not resolve offline'],
} as const;

export type Reason = keyof typeof REASONS;
export type Answer = 'yes' | 'no' | 'unknown';

/** A reason, and the words for this case of it. */
export type Problem = readonly [reason: Reason, message: string];

export interface Finding {
  readonly reason: Reason;
  readonly level: (typeof REASONS)[Reason][0];
  readonly message: string;
  /** NAMESPACE/NAME. */
  readonly pod?: string | undefined;
}

/** Would this node come back if it rebooted offline now? */
export interface Verdict {
  readonly answer: Answer;
  /** How many pods were checked. */
  readonly pods: number;
  /** The gravest first. */
  readonly findings: readonly Finding[];
}

export function finding(reason: Reason, message: string = REASONS[reason][1], pod?: string): Finding {
  return { reason, level: REASONS[reason][0], message, pod };
}

export function verdictFrom(found: readonly Finding[], pods: number): Verdict {
  const findings = Object.keys(REASONS).flatMap((reason) => found.filter((one) => one.reason === reason));
  const level = findings[0]?.level;
  return { answer: level === 'no' || level === 'unknown' ? level : 'yes', pods, findings };
}

/** Each reason once, in fixed words: for readers who may not see the node's pods, or what they refer to. */
export function withoutNames(verdict: Verdict): Verdict {
  const reasons = new Set(verdict.findings.map(({ reason }) => reason));
  return { ...verdict, findings: Array.from(reasons, (reason) => finding(reason)) };
}
