#!/usr/bin/env bash
# Builds a Debian package for this machine's architecture and C library, and prints its path.
# Needs dpkg-dev and jq, not root. A binary that is given must have been built from this checkout, for the notices to fit.
#
#   deploy/build-deb.sh [--profile PROFILE | --binary FILE]
set -euo pipefail
umask 022

repository=$(realpath "$(dirname "$0")/..")
target=$(realpath -m "${CARGO_TARGET_DIR:-$repository/target}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/shardmq

build() {
    # Cargo looks for .cargo/config.toml from the working folder.
    (cd "$repository" && cargo build --locked --bin shardmq --profile "$1" --target-dir "$target")
    binary=$target/$1/shardmq
    [[ $1 != dev ]] || binary=$target/debug/shardmq
}

case "$#:${1:-}" in
0:) build release ;;
2:--profile) build "$2" ;;
2:--binary) binary=$2 ;;
*)
    echo "usage: $0 [--profile PROFILE | --binary FILE]" >&2
    exit 2
    ;;
esac

# Writes standard input to a path in the package.
put() {
    install -D -m "${2:-644}" /dev/stdin "$root/$1"
}

shardmq=$root/usr/bin/shardmq
install -D --strip "$binary" "$shardmq"
put lib/systemd/system/shardmq.service <"$repository/deploy/shardmq.service"
put etc/shardmq/shardmq.toml <"$repository/deploy/shardmq.toml"
"$shardmq" completions bash | put usr/share/bash-completion/completions/shardmq
"$shardmq" completions zsh | put usr/share/zsh/vendor-completions/_shardmq
"$shardmq" completions fish | put usr/share/fish/vendor_completions.d/shardmq.fish
"$shardmq" manual "$root/usr/share/man/man1"
install -D -m 644 -t "$root/usr/share/doc/shardmq" "$repository"/{README,tuning}.md
cp -r --no-preserve=mode "$repository/docs" "$root/usr/share/doc/shardmq"
put usr/share/doc/shardmq/changelog <"$repository/CHANGELOG.md"
"$repository/deploy/notices.sh" | put usr/share/doc/shardmq/notices
put usr/share/doc/shardmq/notices-rust.html <"$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html"
gzip -9n "$root"/usr/share/man/man1/* "$root"/usr/share/doc/shardmq/{changelog,notices}
{
    printf 'At your option, /usr/share/common-licenses/Apache-2.0 or the following.\n\n'
    cat "$repository/LICENSE-MIT"
    printf '\nThe crates that are linked in have their notices in notices.gz, and the Rust library in notices-rust.html.\n'
} | put usr/share/doc/shardmq/copyright

for script in postinst prerm postrm; do
    put "DEBIAN/$script" 755 <"$repository/deploy/debian/$script.sh"
done
echo /etc/shardmq/shardmq.toml | put DEBIAN/conffiles
(cd "$root" && find lib usr -type f -exec md5sum {} +) | put DEBIAN/md5sums

# dpkg-shlibdeps insists on this file, and needs nothing from it.
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$shardmq")
version=$("$shardmq" --version | cut -d ' ' -f 2 | tr - '~')
architecture=$(dpkg --print-architecture)
put DEBIAN/control <<END
Package: shardmq
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: adduser, ${libraries#shlibs:Depends=}
Section: net
Priority: optional
Description: thread-per-core AMQP 0-9-1 message broker
 RabbitMQ's clients and management tools work with it unchanged. It needs
 Linux 5.8 or later with io_uring.
END

package=$target/debian/shardmq_${version}_$architecture.deb
mkdir -p "$target/debian"
dpkg-deb --root-owner-group --build "$root" "$package" >&2
echo "$package"
