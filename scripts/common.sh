# Sourced by the other scripts: installs what is missing, and builds.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The tests start hundreds of interpreters, and each would compile Keras and its backends anew.
unset PYTHONDONTWRITEBYTECODE

venv=$PWD/.venv
peers=$PWD/build/peers
build_packages=(g++ cmake ninja-build ccache git libhwy-dev libmsgpack-cxx-dev libxbyak-dev libxxhash-dev python3-dev
  python3-venv dataset-fashion-mnist)

step() { printf '\n== %s\n' "$*"; }

# Prints the comment at the top of the script.
usage() {
  sed -n '1d; /^#/!q; s/^# \?//p' "scripts/$(basename "$0")" >&2
  exit 2
}

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Make sure that it has the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  step "Installing ${missing[*]}"
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs Stoker, and any further requirements given, into .venv. A second build is incremental.
install_stoker() {
  step "Building Stoker"
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  "$venv/bin/pip" install -q -r scripts/requirements-build.txt "$@"
  rm -rf build/wheel
  "$venv/bin/python" -m build --wheel --no-isolation --outdir build/wheel -Cbuild-dir=build/release \
    -Ccmake.define.STOKER_UNITY="${STOKER_UNITY:-ON}" -Ccmake.define.STOKER_WERROR="${werror:-OFF}" \
    -Ccmake.define.STOKER_BUILD_SERVE=ON >build.log 2>&1 || { cat build.log; rm build.log; return 1; }
  rm build.log
  "$venv/bin/pip" install -q build/wheel/*.whl
  "$venv/bin/pip" install -q --force-reinstall --no-deps build/wheel/*.whl
}

require_micromamba() {
  command -v micromamba >/dev/null && return
  echo "This needs micromamba, which is not on the path. Install it, and try again." >&2
  return 1
}

conda_platform() { echo "linux-${1#x86_}"; }

# conda_environment FOLDER ARGUMENT ...: makes it, unless it was already made with these arguments.
conda_environment() {
  [ "$(cat "$1/.arguments" 2>/dev/null)" != "$*" ] || return 0
  rm -rf "$1"
  micromamba create --quiet --yes --override-channels --channel conda-forge --no-pyc --prefix "$@" >/dev/null
  echo "$*" >"$1/.arguments"
}

# python_environment FOLDER ARCH VERSION: FOLDER/bin/run-python starts it, under QEMU if it is another processor's.
python_environment() {
  local platform processor= libraries=() launcher='-a "$0"'
  platform=$(conda_platform "$2")
  if [ "$2" != "$(uname -m)" ]; then
    install_system_packages qemu-user
    libraries=("sysroot_$platform=2.28")
    # The oldest 64-bit Arm. On QEMU's default, which has SME, NumPy's own matrix products are wrong.
    [ "$2" != aarch64 ] || processor="-cpu cortex-a53"
    launcher="qemu-$2 $processor -L '$1/$2-conda-linux-gnu/sysroot' -0 \"\$0\""
  fi
  conda_environment "$1" --platform "$platform" "python=$3" "${libraries[@]}"
  # Python takes the launcher's name for its own, so the Pythons that it starts are emulated too.
  printf '#!/usr/bin/env bash\nexec %s %q "$@"\n' "$launcher" "$1/bin/python" >"$1/bin/run-python"
  chmod +x "$1/bin/run-python"
}

# Each in a folder of its own, to be put first on PYTHONPATH. They need nothing that the newest does not.
install_older_keras() {
  local requirement folder
  for requirement in $(<scripts/requirements-older-keras.txt); do
    folder=build/keras/${requirement#keras==}
    [ -d "$folder" ] || "$venv/bin/pip" install -q --no-deps --no-compile --target "$folder" "$requirement"
  done
}

# Keras 3.16 ships no tests.
keras_suite() { PYTHONPATH=$PWD/build/keras/3.15.1 "$peers/bin/python" tests/keras_suite/run.py "$@"; }

# A second environment, so that the first proves that Stoker needs neither TensorFlow nor PyTorch.
install_beside_other_frameworks() {
  "$venv/bin/pip" install -q uv
  [ -x "$peers/bin/python" ] || "$venv/bin/uv" venv -q --python "$venv/bin/python" "$peers"
  "$venv/bin/uv" pip install -q --python "$peers" --reinstall-package stoker -r scripts/requirements-keras.txt build/wheel/*.whl
}
