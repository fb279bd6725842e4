apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: callgate
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: callgate}
  policyTypes: [Ingress, Egress]
  ingress:
    # Agents, and an ingress controller.
    - from:
        - namespaceSelector:
            matchLabels: {callgate/proxy-access: "true"}
      ports: [{port: 8088}]
    # Approvers, and Prometheus.
    - from:
        - namespaceSelector:
            matchLabels: {callgate/admin-access: "true"}
      ports: [{port: 8089}]
  # A backend may fetch an image's URL from a request, so the cluster's plain HTTP services are out of its reach.
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # The model's download, webhooks and external providers.
    - ports: [{port: 443}]
    # Valkey and MCP servers in this namespace.
    - to: [{podSelector: {}}]
