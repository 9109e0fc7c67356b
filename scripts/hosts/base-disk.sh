# shellcheck shell=bash
# The disk that every guest starts from: Debian 13, the real programs, and their images in containerd's store.
: "${cache:?}" "${tools:?}" "${parts:?}" "${unpacked:?}"
base=$cache/base

debian_packages=systemd,systemd-sysv,udev,dbus,kmod,iproute2,iptables,conntrack,procps,sudo,curl,openssh-server
debian_packages+=,containerd,runc,containernetworking-plugins,initramfs-tools,linux-image-cloud-amd64

version_of() { "$1" --version | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | sed -n 1p; }
kubernetes_version() { version_of "$tools/kubernetes-1.34/kube-apiserver"; }
etcd_image() { echo "registry.k8s.io/etcd:$(version_of "$tools/etcd-3.5/etcd")-0"; }

# Kept apart from the base disk, so that a change to the guests' files downloads nothing.
fetch_debian() {
  debian=$cache/debian-$(cksum <<<"$debian_packages" | cut -d' ' -f1).tar
  [ ! -f "$debian" ] || return 0
  say "installing Debian into a folder"
  local root=$cache/debian.new mirror
  # shellcheck disable=SC2016 # apt expands this, not the shell
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian/?$' | sed -n 1p)
  rm -rf "$cache"/debian*
  # A small initramfs saves much of an emulated boot.
  printf 'MODULES=list\n' | install -D -m 644 /dev/stdin "$root/etc/initramfs-tools/conf.d/guest"
  printf '%s\n' virtio_pci virtio_blk ext4 | install -D -m 644 /dev/stdin "$root/usr/share/initramfs-tools/modules.d/guest"
  DEBOOTSTRAP_DIR=$unpacked/usr/share/debootstrap unshare --mount "$unpacked/usr/sbin/debootstrap" \
    --variant=minbase --include="$debian_packages" trixie "$root" "$mirror" >"$cache/debootstrap.log" 2>&1 ||
    fail "debootstrap failed: see $cache/debootstrap.log"
  rm "$root"/var/cache/apt/archives/*.deb
  tar -cf "$root.tar" -C "$root" .
  mv "$root.tar" "$debian"
  rm -rf "$root"
}

# Packs programs with the guest's C library, so that no image registry is needed. The first is the entry point.
make_image() { # ROOT TAG PROGRAM...
  local root=$1 tag=$2 image
  shift 2
  image=$root/images/$(basename "$1")
  mkdir -p "$image"/layer/{usr/local/bin,lib/x86_64-linux-gnu,lib64,tmp}
  cp "$@" "$image/layer/usr/local/bin/"
  cp -L "$root"/usr/lib/x86_64-linux-gnu/lib{c.so.6,resolv.so.2,pthread.so.0,dl.so.2} "$image/layer/lib/x86_64-linux-gnu/"
  cp "$root/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" "$image/layer/lib64/"
  tar -cf "$image/layer.tar" -C "$image/layer" .
  jq -n --arg program "$(basename "$1")" --arg layer "$(sha256sum <"$image/layer.tar" | cut -d' ' -f1)" '{
    architecture: "amd64", os: "linux", config: {Env: ["PATH=/usr/local/bin"], Entrypoint: [$program]},
    rootfs: {type: "layers", diff_ids: ["sha256:" + $layer]}}' >"$image/config.json"
  jq -n --arg tag "$tag" '[{Config: "config.json", RepoTags: [$tag], Layers: ["layer.tar"]}]' >"$image/manifest.json"
  tar -cf "$image.tar" -C "$image" manifest.json config.json layer.tar
  rm -r "$image"
}

add_images() { # ROOT
  local root=$1 version pause program
  version=v$(kubernetes_version)
  pause=$("$tools/kubernetes-1.34/kubeadm" config images list --kubernetes-version "$version" | grep /pause:)
  sed -i "s|PAUSE_IMAGE|$pause|" "$root/etc/containerd/config.toml"
  cc -x c -O -o "$root/tmp/pause" - <<<'int pause(void); int main(void) { for (;;) pause(); }'
  make_image "$root" "$pause" "$root/tmp/pause"
  for program in "$tools"/kubernetes-1.34/kube-{apiserver,controller-manager} "$tools/node-1.34/kube-scheduler"; do
    make_image "$root" "registry.k8s.io/$(basename "$program"):$version" "$program"
  done
  make_image "$root" "$(etcd_image)" "$tools"/etcd-3.5/{etcd,etcdctl}
}

add_login() { # ROOT FOLDER
  ssh-keygen -q -t ed25519 -N '' -C guests -f "$2/login-key"
  install -D -m 600 "$2/login-key.pub" "$1/root/.ssh/authorized_keys"
  echo "* $(cut -d' ' -f1,2 "$1/etc/ssh/ssh_host_ed25519_key.pub")" >"$2/known_hosts"
}

base_recipe() {
  { kubernetes_version && etcd_image && find "$parts/base-disk.sh" "$parts/guest" -type f | sort | xargs -d '\n' cat; } | cksum
}

build_base_disk() {
  [ "$(cat "$base/recipe" 2>/dev/null)" != "$(base_recipe)" ] || return 0
  fetch_debian
  say "building the base disk"
  local root=$base/root
  rm -rf "$base"
  mkdir -p "$root"
  tar -xf "$debian" -C "$root"
  cp -r "$parts/guest/." "$root/"
  cp "$tools"/{kubernetes-1.34/kubeadm,node-1.34/{kubelet,kubectl},etcd-3.5/{etcd,etcdctl}} "$root/usr/local/bin/"
  add_images "$root"
  add_login "$root" "$base"
  rm -f "$root/etc/hostname" "$root/var/lib/dbus/machine-id"
  truncate -s 0 "$root/etc/machine-id" "$root/etc/resolv.conf"
  systemctl --root "$root" --quiet enable systemd-networkd{,-wait-online} systemd-network-generator
  systemctl --root "$root" --quiet disable containerd
  systemctl --root "$root" --quiet mask getty.target serial-getty@ttyS0 \
    {apt-daily,apt-daily-upgrade,dpkg-db-backup,fstrim}.timer
  cp "$root"/boot/vmlinuz-* "$base/kernel"
  cp "$root"/boot/initrd.img-* "$base/initrd"
  mkfs.ext4 -q -d "$root" "$base/disk" 8G >/dev/null
  rm -rf "$root"

  say "importing the images, in a first boot"
  emulate -m 1G -no-reboot -kernel "$base/kernel" -initrd "$base/initrd" -serial "file:$base/console" \
    -drive "file=$base/disk,format=raw,if=virtio,cache=unsafe" \
    -append "${kernel_options:?} systemd.unit=import-images.service"
  grep -q 'all images are imported' "$base/console" || fail "the images were not imported: see $base/console"
  base_recipe >"$base/recipe"
}
