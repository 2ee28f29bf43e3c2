import type { Pod } from '../../kube/pod.js';
import { objectKey } from '../../kube/scope.js';
import { type Finding, finding } from '../../node/verdict/findings.js';
import type { Row } from './request-record.js';

/**
 * Finds the network plugins whose requests the hub should have seen and has not. One that is given the API server's
 * address leaves no request to replay, and without it no pod gets an address.
 */
export function unseenCni(starting: readonly Pod[], rows: readonly Row[]): Finding[] {
  const patched = new Set(rows.map(({ asked }) => asked?.method === 'PATCH' && asked.aboutPod));
  const callers = new Set(rows.map(({ podUid }) => podUid));
  const unpatched = starting.filter((pod) => pod.networkedByCalico && !patched.has(objectKey(pod)));
  const silent = starting.filter((pod) => pod.installsCni && !callers.has(pod.uid));
  return [
    ...unpatched.map((pod) =>
      finding('CniNotUsingHub', "Calico's CNI plugin did not set it up through the hub's outbox", objectKey(pod)),
    ),
    ...silent.map((pod) =>
      finding(
        pod.copesOffline ? 'PodCopes' : 'CniNotSeen',
        "it mounts the node's CNI configuration, and has made no request through the hub",
        objectKey(pod),
      ),
    ),
  ];
}
