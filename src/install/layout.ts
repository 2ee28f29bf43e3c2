// Where an install puts things. docs/install.md lists them.

/** A link to the release in use. After the manual steps of the first release, it is that release's folder. */
export const CURRENT = '/opt/holdfast';
export const RELEASES = '/opt/holdfast-releases';
export const COMMAND = '/usr/local/bin/holdfast';
export const SETTINGS = '/etc/default/holdfast';
export const KUBELET_KUBECONFIG = '/etc/kubernetes/kubelet-holdfast.conf';

export const UNITS = '/etc/systemd/system';
export const HUB_UNIT = `${UNITS}/holdfast.service`;
