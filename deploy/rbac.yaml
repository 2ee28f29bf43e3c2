# `npm run manifests` makes this from deploy/chart/templates/rbac.yaml.
# What a node needs, beyond the rights that Kubernetes gives every kubelet, to run the hub's own lists and watches.
# Both parts are optional and independent. docs/filters.md says what is lost without each.
#
# The bindings are to every node. To keep a right from some nodes, bind it to the users system:node:NAME instead.

# Sharing. kube-proxy, DNS and ingress controllers on a node are served from one watch of EndpointSlices, so each
# change crosses the link once. The hub still asks the API server whether each of them may read what it is served.
#
# Exposes, to whoever holds a node's credential: the address, ports, node and name of every pod behind any Service.
# kube-proxy's token, which is on every node that runs it, gives the same.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:share-endpointslices
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast:share-endpointslices
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast:share-endpointslices
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
---
# Pool membership. The servicetopology filter keeps the endpoints on nodes that have this node's pool label, and a
# hub with --site-address learns its neighbours from them. Recent API servers let a node read only its own Node.
#
# Exposes, to whoever holds a node's credential: every Node, with its labels, annotations, addresses and images. The
# hub asks only for its own pool, but RBAC cannot limit a list by label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:list-pool-members
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast:list-pool-members
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast:list-pool-members
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
