# Makes vmlinuz and base.cpio in the current folder, from Debian's packages for
# architecture $1 and the kernel that package $2 depends on. apt works on lists of
# its own here, so nothing is installed and the host's dpkg is left alone.
arch=$1 metapackage=$2

# Each comes with those that it depends on.
modules='virtio_pci virtio_net veth bridge tun 8021q bonding wireguard ip_gre ifb dummy
	mpls_router mpls_iptunnel mpls_gso sch_mqprio
	sch_ingress sch_fq sch_fq_codel sch_cake sch_htb sch_tbf sch_netem tcp_bbr
	cls_bpf cls_matchall cls_u32 act_police act_gact act_mirred'
programs='busybox-static iproute2 ethtool iperf3 iputils-ping wireguard-tools xdp-tools'

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch"/{lists/partial,archives/partial,kernel,root/{dev,proc,sys,tmp,run,var,sbin,lib/modules}}
apt=(-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o Debug::NoLocking=true
	-o "Dir::State::Lists=$scratch/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$scratch")

# A third party's source may lack this architecture; a missing kernel shows below.
apt-get "${apt[@]}" update || true
image=$(apt-cache "${apt[@]}" depends "$metapackage" | awk '$1 == "Depends:" && $2 ~ /^linux-image/ { print $2 }')
apt-get "${apt[@]}" install --download-only --no-install-recommends --yes $programs
(cd "$scratch" && apt-get "${apt[@]}" download "${image:?no kernel behind $metapackage}")
(cd "$scratch" && apt-get "${apt[@]}" download containernetworking-plugins)

dpkg-deb --fsys-tarfile "$scratch"/containernetworking-plugins_*.deb |
	tar --extract --directory "$scratch/root" ./usr/lib/cni/{bridge,ptp,host-local,bandwidth}
for package in "$scratch"/archives/*.deb; do
	dpkg-deb --extract "$package" "$scratch/root"
done
rm -rf "$scratch"/root/usr/{share,lib/*/{gconv,perl-base}}

dpkg-deb --extract "$scratch"/linux-image-*.deb "$scratch/kernel"
into=$scratch/root/lib/modules/${image#linux-image-}
mkdir "$into"
take_module() {
	local found needed
	found=$(find "$scratch/kernel" -name "${1//[-_]/[-_]}.ko*")
	# One that is not found is built into this kernel.
	if [ -z "$found" ] || [ -e "$into/$1.ko" ]; then return; fi
	xzcat --force "$found" >"$into/$1.ko"
	for needed in $(grep -azoP '^depends=\K.*' "$into/$1.ko" | tr ',\0' '  '); do
		take_module "$needed"
	done
}
for module in $modules; do
	take_module "$module"
done

(cd "$scratch/root" && find . | cpio --quiet --create --format=newc --owner=0:0) >base.cpio
cp "$scratch"/kernel/boot/vmlinuz-* vmlinuz
