rule_files: [../alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="policer",instance="h"}', values: 1x20}
      - {series: 'up{job="policer",instance="down"}', values: 1x4 0x15}
      - {series: 'policer_attached{job="policer",instance="down",interface="unknown"}', values: 1x4 stale}
      - {series: 'policer_attached{job="policer",instance="h",interface="good"}', values: 1x20}
      - {series: 'policer_attached{job="policer",instance="h",interface="expected"}', values: 1x4 0x15}
      - {series: 'policer_attached{job="policer",instance="h",interface="gone"}', values: 1x4 stale}
      - {series: 'policer_read_failed{interface="good"}', values: 0x20}
      - {series: 'policer_read_failed{interface="newer"}', values: 0x4 1x15}
      - {series: 'policer_info{interface="good",mode="native"}', values: 1x20}
      - {series: 'policer_info{interface="br0",mode="generic"}', values: 1x20}
      - {series: 'policer_overflow_packets_total{interface="good",rule="once"}', values: 0x12 50x7}
      - {series: 'policer_overflow_packets_total{interface="good",rule="dns"}', values: 0+10x20}
      - {series: 'policer_group_overflow_packets_total{interface="good",group="nets"}', values: 0+10x20}
      - {series: 'policer_packets_total{rule="flooded",outcome="conform"}', values: 0+900x20}
      - {series: 'policer_packets_total{rule="flooded",outcome="exceed"}', values: 0+100x20}
      - {series: 'policer_dropped_packets_total{rule="flooded"}', values: 0+100x20}
      - {series: 'policer_packets_total{rule="grazed",outcome="conform"}', values: 0+999x20}
      - {series: 'policer_packets_total{rule="grazed",outcome="exceed"}', values: 0+1x20}
      - {series: 'policer_dropped_packets_total{rule="grazed"}', values: 0+1x20}
      - {series: 'policer_packets_total{rule="block",outcome="conform"}', values: 0+100x20}
      - {series: 'policer_packets_total{rule="block",outcome="exceed"}', values: 0x20}
      - {series: 'policer_dropped_packets_total{rule="block"}', values: 0+100x20}
      - {series: 'policer_packets_total{rule="brief",outcome="exceed"}', values: 0x14 0+100x5}
      - {series: 'policer_dropped_packets_total{rule="brief"}', values: 0x14 0+100x5}
      - {series: 'policer_group_packets_total{group="uplink",outcome="exceed"}', values: 0+100x20}
      - {series: 'policer_group_dropped_packets_total{group="uplink"}', values: 0+100x20}
      - {series: 'policer_shaping{interface="good"}', values: 1x20}
      - {series: 'policer_shaping{interface="bare"}', values: 1x5 0x14}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, interface, rule, group) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="PolicerMissing",interface="expected"}', value: 1}
          - {labels: '{alertname="PolicerRemoved",interface="gone"}', value: 1}
          - {labels: '{alertname="PolicerUnreadable",interface="newer"}', value: 1}
          - {labels: '{alertname="PolicerMetricsDown"}', value: 1}
          - {labels: '{alertname="PolicerGenericMode",interface="br0"}', value: 1}
          - {labels: '{alertname="PolicerOverflow",interface="good",rule="dns"}', value: 1}
          - {labels: '{alertname="PolicerOverflow",interface="good",group="nets"}', value: 1}
          - {labels: '{alertname="PolicerDropping",rule="flooded"}', value: 1}
          - {labels: '{alertname="PolicerDropping",group="uplink"}', value: 1}
          - {labels: '{alertname="PolicerNotShaping",interface="bare"}', value: 1}

  # Hosts that have the same devices and rules do not stand in for each other.
  - interval: 1m
    input_series:
      - {series: 'up{job="policer",instance="a"}', values: 1x20}
      - {series: 'up{job="policer",instance="b"}', values: 1x20}
      - {series: 'policer_file_applied{instance="a",interface="eth0",direction="ingress"}', values: 1x20}
      - {series: 'policer_file_applied{instance="b",interface="eth0",direction="ingress"}', values: 1x4 0x15}
      - {series: 'policer_attached{job="policer",instance="a",interface="eth1"}', values: 1x4 stale}
      - {series: 'policer_attached{job="policer",instance="b",interface="eth1"}', values: 1x20}
      - {series: 'policer_attached{job="policer",instance="b",interface="veth3f09c1d2"}', values: 1x4 stale}
      - {series: 'policer_attached{job="policer",instance="b",interface="vnet7"}', values: 1x4 stale}
      - {series: 'policer_file_applied{job="policer",instance="b",interface="vnet7"}', values: 1x4 stale}
      - {series: 'policer_packets_total{instance="a",rule="dns",outcome="exceed"}', values: 0+100x20}
      - {series: 'policer_dropped_packets_total{instance="a",rule="dns"}', values: 0+100x20}
      - {series: 'policer_packets_total{instance="b",rule="dns",outcome="conform"}', values: 0+1000000x20}
      - {series: 'policer_dropped_packets_total{instance="b",rule="dns"}', values: 0x20}
      - {series: 'policer_packets_total{instance="b",rule="bandwidth",outcome="exceed"}', values: 0+100x20}
      - {series: 'policer_dropped_packets_total{instance="b",rule="bandwidth"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="PolicerFileNotApplied",instance="b"}', value: 1}
          - {labels: '{alertname="PolicerRemoved",instance="a"}', value: 1}
          - {labels: '{alertname="PolicerDropping",instance="a"}', value: 1}
