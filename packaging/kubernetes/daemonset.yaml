# One daemon on each node. docs/guides/kubernetes.md makes the secret.
apiVersion: v1
kind: Namespace
metadata:
  name: unisono
  labels:
    # Allows the node's network and directories.
    pod-security.kubernetes.io/enforce: privileged
---
# GKE admits a pod of this priority only where a quota covers it. The number is no real limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: unisono
  namespace: unisono
spec:
  hard:
    pods: "100k"
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [system-node-critical] }
---
# A name for the nodes that have the time, at which a new node asks to join once the founders are gone.
apiVersion: v1
kind: Service
metadata:
  name: unisono
  namespace: unisono
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: unisono
---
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
  # One node at a time keeps a majority of the root candidates up, and stops a bad release at its first node.
  # Two daemons cannot share a node, so there is no surge.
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
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      # A dead node counts against maxUnavailable for as long as it has a pod, or should have one. With any grace
      # period, its pod would stay until its kubelet answered. The daemon is safe to kill at any moment.
      terminationGracePeriodSeconds: 0
      tolerations:
        # These remove a dead node's pod. The first match counts, so they come first. With `operator: Exists`, the
        # controller would replace them with ones that last forever. A node that is only cut off from the API server
        # keeps its daemon, but one that is not ready does not, so it gets as long as other pods.
        - { key: node.kubernetes.io/unreachable, operator: Equal, effect: NoExecute, tolerationSeconds: 30 }
        - { key: node.kubernetes.io/not-ready, operator: Equal, effect: NoExecute, tolerationSeconds: 300 }
        - { operator: Exists, effect: NoExecute }
        # Add the keys of your own NoSchedule taints. Never tolerate all: that is how a dead node is marked too.
        - { key: node-role.kubernetes.io/control-plane, operator: Exists }
        - { key: CriticalAddonsOnly, operator: Exists }
        - { key: kubernetes.io/arch, operator: Exists }
        - { key: nvidia.com/gpu, operator: Exists }
        - { key: amd.com/gpu, operator: Exists }
        - { key: google.com/tpu, operator: Exists }
        - { key: aws.amazon.com/neuron, operator: Exists }
        - { key: kubernetes.azure.com/scalesetpriority, operator: Exists }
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
            - --join=unisono.unisono.svc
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
          # A new daemon inherits the last one's time, and is synced for 2 s and ready for a minute on that alone.
          # A rollout must not go on until it has had time of its own.
          startupProbe:
            exec:
              command: [sh, -c, "unisono status --json | grep -q '\"state\":\"synced\"'"]
            initialDelaySeconds: 3
            periodSeconds: 2
            timeoutSeconds: 6
            failureThreshold: 600
          # Holdover counts as ready, since a rollout replaces all pods that are not ready at once.
          readinessProbe:
            exec:
              command: [unisono, status]
            periodSeconds: 5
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
