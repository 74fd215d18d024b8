# nginx with a daemon beside it that sends its signatures to the pool. The pod
# never has the site's key. It needs Kubernetes 1.29, and the site's certificate:
#   kubectl -n p11accel create configmap edge-certificate --from-file=www.crt
apiVersion: v1
kind: ConfigMap
metadata: {name: edge, namespace: p11accel}
data:
  p11accel.yaml: |
    version: 1
    state_dir: /var/lib/p11accel
    log: {format: json}
    metrics: {listen: ":9611"}
    providers:
      - name: pool
        type: remote
        servers: ["p11accel-pool.p11accel.svc.cluster.local:9612"]
        certificate: /run/secrets/identity/tls.crt
        key: /run/secrets/identity/tls.key
        ca: /run/secrets/identity/ca.crt
    keys:
      - {name: www, remote: www}
  nginx.conf: |
    daemon off;
    pid /tmp/nginx.pid;
    error_log stderr;
    # A worker waits for each signature, so have several for each core.
    worker_processes 8;
    events {}
    http {
        access_log off;
        client_body_temp_path /tmp/body;
        proxy_temp_path /tmp/proxy;
        fastcgi_temp_path /tmp/fastcgi;
        uwsgi_temp_path /tmp/uwsgi;
        scgi_temp_path /tmp/scgi;
        server {
            listen 8443 ssl;
            ssl_protocols TLSv1.2 TLSv1.3;
            ssl_ciphers ECDHE+AESGCM:ECDHE+CHACHA20;
            ssl_certificate /etc/ssl/site/www.crt;
            ssl_certificate_key /run/p11accel/www.key;
            return 200 "signed by the pool\n";
        }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge, namespace: p11accel}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: edge}
  template:
    metadata:
      # The pool's network policy admits the second label.
      labels: {app.kubernetes.io/name: edge, p11accel-client: "true"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The library trusts a daemon of its own user.
      securityContext:
        runAsNonRoot: true
        runAsUser: 7011
        runAsGroup: 7011
        fsGroup: 7011
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A sidecar: it starts before nginx, and stops after it.
        - name: p11accel
          restartPolicy: Always
          image: registry.example.com/p11accel:0.1.0
          args: [serve, --config, /etc/p11accel/p11accel.yaml]
          ports:
            - {name: metrics, containerPort: 9611}
          resources:
            requests: {cpu: 250m, memory: 64Mi}
          securityContext: &sealed
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: socket, mountPath: /run/p11accel}
            - {name: state, mountPath: /var/lib/p11accel}
            - {name: config, mountPath: /etc/p11accel, readOnly: true}
            - {name: identity, mountPath: /run/secrets/identity, readOnly: true}
        # Writes the file that stands in for the key.
        - name: reference
          image: registry.example.com/p11accel:0.1.0
          args: [key, ref, www, -o, /run/p11accel/www.key]
          securityContext: *sealed
          volumeMounts:
            - {name: socket, mountPath: /run/p11accel}
      containers:
        - name: nginx
          # The same image, with Debian's nginx added.
          image: registry.example.com/p11accel-nginx:0.1.0
          command: [nginx, -e, stderr, -c, /etc/p11accel/nginx.conf]
          env:
            - {name: OPENSSL_CONF, value: /usr/share/p11accel/proxies/openssl-provider.cnf}
          ports:
            - {name: https, containerPort: 8443}
          resources:
            requests: {cpu: "1", memory: 128Mi}
          securityContext: *sealed
          readinessProbe:
            httpGet: {path: /, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          volumeMounts:
            - {name: socket, mountPath: /run/p11accel}
            - {name: config, mountPath: /etc/p11accel, readOnly: true}
            - {name: certificate, mountPath: /etc/ssl/site, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: socket, emptyDir: {medium: Memory}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: edge}}
        - {name: certificate, configMap: {name: edge-certificate}}
        - {name: identity, secret: {secretName: edge-identity, defaultMode: 0440}}
