module holdfast.test/flannel-cni

go 1.26.0

require (
	github.com/containernetworking/plugins v0.9.1
	github.com/containernetworking/cni v1.1.2
)

tool github.com/containernetworking/plugins/plugins/meta/flannel
