// Where an install puts things. docs/install.md lists them.

/** A link to the release in use. After the manual steps of the first release, it is that release's folder. */
export const CURRENT = '/opt/holdfast';
export const RELEASES = '/opt/holdfast-releases';
/** Where that folder waits while an install may still have to go back to it. */
export const MANUAL_RELEASE = `${RELEASES}/manual`;
/** Where the chart's installer pod unpacks its release, which a power cut leaves there. */
export const INSTALLER_STAGE = '/opt/.holdfast-installer';
export const COMMAND = '/usr/local/bin/holdfast';
export const SETTINGS = '/etc/default/holdfast';
export const KUBELET_KUBECONFIG = '/etc/kubernetes/kubelet-holdfast.conf';

export const UNITS = '/etc/systemd/system';
export const HUB_UNIT = `${UNITS}/holdfast.service`;
export const HUB = 'holdfast.service';
export const SOCKET = 'holdfast.socket';
export const NETWORK = 'holdfast-network.service';
export const GUARD = 'holdfast-undo.service';
export const KUBELET = 'kubelet.service';
export const YURTHUB = 'yurthub.service';
/** What an install has found out about kubelet. The operator's own settings override it. */
export const FOUND_SETTINGS = `${HUB_UNIT}.d/10-install.conf`;
export const KUBELET_DROP_IN = `${UNITS}/kubelet.service.d/20-holdfast.conf`;
/** Only for a kubelet whose command line the other drop-in cannot change. */
export const KUBELET_COMMAND_DROP_IN = `${UNITS}/kubelet.service.d/zz-holdfast.conf`;
export const YURTHUB_CERTIFICATE = '/etc/holdfast/serving.pem';
/** What `systemctl enable` would make. */
export const enabling = (unit: string): string => `${UNITS}/multi-user.target.wants/${unit}`;

/** How the node was before an install. It exists only until that install has ended or been undone. */
export const UNDO_RECORD = '/var/lib/holdfast-undo.json';
/** Locking a folder that is there anyway leaves no lock file behind. */
export const LOCK = '/opt';

/** The hub's --root-dir, unless another is set. */
export const STATE_DIRECTORY = '/var/lib/holdfast';
/** The folders in which the units keep things while they run, besides --root-dir. */
export const stateFolders = (kubeletRootDir: string): string[] => [
  STATE_DIRECTORY,
  '/var/lib/holdfast-network',
  `${kubeletRootDir}/holdfast`,
];
