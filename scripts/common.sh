# What the scripts in this folder share. It moves to the root of the checkout.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# Runs a command, and shows what it printed only if it fails.
quietly() {
    "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2 && fail "this failed: $*"; }
}

# Makes folder $1 a new Git repository of the working tree, edits included, with no build output.
snapshot() {
    local excludes
    excludes=$(git rev-parse --git-path info/exclude 2>/dev/null || echo /dev/null)
    local git=(git --git-dir="$scratch/snapshot.git" -c core.excludesFile="$excludes"
        -c user.name=snapshot -c user.email= -c commit.gpgSign=false -c core.hooksPath=/dev/null)
    quietly git init --bare "$scratch/snapshot.git"
    quietly "${git[@]}" --work-tree=. add --all
    quietly "${git[@]}" --work-tree=. commit --message=Snapshot
    quietly git clone "$scratch/snapshot.git" "$1"
    rm -rf "$scratch/snapshot.git"
}

check_size() {
    local bytes
    bytes=$(stat --format=%s "$1")
    [ "$bytes" -le 5000000 ] || fail "$(basename "$1") has $bytes bytes, and the most is 5 MB"
}

# Installs xpuruntime from URL $2 into a new environment of Python $1, outside the checkout, and
# runs the README's program and the demo there. Only with EXTRA set (cu12 or cu13) is a GPU used.
try_install() (
    home=$(mktemp -d -p "$scratch")
    quietly "$1" -m venv "$home/venv"
    cd "$home"
    unset PYTHONPATH XPURUNTIME_SEARCH_PATH
    export XPURUNTIME_CACHE_DIR=$home/cache XPURUNTIME_DEVICE=${EXTRA:+cuda}
    : "${XPURUNTIME_DEVICE:=cpu}"
    quietly venv/bin/python -m pip install "${EXTRA:+xpuruntime[$EXTRA] @ }$2"

    cp -r "$root/examples" .
    # shellcheck disable=SC2016 # the backticks are Markdown's
    sed -n '/^<!-- needs:/,/^```$/d; /^```python$/,/^```$/{/^```/!p}' "$root/README.md" >program.py
    printed=$(venv/bin/python program.py)
    if [ -z "$printed" ] || [ "$printed" != "$(sed -n 's/^ *print(.*)  # //p' program.py)" ]; then
        fail "the README's program printed '$printed', which is not what its comments say"
    fi
    quietly venv/bin/python examples/file_histogram.py
    quietly venv/bin/python -m pip check
    echo "installs and runs on $XPURUNTIME_DEVICE: $2"
    rm -rf "$home"
)

# Makes the conda-forge environment .conda/$1 with the packages that follow, unless it has them.
conda_environment() {
    local prefix=$root/.conda/$1 micromamba=${MAMBA_EXE:-micromamba}
    shift
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || return 0
    command -v "$micromamba" >/dev/null || fail "micromamba was not found. It fetches the Pythons" \
        "and the compiler of portable wheels. Install it (https://mamba.readthedocs.io) or" \
        "set MAMBA_EXE to its path. For a wheel that only has to run here, use 'make wheel'."
    rm -rf "$prefix"
    quietly "$micromamba" create --yes --prefix "$prefix" --override-channels -c conda-forge "$@"
    echo "$*" >"$prefix/.packages"
}

# Sets python to conda-forge's CPython $1, in the build that has the GIL.
conda_python() {
    conda_environment "python$1" "python=$1" "python_abi=$1=*_cp${1/./}" pip
    python=$root/.conda/python$1/bin/python
}

# Sets portable_cc to a C compiler whose output needs no glibc newer than this.
glibc=2.28
portable_toolchain() {
    conda_environment toolchain gcc_impl_linux-64=14 "sysroot_linux-64=$glibc" patchelf python=3.12 pip
    toolchain=$root/.conda/toolchain/bin
    portable_cc=$toolchain/x86_64-conda-linux-gnu-gcc
}
