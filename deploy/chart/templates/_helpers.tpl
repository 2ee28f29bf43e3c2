{{- define "holdfast.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "holdfast.pullSecrets" -}}
[{{ range .Values.image.pullSecrets }}{ name: {{ quote . }} }, {{ end }}]
{{- end }}

{{/* kubelets are given this address, so it must be the same at every install. `helm template` sees no cluster. */}}
{{- define "holdfast.dnsAddress" -}}
{{- if .Values.dns.clusterIP }}
{{- .Values.dns.clusterIP }}
{{- else }}
{{- $own := lookup "v1" "Service" "kube-system" "edge-dns" | dig "spec" "clusterIP" "" }}
{{- $first := lookup "v1" "Service" "default" "kubernetes" | dig "spec" "clusterIP" "10.96.0.1" }}
{{- $own | default (regexReplaceAll "([.:])1$" $first "${1}11") }}
{{- end }}
{{- end }}

{{- define "holdfast.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* The pod of a Deployment that runs `holdfast cloud`. Takes the chart's context, a name and args. */}}
{{- define "holdfast.controller" -}}
selector:
  matchLabels:
    app.kubernetes.io/name: {{ .name }}
template:
  metadata:
    labels:
      app.kubernetes.io/name: {{ .name }}
    annotations:
      # Should it run on an edge node, it waits for the link, and must not make that node's verdict unknown.
      holdfast/copes-offline: "true"
  spec:
    serviceAccountName: {{ .name }}
    imagePullSecrets: {{ include "holdfast.pullSecrets" .root }}
    nodeSelector:
      kubernetes.io/os: linux
    tolerations:
      - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
    # Only preferred, since a managed cluster may have no other nodes.
    affinity:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
                - { key: openyurt.io/is-edge-worker, operator: NotIn, values: ["true"] }
    securityContext: { runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532 }
    containers:
      - name: cloud
        image: {{ include "holdfast.image" .root }}
        imagePullPolicy: IfNotPresent
        args: {{ toJson .args }}
        resources:
          requests: { cpu: 50m, memory: 100Mi }
        securityContext:
          {{- include "holdfast.confined" . | nindent 10 }}
{{- end }}

{{/* Takes the chart's context. The DaemonSet's pod and the static pod differ only in where their credentials are. */}}
{{- define "holdfast.tunnelPod" -}}
# Webhooks and nodes without a hub are dialled from here, so this must be the API server's network.
hostNetwork: true
priorityClassName: system-node-critical
{{- if .Values.tunnel.staticPod }}
automountServiceAccountToken: false
{{- end }}
containers:
  - name: cloud
    image: {{ include "holdfast.image" . }}
    imagePullPolicy: IfNotPresent
    args:
      - cloud
      {{- if .Values.tunnel.staticPod }}
      - --kubeconfig=/etc/kubernetes/holdfast/cloud.conf
      {{- end }}
      {{- if not (and .Values.tunnel.staticPod .Values.autonomy.enabled) }}
      - --enable-autonomy=false
      {{- else if .Values.autonomy.replaceDeadAfter }}
      - --replace-dead-after={{ .Values.autonomy.replaceDeadAfter }}
      {{- end }}
      - --tunnel-listen=0.0.0.0:10262
      - --egress-socket=/run/holdfast-cloud/egress.sock
      - --tls-cert-file=/etc/kubernetes/holdfast/tunnel.crt
      - --tls-private-key-file=/etc/kubernetes/holdfast/tunnel.key
      {{- with .Values.tunnel.edgeCIDRs }}
      # The addresses of your edge nodes.
      - --edge-cidr={{ join "," . }}
      {{- end }}
    resources:
      requests: { cpu: 100m, memory: 200Mi }
    livenessProbe:
      tcpSocket: { host: 127.0.0.1, port: 10262 }
      initialDelaySeconds: 10
    securityContext:
      {{- include "holdfast.confined" . | nindent 6 }}
    volumeMounts:
      - { name: credentials, mountPath: /etc/kubernetes/holdfast, readOnly: true }
      - { name: socket, mountPath: /run/holdfast-cloud }
volumes:
  - name: credentials
    {{- if .Values.tunnel.staticPod }}
    hostPath: { path: /etc/kubernetes/holdfast, type: Directory }
    {{- else }}
    secret:
      secretName: {{ quote .Values.tunnel.tlsSecret }}
      items:
        - { key: tls.crt, path: tunnel.crt }
        - { key: tls.key, path: tunnel.key }
    {{- end }}
  - name: socket
    hostPath: { path: /run/holdfast-cloud, type: DirectoryOrCreate }
{{- end }}
