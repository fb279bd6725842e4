apiVersion: apps/v1
kind: Deployment
metadata:
  name: callgate
spec:
  template:
    spec:
      initContainers:
        - name: backend
          image: callgate-transformers
          # Naming the model pins it. Otherwise a request could load any model on the Hub, or any local path.
          args: [serve, $(MODEL), --host, 127.0.0.1, --port, "8080"]
          env:
            - {name: USER, value: backend}  # torch asks for the user's name, and this user has none.
            - {name: OMP_NUM_THREADS, value: "2"}  # The CPU request.
          startupProbe:
            exec:
              command: [python3, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/health')"]
          resources:
            requests: {memory: 8Gi}
            limits: {memory: 8Gi}
      containers:
        - name: callgate
          env:
            - {name: CALLGATE_KIND, value: transformers}
