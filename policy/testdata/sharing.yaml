lists:
  - name: blocked
  - name: partners
    file: "/etc/policer/partners.txt"
groups:
  - name: site
    description: "Zürich, \"north\": #1"
    fair: children
    rate: 1gbit  # default burst: 125000000 bytes
rules:
  - name: login
    per: src
    ban: 10min
    ban-into: "@blocked"
    rate: 3/min  # default burst: 5 packets
  - name: dns
    max-flows: 1000
    fair: [src, sport, flow]
    remember: 1hour
    rate: 50kpps  # default burst: 12500 packets
  - name: plan
    rate: 20mbit  # default burst: 5000 bytes
    parent: site
    weight: 20
    exceed: delay
    max-delay: 50ms
    queue: fifo
  - name: listed
    match: {src: [192.0.2.0/24, "@blocked"], dst: "@partners", src-mac: "00:00:5e:00:53:01", dst-mac: ["00:00:5e:00:53:02", "ff:ff:ff:ff:ff:ff"]}
    per: [vlan, src-mac, dst-mac]
    rate: 1pps  # default burst: 5 packets
  - name: yellow
    rate: 1pps
    burst: 0
    excess-burst: 3
