{{- if and .Values.leasePolicy.enabled (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
# Makes the API server keep the promise of the annotation holdfast/belongs-to-node: only a pod on the node that it
# names may take or renew such a Lease. Without this, a candidate elsewhere would take it while that node is offline.
# Needs Kubernetes 1.30 or later. See docs/offline.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: holdfast-leases
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - { key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-node-lease] }
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        resources: [leases]
        operations: [UPDATE]
  matchConditions:
    - name: annotated
      expression: has(oldObject.metadata.annotations) && 'holdfast/belongs-to-node' in oldObject.metadata.annotations
  variables:
    - name: node
      expression: oldObject.metadata.annotations['holdfast/belongs-to-node']
  validations:
    - expression: >-
        object.spec == oldObject.spec ||
        variables.node in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      messageExpression: "'this Lease belongs to node ' + variables.node + ', and only a pod there may hold it'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: holdfast-leases
spec:
  policyName: holdfast-leases
  validationActions: [Deny]
{{- end }}
