# A job of three pods with a clock of its own. It needs no DaemonSet and no privileges.
# docs/guides/kubernetes.md makes the secret and the claim.

# Gives each pod a name in DNS, such as unisono-job-0.unisono-job.
apiVersion: v1
kind: Service
metadata:
  name: unisono-job
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: unisono-job
---
apiVersion: batch/v1
kind: Job
metadata:
  name: unisono-job
spec:
  # Numbers the pods in JOB_COMPLETION_INDEX, which `exec` takes for the rank.
  completionMode: Indexed
  completions: 3
  parallelism: 3
  # A pod that is started again cannot rejoin the others.
  backoffLimit: 0
  template:
    spec:
      subdomain: unisono-job
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # So that your own image need not have the program.
        - name: copy-unisono
          image: unisono:0.2.0
          command: [cp, /usr/local/bin/unisono, /opt/unisono]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: program, mountPath: /opt/unisono }
      containers:
        - name: job
          # Put your own image here, and your command in `args`.
          image: unisono:0.2.0
          args: [/opt/unisono/unisono, now, --json]
          command:
            - /opt/unisono/unisono
            - exec
            - --state-dir=/clocks
            - --require-clock
            # Pods may start minutes apart, as they wait for nodes and images.
            - --timeout=10min
            - --
          env:
            - { name: MASTER_ADDR, value: unisono-job-0.unisono-job }
            - { name: MASTER_PORT, value: "29500" }
            # The same as `completions`.
            - { name: WORLD_SIZE, value: "3" }
            - name: UNISONO_KEY
              valueFrom:
                secretKeyRef: { name: unisono-job, key: key }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: program, mountPath: /opt/unisono, readOnly: true }
            - { name: clocks, mountPath: /clocks }
      volumes:
        - name: program
          emptyDir: {}
        - name: clocks
          persistentVolumeClaim: { claimName: clocks }
