# shellcheck shell=bash
# Packages of any Debian suite and architecture, with lists of their own, so that the machine's
# sources stay as they are.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/kprof/guest
# shellcheck disable=SC2016,SC2034 # apt expands these.
read -r mirror release < <(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Label: Debian' | sort | head -n 1)

# in_suite SUITE ARCHITECTURE apt-get|apt-cache [ARGUMENT]...
in_suite() {
  local home=$cache/apt/$1-$2
  local options=(-o APT::Sandbox::User="$(id -un)" -o APT::Architecture="$2" -o APT::Architectures="$2"
    -o Dir::Cache="$home" -o Dir::State::Lists="$home/lists" -o Dir::State::status=/dev/null
    -o Dir::Etc::SourceList="$home/sources.list" -o Dir::Etc::SourceParts=- -o Acquire::Languages=none)
  if [[ -z $(find "$home/updated" -mmin -600 2>/dev/null) ]]; then
    mkdir -p "$home/lists/partial"
    echo "deb $mirror $1 main" >"$home/sources.list"
    apt-get -qq "${options[@]}" update >&2 || return
    touch "$home/updated"
  fi
  "$3" "${options[@]}" "${@:4}"
}

# unpack SUITE ARCHITECTURE DIRECTORY PACKAGE...
unpack() (
  local package
  mkdir -p "$3/packages" && cd "$3/packages" || exit
  in_suite "$1" "$2" apt-get -qq download "${@:4}" >&2 || exit
  for package in ./*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C .. || exit
  done
  cd .. && rm -r packages
)

# with_dependencies SUITE ARCHITECTURE PACKAGE...
with_dependencies() {
  in_suite "$1" "$2" apt-get --simulate --no-install-recommends install "${@:3}" | awk '$1 == "Inst" { print $2 }'
}

# An empty root whose /bin and /lib lead into /usr, as the host's do.
make_root() {
  mkdir -p "$1"/usr/{bin,sbin,lib}
  ln -s usr/bin usr/sbin usr/lib "$1/"
}

# cached NAME FUNCTION: has the function fill a directory, once, and prints its path.
cached() (
  set -e
  mkdir -p "$cache"
  exec 9>"$cache/$1.lock"
  flock 9
  if [[ ! -d $cache/$1 ]]; then
    rm -rf "$cache/$1.partial"
    "$2" "$cache/$1.partial" >&2
    mv "$cache/$1.partial" "$cache/$1"
  fi
  echo "$cache/$1"
)
