# `npm run manifests` makes this from deploy/chart/templates/cloud-rbac.yaml.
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
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: holdfast-cloud }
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
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: holdfast-cloud }
