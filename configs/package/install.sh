#!/bin/sh
# Installs p11accel from a built checkout or from the tarball, and keeps any
# configuration that is there. It reads:
#
#   PREFIX    /usr/local by default. With that or /usr, the configuration goes in
#             /etc and the libraries where OpenSSL and p11-kit look. With any
#             other, nothing is written outside it.
#   DESTDIR   a staging folder, put before every path
#   LIBDIR    the folder for engines-3, ossl-modules and pkcs11
set -eu
umask 022

prefix=${PREFIX:-/usr/local}
prefix=${prefix%/}
dest=${DESTDIR:-}
case $prefix in /* | '') ;; *) prefix=$PWD/$prefix ;; esac
case $dest in /* | '') ;; *) dest=$PWD/$dest ;; esac
cd "$(dirname "$(readlink -f "$0")")/../.."
build=${BUILD:-build}
program=$build/bin/p11accel
if [ ! -x "$program" ]; then
	echo "$program is missing: run 'make build' first" >&2
	exit 1
fi

lib=$prefix/lib
etc=$prefix/etc
share=$prefix/share
case $prefix in /usr | /usr/local)
	etc=/etc
	modules=$(openssl info -modulesdir)
	system_lib=${modules%/*}
	[ "$prefix" = /usr/local ] || lib=$system_lib
	;;
esac
lib=${LIBDIR:-$lib}

# put SOURCE TARGET copies a text file, and corrects the paths that it names.
put() {
	mkdir -p "$dest${2%/*}"
	sed -e "s|/usr/local/lib/|$(quoted "$lib")/|" -e "s|/usr/bin/p11accel|$(quoted "$prefix")/bin/p11accel|" \
		-e "s|/etc/p11accel/|$(quoted "$etc")/p11accel/|" -e "s|/usr/share/\(doc/\)\{0,1\}p11accel/|$(quoted "$share")/\1p11accel/|" \
		"$1" >"$dest$2"
	[ ! -x "$1" ] || chmod 755 "$dest$2"
}
quoted() { printf '%s\n' "$1" | sed 's/[\\&|]/\\&/g'; }

# replace MODE SOURCE TARGET renames a file into place, so that a running proxy
# keeps the old one and a starting proxy never sees half of the new one.
replace() {
	install -D -m "$1" "$2" "$dest$3.new"
	mv -f "$dest$3.new" "$dest$3"
}

replace 755 "$program" "$prefix/bin/p11accel"
for folder in engines-3 ossl-modules pkcs11; do
	replace 644 "$build/lib/$folder/p11accel.so" "$lib/$folder/p11accel.so"
done
put configs/pkcs11/p11accel.module "$share/p11-kit/modules/p11accel.module"
if [ "$prefix" = /usr/local ]; then
	for folder in engines-3 ossl-modules; do
		mkdir -p "$dest$system_lib/$folder"
		[ "$lib" = "$system_lib" ] || ln -sfr "$dest$lib/$folder/p11accel.so" "$dest$system_lib/$folder/p11accel.so"
	done
	put configs/pkcs11/p11accel.module /usr/share/p11-kit/modules/p11accel.module
fi

[ -e "$dest$etc/p11accel/p11accel.yaml" ] || put configs/package/p11accel.yaml "$etc/p11accel/p11accel.yaml"
put configs/package/p11accel.sysusers "$prefix/lib/sysusers.d/p11accel.conf"
for file in configs/systemd/p11accel.*; do
	put "$file" "$prefix/lib/systemd/system/${file##*/}"
done
for file in configs/systemd/drop-ins/*.conf; do
	put "$file" "$share/p11accel/systemd/${file##*/}"
done

find configs -mindepth 2 -xtype f ! -name '*.go' ! -name '*_test.*' ! -path 'configs/package/*' ! -path 'configs/systemd/*' | while read -r file; do
	put "$file" "$share/p11accel/${file#configs/}"
done
if [ "$etc" = /etc ]; then
	# certbot runs these in order, and a hook that reloads a proxy must come after this one.
	mkdir -p "$dest/etc/letsencrypt/renewal-hooks/deploy"
	ln -sf "$share/p11accel/hooks/certbot" "$dest/etc/letsencrypt/renewal-hooks/deploy/00-p11accel"
fi
mkdir -p "$dest$share/doc/p11accel"
# Links into configs must follow those files to where they now are.
for file in docs/*.md; do
	sed -e 's|](\.\./configs/systemd/drop-ins|](../configs/systemd|g' -e 's|](\.\./configs/|](../../p11accel/|g' \
		-e 's|](\.\./ipc/remote/v1/|](|g' \
		"$file" >"$dest$share/doc/p11accel/${file##*/}"
done
cp docs/*.svg ipc/remote/v1/remote.proto "$dest$share/doc/p11accel/"
cp LICENSE "$dest$share/doc/p11accel/copyright"
chmod 644 "$dest$share/doc/p11accel/"*

mkdir -p "$dest$share/man/man1"
"$program" manual "$dest$share/man/man1"
for completion in bash:bash-completion/completions/p11accel zsh:zsh/vendor-completions/_p11accel fish:fish/vendor_completions.d/p11accel.fish; do
	file=$dest$share/${completion#*:}
	mkdir -p "${file%/*}"
	"$program" completion "${completion%%:*}" >"$file"
done

if [ -n "$dest" ]; then
	exit 0
elif [ "$etc" = /etc ]; then
	echo "Installed. To start it: systemd-sysusers && systemctl daemon-reload && systemctl enable --now p11accel"
	echo "Then, to turn offload on: p11accel setup nginx (or haproxy, apache, stunnel)"
else
	echo "Installed. OpenSSL does not look there: set OPENSSL_ENGINES=$lib/engines-3 and OPENSSL_MODULES=$lib/ossl-modules"
fi
