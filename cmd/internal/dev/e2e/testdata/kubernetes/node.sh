# Runs a cluster of one node, until this process is killed. It must be the first
# process of new mount, PID, UTS, IPC and cgroup namespaces, in a network namespace
# and in cgroups of its own. $1 is a folder for its files, and $2 the node's address.
set -euo pipefail
[ $$ = 1 ]
work=$1 address=$2
cd "$work"

# Nothing that the node writes may reach the machine's own files or settings.
mount --make-rprivate /
mount -t proc proc /proc
for folder in /run /var/lib /var/log /opt /usr/libexec; do
	mount -t tmpfs tmpfs $folder
done
hierarchies=$(awk '$3 ~ /^cgroup/ { print $3, $2, $4 }' /proc/self/mounts)
umount --recursive /sys
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r type folder options; do
	mkdir -p "$folder"
	# Options of cgroup2 are the whole machine's, and a mount in a namespace leaves them alone.
	mount -t "$type" -o "$options" "$type" "$folder"
done <<<"$hierarchies"
# A kubelet sets these unless they have its values already, and they belong to no namespace.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	stand_in=$(mktemp -p /run)
	echo "${setting#*=}" >"$stand_in"
	[ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
hostname node

mkdir -p /opt/cni/bin
cp /usr/lib/cni/{bridge,host-local,loopback} /opt/cni/bin

cat >containerd.toml <<EOF
version = 2
# This one would load a module.
disabled_plugins = ["io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:0"
  disable_apparmor = true
  restrict_oom_score_adj = true
  containerd.snapshotter = "native"
  cni.conf_dir = "$work/networks"
  cni.bin_dir = "/opt/cni/bin"
EOF
cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
protectKernelDefaults: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
resolvConf: ""
# A ConfigMap reaches its volume at the next sync, which is otherwise a minute away.
syncFrequency: 2s
EOF
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048
cat >kubeconfig <<EOF
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
EOF

start() { "$@" >"$1.log" 2>&1 & }
start containerd --config containerd.toml
start etcd --data-dir /var/lib/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir /var/lib/apiserver --advertise-address "$address" \
	--token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged --service-cluster-ip-range 10.96.0.0/24 \
	--service-account-issuer test --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
	--kubelet-preferred-address-types InternalIP
for archive in *.tar; do
	ctr --namespace k8s.io images import --snapshotter native "$archive"
done
until kubectl --kubeconfig kubeconfig --cache-dir /run/kubectl get --raw /readyz >/dev/null 2>&1; do sleep 1; done
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --controllers daemonset,serviceaccount,nodelifecycle
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip "$address"
touch ready
wait -n
