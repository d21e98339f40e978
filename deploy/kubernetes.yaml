# Build the image from the Dockerfile, push it to your registry, and set it below. Then:
#   kubectl create secret generic adbandit \
#     --from-file=ADBANDIT_KAFKA_PASSWORD --from-file=ADBANDIT_REDIS_PASSWORD
#   kubectl create secret generic adbandit-gateway \
#     --from-file=ADBANDIT_KAFKA_PASSWORD --from-file=ADBANDIT_GATEWAY_TOKEN
#   kubectl apply -f deploy/kubernetes.yaml
# If your ad servers use the topics themselves, leave out the gateway and its Service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: adbandit-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: adbandit-worker }
  template:
    metadata:
      labels: { app: adbandit-worker }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # A worker that is told to stop may wait 15 s for Kafka's acknowledgements.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # A Service named adbandit-… would otherwise inject ADBANDIT_… variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: registry.example.com/adbandit:0.2.0
          args: [worker]
          env:
            - { name: ADBANDIT_KAFKA_BOOTSTRAP_SERVERS, value: "kafka.example.com:9093" }
            - { name: ADBANDIT_KAFKA_CLIENT, value: confluent-kafka }
            - { name: ADBANDIT_KAFKA_SECURITY_PROTOCOL, value: SASL_SSL }
            - { name: ADBANDIT_KAFKA_USERNAME, value: adbandit }
            - { name: ADBANDIT_REDIS_URL, value: "rediss://adbandit@redis.example.com:6380" }
            - { name: ADBANDIT_SECRETS_DIR, value: /run/secrets/adbandit }
            - { name: ADBANDIT_CREATE_TOPICS, value: "false" }
            - { name: ADBANDIT_HTTP_HOST, value: 0.0.0.0 }
            - { name: ADBANDIT_HTTP_PORT, value: "9464" }
          ports:
            - { name: http, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            initialDelaySeconds: 15
            periodSeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # A campaign at every limit takes up to 500 MB. The rest is room for more of them.
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /run/secrets/adbandit, readOnly: true }
            # A catch-up sorts the topics' tail here, and a fit keeps a large campaign's tables here.
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: secrets
          secret: { secretName: adbandit, defaultMode: 288 }
        - name: scratch
          emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: adbandit-gateway
spec:
  replicas: 3
  selector:
    matchLabels: { app: adbandit-gateway }
  template:
    metadata:
      labels: { app: adbandit-gateway }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # A gateway that is told to stop finishes its requests, and may wait 15 s more for Kafka.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gateway
          image: registry.example.com/adbandit:0.2.0
          args: [serve, --host, 0.0.0.0, --port, "8000"]
          env:
            - { name: ADBANDIT_KAFKA_BOOTSTRAP_SERVERS, value: "kafka.example.com:9093" }
            - { name: ADBANDIT_KAFKA_CLIENT, value: confluent-kafka }
            - { name: ADBANDIT_KAFKA_SECURITY_PROTOCOL, value: SASL_SSL }
            - { name: ADBANDIT_KAFKA_USERNAME, value: adbandit-gateway }
            - { name: ADBANDIT_SECRETS_DIR, value: /run/secrets/adbandit }
            - { name: ADBANDIT_CREATE_TOPICS, value: "false" }
          ports:
            - { name: http, containerPort: 8000 }
          lifecycle:
            # Requests still come for a moment after a pod is told to stop.
            preStop:
              exec: { command: [sleep, "5"] }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            initialDelaySeconds: 15
            periodSeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 192Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /run/secrets/adbandit, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: adbandit-gateway, defaultMode: 288 }
---
apiVersion: v1
kind: Service
metadata:
  name: adbandit-gateway
spec:
  selector: { app: adbandit-gateway }
  ports:
    - { name: http, port: 80, targetPort: http }
