# Three servers that hold the key "www" and sign on their processors. First give them the key:
#   kubectl -n p11accel create secret generic p11accel-keys --from-file=www.key
# For a card, take the provider and the volumes "pins" and "state" from daemonset.yaml.
apiVersion: v1
kind: ConfigMap
metadata: {name: p11accel-pool, namespace: p11accel}
data:
  p11accel.yaml: |
    version: 1
    state_dir: /var/lib/p11accel
    log: {format: json}
    metrics: {listen: ":9611"}
    remote:
      listen: ":9612"
      certificate: /run/secrets/identity/tls.crt
      key: /run/secrets/identity/tls.key
      client_ca: /run/secrets/identity/ca.crt
    keys:
      - name: www
        file: /run/secrets/keys/www.key
        uses: [sign]
        allow: {clients: ["spiffe://cluster.local/ns/p11accel/edge"]}
---
# Headless, so that the name has each ready pod's address and clients spread their own calls.
apiVersion: v1
kind: Service
metadata: {name: p11accel-pool, namespace: p11accel}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: p11accel-pool}
  ports:
    - {name: grpc, port: 9612, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: p11accel-pool, namespace: p11accel}
spec:
  replicas: 3
  # Longer than the cluster's DNS caches a name, so that clients know each new pod before an old one goes.
  minReadySeconds: 45
  strategy:
    # If a node has one card and none is spare, swap these two numbers.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: p11accel-pool}
  template:
    metadata:
      labels: {app.kubernetes.io/name: p11accel-pool}
    spec:
      automountServiceAccountToken: false
      # Service links would set P11ACCEL_ variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7011
        runAsGroup: 7011
        fsGroup: 7011
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: p11accel-pool}
      containers:
        - name: p11accel
          # Built from the Containerfile.
          image: registry.example.com/p11accel:0.1.0
          args: [serve, --config, /etc/p11accel/p11accel.yaml]
          ports:
            - {name: grpc, containerPort: 9612}
            - {name: metrics, containerPort: 9611}
          resources:
            requests: {cpu: "2", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # The kubelet has no client certificate, so it cannot use gRPC's health check.
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # Without subPath, which would keep renewed certificates from arriving.
          volumeMounts:
            - {name: socket, mountPath: /run/p11accel}
            - {name: state, mountPath: /var/lib/p11accel}
            - {name: config, mountPath: /etc/p11accel, readOnly: true}
            - {name: identity, mountPath: /run/secrets/identity, readOnly: true}
            - {name: keys, mountPath: /run/secrets/keys, readOnly: true}
      volumes:
        - {name: socket, emptyDir: {medium: Memory}}
        - {name: state, emptyDir: {}}
        - {name: config, configMap: {name: p11accel-pool}}
        - {name: identity, secret: {secretName: p11accel-pool-identity, defaultMode: 0440}}
        - {name: keys, secret: {secretName: p11accel-keys, defaultMode: 0440}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: p11accel-pool, namespace: p11accel}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: p11accel-pool}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: p11accel-pool, namespace: p11accel}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: p11accel-pool}
  # The servers call nobody. For a network HSM, add an egress rule.
  policyTypes: [Ingress, Egress]
  ingress:
    # For clients in another namespace, add a namespaceSelector beside the podSelector.
    - from:
        - podSelector:
            matchLabels: {p11accel-client: "true"}
      ports:
        - {port: 9612}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: 9611}
