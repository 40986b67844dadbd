# Sourced by the scripts: folders, messages and Debian packages.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

root=$(cd -P "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=${EWALD_BUILD_DIR:-$root/build}
cache=${EWALD_CACHE:-${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/ewald}
python_env=$cache/python-1 # The Python that the module is built for, and tested with.
jobs=${EWALD_JOBS:-$(nproc)}

say() { printf '%s\n' "$*" >&2; }
die() {
  say "$(basename "$0"): $*"
  exit 1
}

# Prints the CUDA Toolkit's folder, or nothing. EWALD_CUDA=off hides it.
cuda_root() {
  [ "${EWALD_CUDA:-on}" != off ] || return 0
  local nvcc
  for nvcc in "${CUDACXX:-}" "$(command -v nvcc || true)" /usr/local/cuda/bin/nvcc; do
    if [ -x "$nvcc" ]; then
      dirname "$(dirname "$(readlink -f "$nvcc")")"
      return
    fi
  done
}

# Prints a Python that has numpy and h5py: Debian's packages serve only Debian's own interpreter.
find_python() {
  local python
  for python in python3 /usr/bin/python3; do
    if "$python" -c 'import numpy, h5py' 2>/dev/null; then
      command -v "$python"
      return
    fi
  done
  return 1
}

is_debian() { command -v apt-get >/dev/null && grep -qsx 'ID=debian' /etc/os-release; }

# Installs those of the named Debian packages that are missing, or names them and stops.
need_packages() {
  local package missing=() as_root=()
  for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" != 0 ]; then
    sudo -n true 2>/dev/null ||
      die "packages are missing, and installing them needs root. Run: sudo apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

# Installs those of the named PyPI packages, each NAME==VERSION, that the module's Python lacks.
need_python_packages() {
  local package missing=()
  for package; do
    [ -e "$python_env/.has-$package" ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "Installing ${missing[*]} into $python_env"
  [ -x "$python_env/bin/pip" ] || "$(find_python)" -m venv --system-site-packages "$python_env" >&2 || return
  "$python_env/bin/pip" install -q "${missing[@]}" >&2 || return
  for package in "${missing[@]}"; do touch "$python_env/.has-$package"; done
}

# Runs a command with its output in a log, which is shown only if it fails.
logged() {
  local log=$1
  shift
  "$@" >>"$log" 2>&1 || {
    tail -n 30 "$log" >&2
    die "'$1' failed; the whole log is $log"
  }
}
