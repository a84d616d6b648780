# Prometheus alert rules for `policer metrics` and `policer run`. They take the scrape job to be named "policer".
groups:
  - name: policer
    rules:
      - alert: PolicerMissing
        expr: policer_attached == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.interface }}:{{ $labels.direction }} has no policer"
          description: The hook is named in --expect or to `policer run`, and its traffic is not policed. Apply its policy again.

      - alert: PolicerFileNotApplied
        expr: policer_file_applied == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.interface }}:{{ $labels.direction }} does not have the policy in its file"
          description: The last good policy stays in force. The log of `policer run` has the cause.

      # Containers come and go with their veths, which these patterns name. The devices of `policer run` have PolicerMissing.
      - alert: PolicerRemoved
        expr: >
          (max_over_time(policer_attached{interface!~"(veth|cali|lxc|eni|azv|gke)[0-9a-f]{7,}"}[1h]) == 1 unless policer_attached)
          and on (job, instance) up == 1
          unless max_over_time(policer_file_applied[1h])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.interface }}:{{ $labels.direction }} has lost its policer"
          description: It was detached, or the device was deleted or recreated. The alert ends after an hour.

      - alert: PolicerUnreadable
        expr: policer_read_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: the policer on {{ $labels.interface }}:{{ $labels.direction }} cannot be read"
          description: The log of `policer metrics` has the cause. Policing goes on.

      - alert: PolicerMetricsDown
        expr: up{job="policer"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves no policer metrics"
          description: Policing goes on, but no other alert can fire for this host.

      - alert: PolicerGenericMode
        expr: policer_info{mode="generic"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.interface }}:{{ $labels.direction }} is policed in generic mode"
          description: That is slower, and merged frames count as one packet. `policer status` has the cause.

      - alert: PolicerOverflow
        expr: rate(policer_overflow_packets_total[2m]) > 0 or rate(policer_group_overflow_packets_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.rule }}{{ $labels.group }} on {{ $labels.interface }}:{{ $labels.direction }} has no room for new flows"
          description: Those flows get no bucket of their own. Raise max-flows.

      # A rule that drops what conforms, as a blocklist does, is doing its job. So is a container's limit.
      - alert: PolicerDropping
        expr: >
          (
            rate(policer_dropped_packets_total{rule!~"bandwidth(:rest)?"}[2m]) > 0.01 * sum without (outcome) (rate(policer_packets_total[2m]))
            and sum without (outcome) (rate(policer_packets_total{outcome!="conform"}[2m])) > 0
          )
          or rate(policer_group_dropped_packets_total{group!="bandwidth"}[2m]) > 0.01 * sum without (outcome) (rate(policer_group_packets_total[2m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.rule }}{{ $labels.group }} on {{ $labels.interface }}:{{ $labels.direction }} keeps dropping"
          description: More than 1% of its packets are dropped, so it is flooded or its rate is too low. `policer dump --top` tells which.

      - alert: PolicerNotShaping
        expr: policer_shaping == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.interface }} has lost the fq qdisc"
          description: Packets that should wait leave at once. `policer status` names the qdisc, and the remedy.
