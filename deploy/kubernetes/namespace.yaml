# Run agents elsewhere: whoever may create a Pod here can read the admin token.
apiVersion: v1
kind: Namespace
metadata:
  name: callgate
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
