# One daemon on each node. docs/guides/kubernetes.md makes the namespace and the secret.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unisono
  namespace: unisono
  labels:
    app.kubernetes.io/name: unisono
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: unisono
  # One node at a time keeps a majority of the root candidates up. Two daemons cannot share a page.
  # This is too slow for the upgrade from 0.1.0: see docs/guides/kubernetes.md.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
      maxSurge: 0
  # A new root's bound takes this long to narrow.
  minReadySeconds: 10
  template:
    metadata:
      labels:
        app.kubernetes.io/name: unisono
    spec:
      # Probes must be stamped at the node's own interface, with no overlay in between.
      hostNetwork: true
      dnsPolicy: Default
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      securityContext:
        runAsUser: 7477
        runAsGroup: 7477
        fsGroup: 7477
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The kubelet makes host directories for root, and fsGroup does not apply to them.
        - name: own-directories
          image: unisono:0.2.0
          command: [chown, "7477:7477", /run/unisono, /var/lib/unisono]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts:
            - { name: run, mountPath: /run/unisono }
            - { name: state, mountPath: /var/lib/unisono }
      containers:
        - name: unisono
          image: unisono:0.2.0
          command:
            - unisono
            - run
            - --config=/etc/unisono/cluster.toml
            - --name=$(NODE_NAME)
            - --run-dir=/run/unisono
            - --state-dir=/var/lib/unisono
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          # No CPU limit: a throttled daemon misses probes, and its bound grows.
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          readinessProbe:
            exec:
              command: [unisono, status]
            periodSeconds: 10
            timeoutSeconds: 6
          # Passes whenever the probe loop answers. A restart would not help a daemon that lacks a root.
          livenessProbe:
            exec:
              command: [sh, -c, "unisono status --json | grep -q state"]
            periodSeconds: 10
            timeoutSeconds: 6
          volumeMounts:
            - { name: configuration, mountPath: /etc/unisono, readOnly: true }
            - { name: run, mountPath: /run/unisono }
            - { name: state, mountPath: /var/lib/unisono }
      volumes:
        - name: configuration
          secret:
            secretName: unisono
            # 0440: the daemon refuses a key that others can read.
            defaultMode: 288
        - name: run
          hostPath: { path: /run/unisono, type: DirectoryOrCreate }
        - name: state
          hostPath: { path: /var/lib/unisono, type: DirectoryOrCreate }
