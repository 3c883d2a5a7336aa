# shellcheck shell=bash
# `need PROGRAM [--debian PACKAGE] [--conda PACKAGE] [--pypi PACKAGE]` puts a program on PATH, from
# the first source that has it. All but Debian's packages go into the user's cache folder. A name may
# end in a version, as `redis-server-8` does, to stand beside another version of the program.

tools="${WEIR_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/weir-tools}"
export PATH="$PATH:/usr/sbin:$tools/bin"

have() { command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

from_debian() {
  have apt-get || return 1
  [ -n "${apt_is_fresh:-}" ] || as_root apt-get update -qq || return 1
  apt_is_fresh=yes
  apt-cache show "$1" >/dev/null 2>&1 || return 1
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
}

from_conda() {
  local installer
  installer=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  "$installer" create -y -q -p "$tools/$2" --override-channels -c conda-forge "$1" >/dev/null &&
    ln -sf "$tools/$2/bin/${2%-[0-9]*}" "$tools/bin/$2"
}

from_pypi() {
  python3 -c 'import ensurepip' 2>/dev/null || from_debian python3-venv || return 1
  python3 -m venv "$tools/$2" && "$tools/$2/bin/pip" install -q "$1" && ln -sf "$tools/$2/bin/$2" "$tools/bin/$2"
}

need() {
  local program=$1 sources="${*:2}"
  shift
  have "$program" && return
  echo "installing $program" >&2
  mkdir -p "$tools/bin"
  while [ $# -gt 0 ]; do
    "from_${1#--}" "$2" "$program" && have "$program" && return
    shift 2
  done
  echo "error: cannot install $program ($sources); put it on PATH, or install micromamba" >&2
  return 1
}
