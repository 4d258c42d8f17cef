# A pod that waits for its node's cluster time, and prints it. Copy the volume and its mount into your own.
apiVersion: v1
kind: Pod
metadata:
  name: unisono-reader
  namespace: unisono
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsUser: 65534
    runAsGroup: 65534
  containers:
    - name: reader
      image: unisono:0.2.0
      command: [sh, -c, "unisono wait --timeout=1min && unisono now --json"]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - { name: unisono, mountPath: /run/unisono, readOnly: true }
  volumes:
    - name: unisono
      hostPath: { path: /run/unisono, type: Directory }
