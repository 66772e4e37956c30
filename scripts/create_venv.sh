#!/bin/sh
# Create a virtual environment with the Python version in .python-version. Usage: create_venv.sh VENV_DIRECTORY
# $PYTHON names an interpreter to try first. A downloaded interpreter is installed under .python/.
set -eu
venv_directory=$1
version=$(cat .python-version)
install_directory=$PWD/.python

is_supported() {
    "$1" -c "import ensurepip, sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

# Exit successfully after creating the environment with the first supported interpreter among the arguments.
try_interpreters() {
    for interpreter in "$@"; do
        if is_supported "$interpreter"; then
            "$interpreter" -m venv --clear "$venv_directory"
            exit 0
        fi
    done
}

download_with_uv() {
    echo "Installing Python $version with uv"
    "$1" python install --quiet --no-bin --install-dir "$install_directory" "$version" 2>/dev/null || return 0
    try_interpreters "$install_directory"/*/bin/python3
}

[ -x "$venv_directory/bin/pip" ] && is_supported "$venv_directory/bin/python" && exit 0
try_interpreters "${PYTHON:-}" "python$version" python3 "$install_directory"/*/bin/python3

if command -v uv >/dev/null; then
    try_interpreters "$(uv python find --system "$version" 2>/dev/null)"
    download_with_uv uv
fi

for conda in micromamba mamba conda; do
    if command -v $conda >/dev/null; then
        echo "Installing Python $version from conda-forge"
        $conda create --yes --quiet --prefix "$install_directory/conda" --override-channels --channel conda-forge \
            "python=$version" >/dev/null && try_interpreters "$install_directory/conda/bin/python3"
    fi
done

if ! command -v uv >/dev/null && python3 -m pip install --quiet --target "$install_directory/uv" uv 2>/dev/null; then
    download_with_uv "$install_directory/uv/bin/uv"
fi

echo "Python $version is required and could not be downloaded: install python$version with its venv module, then run make again." >&2
exit 1
