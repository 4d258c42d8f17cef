# scripts/build-rpm runs this, with the files already laid out in %%{tree}.

# The program may be for another architecture, and is stripped already.
%global __os_install_post %{nil}
%global _build_id_links none

Name: unisono
Version: %{unisono_version}
Release: %{unisono_release}
Summary: One clock for every host of a cluster, with a guaranteed error bound
License: MIT OR Apache-2.0
Requires(pre): /usr/sbin/useradd
Recommends: acl, libibverbs, libibumad

%description
A daemon on each host follows the cluster's root over InfiniBand, RoCE or
Ethernet, and publishes the time and its bound in shared memory. It never
changes the system clock.

This package has the daemon, its command line, and the libraries and header
for C and C++.

%install
cp -a '%{tree}/.' '%{buildroot}'

%pre
getent passwd unisono >/dev/null ||
    useradd --system --user-group --no-create-home --home-dir /var/lib/unisono --shell /sbin/nologin unisono

%post
/sbin/ldconfig
# The service stays off until there is a configuration.
if [ "$1" -eq 1 ]; then systemctl --quiet enable unisono.service || :; fi

%preun
if [ "$1" -eq 0 ]; then systemctl --quiet disable --now unisono.service || :; fi

%postun
/sbin/ldconfig
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ]; then systemctl try-restart unisono.service || :; fi
fi

%files
%dir /etc/unisono
%config(noreplace) /etc/default/unisono
/usr/bin/unisono
/usr/include/unisono.h
/usr/lib64/libunisono.*
/usr/lib64/pkgconfig/unisono.pc
/usr/lib/systemd/system/*.service
/usr/lib/udev/rules.d/40-unisono.rules
/usr/share/bash-completion/completions/unisono
/usr/share/fish/vendor_completions.d/unisono.fish
/usr/share/zsh/site-functions/_unisono
%doc /usr/share/doc/unisono
%doc /usr/share/man/man1/unisono*
