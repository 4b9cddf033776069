"""The benchmarks: Selvedge beside nginx, Varnish and HAProxy, on loopback."""
