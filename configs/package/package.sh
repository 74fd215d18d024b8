#!/bin/sh
# Writes the .deb, the .rpm and the tarball to $BUILD/dist. `make package` runs
# it from the top of the checkout, with BUILD, VERSION, ARCH and NFPM set.
set -eu
umask 022

build=$(readlink -f "$BUILD")
here=$PWD/configs/package
stage=$build/stage
rm -rf "$stage" "$build/dist"
mkdir -p "$build/dist"

# The packages need at least the C library that they were built with.
GLIBC=$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)
export GLIBC

# system_package FORMAT LIBDIR; an empty LIBDIR is where this host's OpenSSL looks.
system_package() {
	PREFIX=/usr DESTDIR=$stage/$1/root LIBDIR=$2 "$here/install.sh"
	gzip -9n "$stage/$1"/root/usr/share/man/man1/*
	cp "$here"/*install "$here"/*remove "$stage/$1"
	(cd "$stage/$1" && "$NFPM" package --config "$here/nfpm.yaml" --packager "$1" --target "$build/dist")
}
system_package deb "/usr/lib/$(${CC:-cc} -print-multiarch)"
system_package rpm /usr/lib64

# The tarball has what install.sh takes from a built checkout.
name=p11accel-$VERSION-linux-$ARCH
mkdir -p "$stage/$name/build"
cp -R "$build/bin" "$build/lib" "$stage/$name/build"
cp -R --parents LICENSE configs docs ipc/remote/v1/remote.proto "$stage/$name"
find "$stage/$name" -name '*.go' -delete
ln -s configs/package/install.sh "$stage/$name/install.sh"
tar -C "$stage" --owner=0 --group=0 --sort=name -czf "$build/dist/$name.tar.gz" "$name"
echo "created package: $build/dist/$name.tar.gz"
rm -rf "$stage"
