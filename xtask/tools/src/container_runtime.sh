#!/bin/sh
# Unpacks containerd, runc and a static busybox from Debian into PREFIX/bin, installing nothing.
# Usage: container_runtime.sh PREFIX
set -eu
prefix=$1
mkdir -p "$prefix/bin" "$prefix/work/lists/partial" "$prefix/work/cache/archives/partial"
cd "$prefix/work"

# The machine's own mirror. NRI needs containerd 1.7, which is in trixie and runs on bookworm too.
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | head -n 1)
echo "deb $mirror trixie main" >sources.list
echo "deb $mirror bookworm main" >>sources.list
apt() {
    apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- \
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o APT::Sandbox::User=root "$@"
}
apt update
apt download containerd/trixie runc/bookworm busybox-static/bookworm
for package in *.deb; do
    dpkg-deb -x "$package" files
done
for program in containerd containerd-shim-runc-v2 ctr runc busybox; do
    cp "$(find files -type f -name "$program" -path '*bin/*' | head -n 1)" "$prefix/bin/"
done
cd "$prefix" && rm -r work
