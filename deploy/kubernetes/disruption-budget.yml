apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: olos
  labels:
    app.kubernetes.io/name: olos
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: olos
