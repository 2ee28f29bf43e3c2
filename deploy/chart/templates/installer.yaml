{{- if .Values.installer.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: holdfast-installer
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast-installer
  # A new pod only waits for its turn, which holdfast-rollout gives. A lower limit would be used up by offline nodes.
  updateStrategy:
    rollingUpdate: { maxUnavailable: 100% }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast-installer
    spec:
      nodeSelector:
        {{- merge (dict "openyurt.io/is-edge-worker" "true") .Values.installer.nodeSelector | toYaml | nindent 8 }}
      tolerations:
        - operator: Exists
      imagePullSecrets: {{ include "holdfast.pullSecrets" . }}
      # It needs neither the API nor the pod network, both of which the install disturbs.
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      hostPID: true
      # An install that is under way may finish.
      terminationGracePeriodSeconds: 900
      initContainers:
        - name: install
          image: {{ include "holdfast.image" . }}
          imagePullPolicy: IfNotPresent
          command: [install-node]
          args: {{ toJson .Values.installer.args }}
          env:
            - name: CLUSTER_DNS
              value: {{ ternary (include "holdfast.dnsAddress" .) "" .Values.dns.enabled | quote }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: { privileged: true }
          volumeMounts:
            - { name: turn, mountPath: /turn, readOnly: true }
            - { name: state, mountPath: /state }
      containers:
        - name: installed
          image: {{ include "holdfast.image" . }}
          imagePullPolicy: IfNotPresent
          command: [sleep, "2147483647"]
          resources:
            requests: { memory: 2Mi }
          securityContext:
            runAsUser: 65532
            {{- include "holdfast.confined" . | nindent 12 }}
      volumes:
        - name: turn
          downwardAPI:
            items:
              - { path: given, fieldRef: { fieldPath: "metadata.annotations['holdfast/turn']" } }
        - { name: state, emptyDir: {} }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast-rollout
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:rollout
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast:rollout
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "holdfast:rollout" }
subjects:
  - { kind: ServiceAccount, name: holdfast-rollout, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdfast:rollout
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast:rollout
  namespace: {{ .Release.Namespace }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: "holdfast:rollout" }
subjects:
  - { kind: ServiceAccount, name: holdfast-rollout, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: holdfast-rollout
  namespace: {{ .Release.Namespace }}
spec:
  # Two would each give their own turns.
  replicas: 1
  strategy: { type: Recreate }
  {{- $namespace := printf "--rollout-namespace=%s" .Release.Namespace }}
  {{- $atOnce := printf "--rollout-at-once=%d" (int .Values.installer.atOnce) }}
  {{- $args := list "cloud" "--enable-autonomy=false" $namespace $atOnce }}
  {{- include "holdfast.controller" (dict "root" . "name" "holdfast-rollout" "args" $args) | nindent 2 }}
{{- end }}
