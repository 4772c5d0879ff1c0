apiVersion: apps/v1
kind: Deployment
metadata:
  name: olos
  labels:
    app.kubernetes.io/name: olos
spec:
  # Replicas beyond the input topic's partition count are idle.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: olos
  template:
    metadata:
      labels:
        app.kubernetes.io/name: olos
    spec:
      automountServiceAccountToken: false
      # Service link variables would begin with OLOS_ and collide with the configuration overrides.
      enableServiceLinks: false
      # Allows a final checkpoint. Without one no data is lost, but the next owner reprocesses more input.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: olos
          image: olos:0.1.0
          envFrom:
            - secretRef:
                name: olos
                optional: true
          ports:
            - name: http
              containerPort: 9464
          volumeMounts:
            - name: settings
              mountPath: /etc/olos
              readOnly: true
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: settings
          configMap:
            name: olos
