# Two processes on one database. Both answer queries; each chain is indexed by one, with the other standing by.
# Push the image to your registry and name it below. Then:
#   kubectl create secret generic cow-indexer --from-literal=DATABASE_URL='…' --from-literal=GNOSIS_RPC_URL='…'
#   kubectl apply -f deploy/kubernetes.yaml
# ADMIN_TOKEN and API_KEYS go in the secret too. Do not make it from a .env: kubectl keeps the quotes in the values.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cow-indexer
spec:
  replicas: 2
  # A first backfill can take hours, and no pod is ready before it ends.
  progressDeadlineSeconds: 86400
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: cow-indexer
  template:
    metadata:
      labels:
        app: cow-indexer
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "3000"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      containers:
        - name: cow-indexer
          image: cow-indexer:0.4.0
          envFrom:
            - secretRef:
                name: cow-indexer
          env:
            # Requests a minute, which each pod counts for itself.
            - { name: CLIENT_RATE_LIMIT, value: "600" }
            # Your ingress's addresses, as in 10.42.0.0/16. Until they are here, all of its clients count as one.
            - { name: TRUSTED_PROXIES, value: "" }
          ports:
            - name: http
              containerPort: 3000
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # Restarting a pod cures neither a backfill nor a provider's outage.
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          # Not /readyz: one lagging chain would take every pod, and so every chain, out of the service.
          readinessProbe:
            httpGet: { path: /ready, port: http }
            timeoutSeconds: 5
          lifecycle:
            # Lets the service stop sending requests before SIGTERM closes the port.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: { cpu: 500m, memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: cow-indexer
spec:
  selector:
    app: cow-indexer
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cow-indexer
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: cow-indexer
