malformed: pass
groups:
  - name: uplink
    rate: 80%
  - name: subnet
    per: src/24/48
    max-flows: 4096
    overflow: drop
    rate: 100kpps  # default burst: 25000 packets
    parent: uplink
rules:
  - name: admin
    match: {src: [192.0.2.0/24, "2001:db8::/32"], proto: tcp, dport: 22}
  - name: syn
    match: {sport: 1024-65535, tcp-flags: [syn, "!ack"], tcp-window: 0-1024, fragment: false}
    per: [flow, vlan]
    rate: 5/8s
    burst: 3
    parent: subnet
    observe: true
  - name: ping
    match: {family: ipv4, icmp-type: [0, 3, 4, 5, 8, 11, 12, 13,
      14], length: 100-1514}
    algorithm: sliding-window
    window: 90s
    rate: 3/min
  - name: "customer:7"
    match: {dst: 198.51.100.7, dscp: [af11, 63], vlan: 10-20}
    rate: 100mbit
    burst: 100ms  # 1250000 bytes
    peak-rate: 1.5gbit
    peak-burst: 80000
    color-aware: true
    overhead: -14
    parent: uplink
    guarantee: 10mbit
    guarantee-burst: 64KiB
    conform: dscp af11
    exceed: [dscp af12, ecn, pcp 1, mpls-tc 2]
    violate: drop
  - name: query
    match: {ttl: [1, 240-255], ip-length: 45-100, payload: ["2:0?00", "13:'www'"], dns-type: [txt, any], dns-zone: example.com}
    per: [src, ttl, ip-length]
    rate: 10pps
    burst: 10
  - name: unreachable
    match: {icmp-type: [destination-unreachable, 40], icmp-code: 3-4, mark: [0x1, 0x10/0xf0], device: [eth0.7, "10", "no"]}
    per: mark
    rate: 10pps
    burst: 10
  - name: rest
    rate: 4294967297bit
    burst: 1GB
    excess-rate: 1gbit
    excess-burst: 1MB
