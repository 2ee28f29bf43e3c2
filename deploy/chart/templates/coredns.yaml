{{- if .Values.dns.enabled }}
# CoreDNS on every edge node, each answering only its own node: a DNS pod elsewhere is no use without the link.
# It stands beside the cluster's own DNS, so that other nodes never depend on an edge node. Set `clusterDNS` in each
# edge kubelet's configuration to the Service's address.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: edge-dns
  namespace: kube-system
---
apiVersion: v1
kind: Service
metadata:
  name: edge-dns
  namespace: kube-system
  annotations:
    openyurt.io/topologyKeys: kubernetes.io/hostname
spec:
  # A free address in your cluster's Service range.
  clusterIP: {{ include "holdfast.dnsAddress" . }}
  {{- if semverCompare ">=1.22-0" .Capabilities.KubeVersion.Version }}
  # This holds even for a Service proxy that bypasses the hub, and so its topology filter. Before Kubernetes 1.22,
  # leave it out: the annotation does the same.
  internalTrafficPolicy: Local
  {{- end }}
  selector:
    app.kubernetes.io/name: edge-dns
  ports:
    - { name: dns, port: 53, protocol: UDP }
    - { name: dns-tcp, port: 53, protocol: TCP }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:edge-dns
rules:
  - apiGroups: [""]
    resources: [services, endpoints, namespaces]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast:edge-dns
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "holdfast:edge-dns" }
subjects:
  - { kind: ServiceAccount, name: edge-dns, namespace: kube-system }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: edge-dns
  namespace: kube-system
data:
  # The same as kubeadm's.
  Corefile: |
    .:53 {
        errors
        health {
            lameduck 5s
        }
        ready
        kubernetes {{ .Values.dns.domain }} in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
            ttl 30
        }
        prometheus :9153
        forward . /etc/resolv.conf {
            max_concurrent 1000
        }
        cache 30 {
            disable success {{ .Values.dns.domain }}
            disable denial {{ .Values.dns.domain }}
        }
        loop
        reload
        loadbalance
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: edge-dns
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: edge-dns
  template:
    metadata:
      labels:
        app.kubernetes.io/name: edge-dns
    spec:
      nodeSelector:
        openyurt.io/is-edge-worker: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      serviceAccountName: edge-dns
      # Other names go to the node's own resolvers.
      dnsPolicy: Default
      containers:
        - name: coredns
          image: {{ .Values.dns.image }}
          # Always would keep it from starting offline.
          imagePullPolicy: IfNotPresent
          args: [-conf, /etc/coredns/Corefile]
          volumeMounts:
            - { name: config, mountPath: /etc/coredns, readOnly: true }
          resources:
            requests: { cpu: 50m, memory: 70Mi }
            limits: { memory: 170Mi }
          # The node has no DNS until this passes, so it is tried often.
          readinessProbe:
            httpGet: { path: /ready, port: 8181 }
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health, port: 8080 }
            initialDelaySeconds: 60
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { add: [NET_BIND_SERVICE], drop: [ALL] }
      volumes:
        - name: config
          configMap: { name: edge-dns }
{{- end }}
