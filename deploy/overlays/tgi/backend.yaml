apiVersion: apps/v1
kind: Deployment
metadata:
  name: callgate
spec:
  # The old Pod leaves first, since the new one may need its GPU. With one to spare, remove this.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      initContainers:
        - name: backend
          image: callgate-tgi
          # The host must be an address: given a name, even localhost, TGI listens on every interface.
          args: [--model-id, $(MODEL), --hostname, 127.0.0.1, --port, "8080", --json-output]
          env:
            - {name: USER, value: backend}  # torch asks for the user's name, and this user has none.
          resources:
            requests: {memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      containers:
        - name: callgate
          env:
            - {name: CALLGATE_KIND, value: tgi}
      volumes:
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
