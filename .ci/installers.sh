# For the scripts in setup/, which source this in a subshell with `home` set to a folder of their own.
mkdir -p "$home"
exec 9>"$TAILFOLD_TEST_TOOLS/lock"
flock 9

# once FOLDER INSTALLER PACKAGE...: skipped when these very packages are there already.
once() {
  local folder=$1 installer=$2
  shift 2
  [ "$(cat "$folder/.installed" 2>/dev/null)" = "$*" ] && return
  rm -rf "$folder"
  "$installer" "$folder" "$@"
  echo "$*" >"$folder/.installed"
}
from_conda() { micromamba create -q -y -c conda-forge -p "$@" >/dev/null; }
from_npm() { PATH=$node/bin:$PATH npm install --loglevel=error --no-audit --no-fund --ignore-scripts --prefix "$@"; }
from_pypi() { python3 -m venv "$1" && "$1/bin/pip" install -qq --disable-pip-version-check --no-compile "${@:2}"; }

if ! command -v ip >/dev/null || ! command -v git >/dev/null; then
  apt-get update -qq && apt-get install -y -qq iproute2 git
fi
node=$TAILFOLD_TEST_TOOLS/agents/node # pi wants a newer one than Debian's
once "$node" from_conda nodejs=26.10.0
