# Sourced by the scripts beside it. `use_environment EXTRAS` makes sure that a virtual environment holds this
# checkout with those extras, and puts it first on PATH. It is .venv, or $CAFFEPY_VENV.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
  echo "$0: $*" >&2
  exit 1
}

find_python() {
  for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo "$candidate" && return
  done
  fail "needs Python 3.11 or newer; install it, or name it in \$PYTHON"
}

use_environment() {
  local extras=$1 venv=${CAFFEPY_VENV:-$root/.venv} python
  command -v "${CXX:-c++}" >/dev/null || fail "needs a C++ compiler; install g++, or name one in \$CXX"
  if [ ! -x "$venv/bin/pip" ]; then
    python=$(find_python)
    echo "Making a virtual environment in $venv"
    "$python" -m venv "$venv"
  fi
  local stamp="$venv/installed-$extras" wanted
  wanted="$root $(cksum <"$root/pyproject.toml")"
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing caffepy[$extras]"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root[$extras]"
    echo "$wanted" >"$stamp"
  fi
  export VIRTUAL_ENV=$venv PATH="$venv/bin:$PATH"
}
