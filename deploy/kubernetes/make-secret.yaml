# Runs make_secret.py once, so that each install has keys of its own and no file holds them.
# It may create Secrets in this namespace, but read or change none.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: make-secret
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: make-secret
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: make-secret
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: make-secret}
subjects:
  - {kind: ServiceAccount, name: make-secret}
---
# Not a Job, whose image can't be changed: the next upgrade would fail to apply.
apiVersion: v1
kind: Pod
metadata:
  name: make-secret
spec:
  serviceAccountName: make-secret
  restartPolicy: OnFailure
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: make-secret
      image: callgate
      command: [python3, /script/make_secret.py]
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {memory: 64Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: script, mountPath: /script, readOnly: true}
  volumes:
    - name: script
      configMap: {name: make-secret}
