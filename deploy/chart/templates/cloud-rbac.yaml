{{- $static := and .Values.tunnel.enabled .Values.tunnel.staticPod }}
{{- if .Values.tunnel.enabled }}
# The tunnel needs to know which Node has which address.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:tunnel
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast:tunnel
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "holdfast:tunnel" }
subjects:
  {{- if $static }}
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: holdfast-cloud }
  {{- else }}
  - { kind: ServiceAccount, name: holdfast-tunnel, namespace: {{ quote .Release.Namespace }} }
  {{- end }}
{{- end }}
{{- if .Values.autonomy.enabled }}
---
# With --enable-autonomy=false, leave out this role and its binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:autonomy
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast:autonomy
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "holdfast:autonomy" }
subjects:
  {{- if $static }}
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: holdfast-cloud }
  {{- else }}
  - { kind: ServiceAccount, name: holdfast-autonomy, namespace: {{ quote .Release.Namespace }} }
  {{- end }}
{{- end }}
