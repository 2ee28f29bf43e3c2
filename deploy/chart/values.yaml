# docs/fleet.md explains these.

# What `npm run image` builds. Push it where your nodes can pull it, and name it here.
image:
  repository: holdfast
  # By default, the chart's appVersion.
  tag: ""
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Rights for every node. templates/rbac.yaml says what each exposes.
rbac:
  shareEndpointSlices: true
  listPoolMembers: true

# CoreDNS on every edge node.
dns:
  enabled: true
  image: registry.k8s.io/coredns/coredns:v1.15.0
  # By default the address of the Service `kubernetes`, with 11 in place of its final 1.
  clusterIP: ""
  domain: cluster.local

# Keeps the pods of annotated nodes from being evicted. It needs no change to the API server.
autonomy:
  enabled: true
  replicas: 2
  # Such as 5m: lets a node's pods go this long after its neighbours agree that it is dead. See docs/cloud.md.
  replaceDeadAfter: ""

# Keeps candidates elsewhere from taking a Lease that is annotated for one node. Left out before Kubernetes 1.30.
leasePolicy:
  enabled: true

# Carries logs and exec to nodes behind NAT. It needs an API server that you can configure.
tunnel:
  enabled: false
  # The address ranges of your edge nodes.
  edgeCIDRs: []
  # A Secret of type kubernetes.io/tls, signed by the cluster's CA.
  tlsSecret: holdfast-tunnel
  # Run no DaemonSet, and put the manifest of a static pod into the ConfigMap holdfast-tunnel.
  staticPod: false

# A PrometheusRule if the cluster has that kind, and otherwise a ConfigMap with a rule file.
alerts:
  enabled: true
  # Those that your Prometheus selects rules by.
  labels: {}

# Runs `holdfast install` on every edge node, and again when the image or args change.
installer:
  enabled: false
  # How many nodes install at a time, once the first has succeeded.
  atOnce: 3
  # Flags for `holdfast install`.
  args: []
  # More labels that a node must have.
  nodeSelector: {}
