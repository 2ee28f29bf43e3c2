# `npm run manifests` makes this from deploy/chart/templates/tunnel.yaml.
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
