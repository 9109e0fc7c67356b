# shellcheck shell=bash
# QEMU and debootstrap, unpacked from Debian's packages into the cache. Installing QEMU could remove other packages.
: "${cache:?}"
unpacked=$cache/unpacked
# Without tsc=reliable, one stall of the emulator makes the guest change to a far slower clock.
# shellcheck disable=SC2034 # for those who call emulate
kernel_options='root=/dev/vda rw console=ttyS0 mitigations=off tsc=reliable nowatchdog audit=0 apparmor=0 init_on_alloc=0'

fetch_emulator() {
  [ ! -d "$unpacked" ] || return 0
  say "fetching QEMU and debootstrap"
  local scratch=$unpacked.new deb
  rm -rf "$scratch"
  mkdir -p "$scratch/archives/partial"
  apt-get update -qq
  apt-get install -qq --download-only --reinstall --no-install-recommends -o "Dir::Cache::archives=$scratch/archives" \
    -o APT::Sandbox::User=root qemu-system-x86 qemu-system-common qemu-system-data seabios debootstrap >/dev/null
  for deb in "$scratch"/archives/*.deb; do dpkg-deb -x "$deb" "$scratch"; done
  rm -r "$scratch/archives"
  mv "$scratch" "$unpacked"
}

# One plain CPU is the cheapest to emulate: two spend their time waiting for each other. With -cpu max, QEMU 7.2 also
# computes VAES wrongly, which spoils every second AES block.
emulate() { # QEMU'S ARGUMENTS...
  local libraries=lib/x86_64-linux-gnu
  LD_LIBRARY_PATH=$unpacked/usr/$libraries:$unpacked/$libraries QEMU_MODULE_DIR=$unpacked/usr/$libraries/qemu \
    "$unpacked/usr/bin/qemu-system-x86_64" -L "$unpacked/usr/share/qemu" -L "$unpacked/usr/share/seabios" \
    -nodefaults -display none -accel tcg,thread=single -cpu Westmere -smp 1 "$@"
}
