# llama-server behind callgate. Set the image and the model here, and the rules in policy.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: callgate

images:
  - name: callgate
    newName: callgate  # Where you pushed the image of deploy/Dockerfile.
    newTag: 0.1.0

configMapGenerator:
  # Its name ends in a hash, so a new model starts a new Pod.
  - name: callgate-model
    literals: ["MODEL=Qwen/Qwen2.5-1.5B-Instruct-GGUF:Q4_K_M"]
  # Its name is fixed, so a new policy reaches the running Pod, and held calls stay held.
  - name: callgate-policy
    files: [policy.yaml]
    options: {disableNameSuffixHash: true}
  - name: make-secret
    files: [make_secret.py]
    options: {disableNameSuffixHash: true}

resources:
  - namespace.yaml
  - deployment.yaml
  - services.yaml
  - network-policy.yaml
  - make-secret.yaml  # Leave it out if you provide the Secret `callgate` yourself.
