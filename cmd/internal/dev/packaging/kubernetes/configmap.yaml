apiVersion: v1
kind: ConfigMap
metadata:
  name: policer
  namespace: policer
data:
  policy.yaml: |
    rules:
      # This only counts what it would drop. Remove observe to enforce it.
      - name: syn
        match: {proto: tcp, tcp-flags: "syn,!ack"}
        per: src
        rate: 200pps
        observe: true
