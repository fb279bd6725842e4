# It keeps nothing on disk: after a restart, each replica lists its holds again.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: valkey
  labels: {app.kubernetes.io/name: valkey}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: valkey}
  strategy: {type: Recreate}  # Two at once would each have some of the replicas.
  template:
    metadata:
      labels: {app.kubernetes.io/name: valkey}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: docker.io/valkey/valkey:9.1-alpine
          command: [valkey-server]
          args: [--port, "6379", --requirepass, $(VALKEY_PASSWORD), --save, "", --appendonly, "no"]
          workingDir: /
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: callgate, key: VALKEY_PASSWORD}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: valkey
  labels: {app.kubernetes.io/name: valkey}
spec:
  selector: {app.kubernetes.io/name: valkey}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
# Whoever can write to Valkey can approve calls, so only callgate's Pods reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: valkey}
  policyTypes: [Ingress, Egress]  # With no egress rule, nothing gets out.
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: callgate}
      ports: [{port: 6379}]
