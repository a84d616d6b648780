# A patch that has the DaemonSet put policer-cni on each node:
#   kubectl -n policer patch daemonset policer --patch-file install-plugin.yaml
spec:
  template:
    spec:
      initContainers:
        - name: install-plugin
          image: localhost/policer:0.0.0
          command: [policer-cni, install, /plugins]
          securityContext:
            capabilities:
              drop: [ALL]
              # On many nodes, the folder belongs to a user other than root.
              add: [DAC_OVERRIDE]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: plugins, mountPath: /plugins}
      volumes:
        - name: plugins
          hostPath: {path: /opt/cni/bin, type: Directory}
