#!/bin/sh
# Make sure that Spark will find Java 17 or later. Usage: ensure_java.sh INSTALL_DIRECTORY
set -eu
install_directory=$1

is_supported_java() {
    version=$("$1" -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p' | head -n 1)
    [ "${version:-0}" -ge 17 ]
}

# The same search order as absa_jobs.spark.java.find_java.
java=$(PATH="$install_directory/bin${JAVA_HOME:+:$JAVA_HOME/bin}:$PATH" command -v java || true)
[ -n "$java" ] && is_supported_java "$java" && exit 0

for conda in micromamba mamba conda; do
    if command -v $conda >/dev/null; then
        echo "Installing OpenJDK from conda-forge into $install_directory"
        $conda create --yes --quiet --prefix "$PWD/$install_directory" \
            --override-channels --channel conda-forge 'openjdk>=17,<22' && exit 0
    fi
done

if command -v apt-get >/dev/null; then
    echo "Installing OpenJDK with apt-get"
    if [ "$(id -u)" -eq 0 ]; then sudo=; else sudo=sudo; fi
    $sudo apt-get update -qq
    $sudo apt-get install -y -qq openjdk-17-jre-headless || $sudo apt-get install -y -qq openjdk-21-jre-headless
    for java_home in /usr/lib/jvm/java-17-openjdk-* /usr/lib/jvm/java-21-openjdk-*; do
        is_supported_java "$java_home/bin/java" && rm -rf "$install_directory" &&
            ln -s "$java_home" "$install_directory" && exit 0
    done
fi

echo "Spark needs Java 17 or later. Install OpenJDK (or micromamba, which can fetch it), then run make again." >&2
exit 1
