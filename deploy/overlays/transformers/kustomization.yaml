# `transformers serve` in place of llama-server.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: callgate

images:
  - name: callgate-transformers
    newName: callgate-transformers  # Where you pushed the image of the Dockerfile beside this file.
    newTag: 5.27.1

configMapGenerator:
  - name: callgate-model
    behavior: merge
    literals: [MODEL=Qwen/Qwen2.5-1.5B-Instruct]

resources: [../../kubernetes]
patches: [{path: backend.yaml}]
