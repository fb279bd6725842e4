apiVersion: apps/v1
kind: Deployment
metadata:
  name: callgate
spec:
  replicas: 2
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: callgate}
      containers:
        - name: callgate
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: callgate, key: VALKEY_PASSWORD}
            - {name: CALLGATE_STORE, value: "redis://:$(VALKEY_PASSWORD)@valkey:6379/0"}
