# A private network: only this namespace's own pods, and the operator, can reach a scheduler.
apiVersion: v1
kind: Namespace
metadata:
  name: qfl
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: private, namespace: qfl}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
