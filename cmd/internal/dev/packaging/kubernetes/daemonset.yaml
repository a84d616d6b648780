apiVersion: v1
kind: Namespace
metadata:
  name: policer
  labels:
    # The host's network and CAP_SYS_ADMIN are beyond the other levels.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: policer
  namespace: policer
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: policer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: policer}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9876"
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: policer
          image: localhost/policer:0.0.0
          args: [run, default, /etc/policer/policy.yaml, --state, /var/lib/policer, --listen, "[$(HOST_IP)]:9876"]
          env:
            - name: HOST_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          ports:
            - {name: metrics, containerPort: 9876}
          # Ready means policed. A restart would mend no device or file, so liveness asks less.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: metrics}
          # The kernel charges the flow tables to this container, so a memory limit must cover them.
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            capabilities:
              drop: [ALL]
              # SYS_ADMIN opens a running program by its id, and NET_ADMIN attaches one.
              add: [SYS_ADMIN, NET_ADMIN]
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # A subPath would never be updated.
            - {name: policy, mountPath: /etc/policer, readOnly: true}
            - {name: lock, mountPath: /run/policer}
            - {name: state, mountPath: /var/lib/policer}
      volumes:
        - name: policy
          configMap: {name: policer}
        # Every writer on the node takes its lock here.
        - name: lock
          hostPath: {path: /run/policer, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/policer, type: DirectoryOrCreate}
