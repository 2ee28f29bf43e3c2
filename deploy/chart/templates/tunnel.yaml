{{- if .Values.tunnel.enabled }}
# Files for the control-plane nodes, which no chart can put there.
apiVersion: v1
kind: ConfigMap
metadata:
  name: holdfast-tunnel
  namespace: {{ .Release.Namespace }}
data:
  egress-selector.yaml: |
    # For kube-apiserver's --egress-selector-config-file. Its connections to etcd do not go this way.
    apiVersion: apiserver.k8s.io/v1beta1
    kind: EgressSelectorConfiguration
    egressSelections:
      - name: cluster
        connection:
          proxyProtocol: HTTPConnect
          transport:
            uds:
              udsName: /run/holdfast-cloud/egress.sock
{{- if .Values.tunnel.staticPod }}
  holdfast-cloud.yaml: |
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
      {{- include "holdfast.tunnelPod" . | nindent 6 }}
{{- else }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast-tunnel
  namespace: {{ .Release.Namespace }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: holdfast-tunnel
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast-tunnel
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast-tunnel
    spec:
      serviceAccountName: holdfast-tunnel
      imagePullSecrets: {{ include "holdfast.pullSecrets" . }}
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
        - operator: Exists
      {{- include "holdfast.tunnelPod" . | nindent 6 }}
{{- end }}
{{- end }}
