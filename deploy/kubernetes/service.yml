# Any worker can serve the status page. Prometheus should scrape the endpoints, not this address.
apiVersion: v1
kind: Service
metadata:
  name: olos
  labels:
    app.kubernetes.io/name: olos
spec:
  selector:
    app.kubernetes.io/name: olos
  # Chart history is local to each worker, so a client must stay on one.
  sessionAffinity: ClientIP
  ports:
    - name: http
      port: 9464
      targetPort: http
