# Debian's programs, with everything that they read or write in one folder.
prefix: /usr
exec_prefix: /usr
bindir: /usr/bin
sbindir: /usr/sbin
includedir: /usr/include
libdir: /usr/lib/trafficserver
libexecdir: /usr/lib/trafficserver/modules
sysconfdir: "@{dir}"
datadir: "@{dir}"
localstatedir: "@{dir}"
runtimedir: "@{dir}"
logdir: "@{dir}"
cachedir: "@{dir}"
