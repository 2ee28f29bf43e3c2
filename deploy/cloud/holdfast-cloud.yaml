# `npm run manifests` makes this from deploy/chart/templates/tunnel.yaml.
# A static pod, for /etc/kubernetes/manifests on each control-plane node. A DaemonSet could lock itself out: creating
# its pod may need an admission webhook, which the API server reaches through this very process.
apiVersion: v1
kind: Pod
metadata:
  name: holdfast-cloud
  namespace: kube-system
  labels:
    app.kubernetes.io/name: holdfast-cloud
spec:
  # Webhooks and nodes without a hub are dialled from here, so this must be the API server's network.
  hostNetwork: true
  priorityClassName: system-node-critical
  automountServiceAccountToken: false
  containers:
    - name: cloud
      image: holdfast:0.2.0
      imagePullPolicy: IfNotPresent
      args:
        - cloud
        - --kubeconfig=/etc/kubernetes/holdfast/cloud.conf
        - --tunnel-listen=0.0.0.0:10262
        - --egress-socket=/run/holdfast-cloud/egress.sock
        - --tls-cert-file=/etc/kubernetes/holdfast/tunnel.crt
        - --tls-private-key-file=/etc/kubernetes/holdfast/tunnel.key
        # The addresses of your edge nodes.
        - --edge-cidr=192.168.0.0/16
      resources:
        requests: { cpu: 100m, memory: 200Mi }
      livenessProbe:
        tcpSocket: { host: 127.0.0.1, port: 10262 }
        initialDelaySeconds: 10
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }
      volumeMounts:
        - { name: credentials, mountPath: /etc/kubernetes/holdfast, readOnly: true }
        - { name: socket, mountPath: /run/holdfast-cloud }
  volumes:
    - name: credentials
      hostPath: { path: /etc/kubernetes/holdfast, type: Directory }
    - name: socket
      hostPath: { path: /run/holdfast-cloud, type: DirectoryOrCreate }
