# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # tests/guest/run and scripts/debian.sh share these variables.
# The kernels that a guest can boot, their emulators, and the programs of another architecture.

# Sets what sets one kernel apart.
choose_kernel() {
  series=${1%%-*} architecture=amd64 suite=$release get_kernel=fetch_kernel recipe=''
  [[ $1 != *-arm64* ]] || architecture=arm64
  case $1 in
    5.10 | 5.10-arm64) suite=bullseye metapackage=linux-image-$architecture ;;
    6.1 | 6.1-arm64) metapackage=linux-image-$architecture ;;
    6.1-rt) metapackage=linux-image-rt-amd64 ;;
    6.1-debug) get_kernel=build_kernel recipe=-$(cksum <"$here/debug.config" | cut -d ' ' -f 1) ;;
    6.12) suite=trixie metapackage=linux-image-amd64 ;;
    6.12-arm64-16k) suite=trixie metapackage=linux-image-arm64-16k ;;
    newest) suite=trixie-backports metapackage=linux-image-amd64 ;;
    *) return 1 ;;
  esac
}

# Unpacks the kernel into $1, with the modules that the root filesystem needs in loading order.
fetch_kernel() {
  local package version parts module index=100
  needs() { in_suite "$suite" "$architecture" apt-cache depends "$1" | awk -v name="$2" '$1 == "Depends:" && $2 ~ name { print $2 }'; }
  package=$(needs "$metapackage" '^linux-image-[0-9]')
  [[ $package == "linux-image-$series".* || ($series == newest && -n $package) ]] ||
    fail "apt offers no Linux $series; this needs Debian 12's sources and an apt-get update"
  echo "Fetching $package"
  version=${package#linux-image-}
  # Newer kernels come in several packages.
  mapfile -t parts < <(needs "$package" '^linux-(binary|modules)-[0-9]')
  make_root "$1/root"
  unpack "$suite" "$architecture" "$1/root" "$package" "${parts[@]}"
  mkdir "$1/early"
  cp "$(find "$1/root" -type f -name 'vmlinuz*' | head -n 1)" "$1/vmlinuz"
  depmod -b "$1/root" "$version"
  for module in virtio_pci virtio_blk 9pnet_virtio 9p overlay crc32c_generic ext4; do
    modprobe -d "$1/root" -S "$version" --quiet --show-depends "$module" || true
  done | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
      xz -dcf "$module" >"$1/early/$index.ko"
      index=$((index + 1))
    done
}

# Builds one from Debian's source that has only what debug.config asks for, and no modules.
build_kernel() {
  local settings
  settings=$(realpath "$here/debug.config")
  echo "Building Linux $series with lockdep and KASAN"
  unpack "$suite" "$architecture" "$1/package" "linux-source-$series"
  mkdir -p "$1"/{source,early,root/lib/modules}
  tar -xf "$1/package/usr/src/linux-source-$series.tar.xz" --strip-components=1 -C "$1/source"
  make -s -C "$1/source" KCONFIG_ALLCONFIG="$settings" allnoconfig
  ! grep '^CONFIG' "$settings" | grep -vxFf "$1/source/.config" || fail "the kernel did not take the settings above"
  make -s -C "$1/source" -j "$(nproc)" bzImage
  cp "$1/source/arch/x86/boot/bzImage" "$1/vmlinuz"
  rm -r "$1/package" "$1/source"
}

# Before version 8.1, QEMU now and then runs stale code in a kernel that patches itself.
fetch_emulator() {
  echo "Fetching QEMU from $release-backports"
  unpack "$release-backports" "$(dpkg --print-architecture)" "$1" "$emulator_package" qemu-system-data
  cp -rn /usr/share/seabios/. "$1/usr/share/qemu/"
  "$1/usr/bin/$emulator_name" --version >/dev/null
}

find_emulator() {
  local emulator_name=qemu-system-x86_64 emulator_package=qemu-system-x86 version home
  [[ $architecture == amd64 ]] || emulator_name=qemu-system-aarch64 emulator_package=qemu-system-arm
  version=$("$emulator_name" --version 2>/dev/null | sed -n '1s/.*version \([0-9.]*\).*/\1/p') || true
  if printf '%s\n' 8.1 "$version" | sort --version-sort --check=quiet; then
    command -v "$emulator_name"
  else
    home=$(cached "$emulator_package" fetch_emulator)
    echo "$home/usr/bin/$emulator_name"
  fi
}

# What the tests run besides kprof. It is laid over the host's files.
fetch_programs() {
  local packages
  echo "Fetching Debian's basic programs for $architecture"
  mapfile -t packages < <(with_dependencies "$release" "$architecture" \
    bash dash coreutils util-linux mount grep sed procps iproute2 kmod busybox-static python3-minimal g++)
  make_root "$1"
  unpack "$release" "$architecture" "$1" "${packages[@]}"
  rm -r "${1:?}/etc"
}
