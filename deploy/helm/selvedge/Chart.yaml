apiVersion: v2
name: selvedge
description: An HTTP caching reverse proxy whose purges are final, for the place behind an ingress
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
