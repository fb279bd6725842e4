# Several replicas, each with a model of its own, that share their approvals through Valkey.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: callgate

resources:
  - ../../kubernetes  # Or ../transformers, or ../tgi.
  - valkey.yaml
  - disruption-budget.yaml

patches: [{path: replicas.yaml}]
