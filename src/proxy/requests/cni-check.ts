import type { Pod } from '../../kube/pod.js';
import { objectKey } from '../../kube/scope.js';
import { type Finding, finding } from '../../node/verdict/findings.js';
import type { Row } from './request-record.js';

const CALICO_API = /^\/apis\/(crd\.)?projectcalico\.org\//;

/**
 * Finds the network plugins whose requests the hub should have seen and has not. One that is given the API server's
 * address leaves no request to replay, and without it no pod gets an address.
 */
export function unseenCni(starting: readonly Pod[], rows: readonly Row[]): Finding[] {
  const patched = new Set(
    rows.map(({ asked }) => typeof asked === 'object' && asked.method === 'PATCH' && asked.aboutPod),
  );
  const unpatched = starting.filter((pod) => pod.networkedByCalico && !patched.has(objectKey(pod)));
  const agents = starting.filter((pod) => pod.installsCni);
  return [
    ...unpatched.map((pod) =>
      finding('CniNotUsingHub', "Calico's CNI plugin did not set it up through the hub's outbox", objectKey(pod)),
    ),
    ...agents.flatMap((pod) => {
      const doubt = doubtAbout(
        rows
          .filter(({ podUid }) => podUid === pod.uid)
          .map(({ asked }) => (typeof asked === 'object' ? asked.url : '')),
      );
      return doubt ? finding(pod.copesOffline ? 'PodCopes' : 'CniNotSeen', doubt, objectKey(pod)) : [];
    }),
  ];
}

function doubtAbout(urls: readonly string[]): string | undefined {
  if (urls.length === 0) return "it mounts the node's CNI configuration, and has made no request through the hub";
  const ofCalico = urls.filter((url) => CALICO_API.test(url));
  // Felix lists these at its start, unless it gets them from Typha. No other part of calico-node does.
  if (ofCalico.length === 0 || ofCalico.some((url) => url.endsWith('/globalnetworksets'))) return undefined;
  return 'Felix has not read its policies through the hub, and Typha on another node is out of reach offline';
}
