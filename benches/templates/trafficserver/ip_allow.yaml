ip_allow:
  - { apply: in, ip_addrs: 127.0.0.1, action: allow, methods: ALL }
