{{/* The bytes in a Kubernetes quantity, such as 512Mi or 1.5G. */}}
{{- define "selvedge.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := toString . | regexFind "[A-Za-z]*$" -}}
{{- $number := toString . | trimSuffix $unit | float64 -}}
{{- if not (and $number (hasKey $units $unit)) -}}
  {{- fail (printf "%v is not a size such as 512Mi or 10Gi" .) -}}
{{- end -}}
{{- mulf $number (get $units $unit) | int64 -}}
{{- end -}}

{{/* Fails if the values ask for what the chart cannot give. It takes .Values and the parsed .config. */}}
{{- define "selvedge.check" -}}
{{- $config := .config -}}
{{- if hasKey $config "Error" -}}
  {{- fail (printf "config is not TOML: %s" $config.Error) -}}
{{- end -}}
{{- if $config.include -}}
  {{- fail "put the included files' text in config, since the chart must see their ports and memory" -}}
{{- end -}}
{{- if contains "@" (join " " .Values.nats.urls) -}}
  {{- fail "a login in nats.urls would land in a ConfigMap; put it in secrets, and name it under [cluster] in config" -}}
{{- end -}}
{{- if not (or .Values.origin $config.site) -}}
  {{- fail "there is no site to serve; set origin, such as http://web:3000, or put a [[site]] in config" -}}
{{- end -}}
{{- if and $config.site (or .Values.origin .Values.preset) -}}
  {{- fail "config has a [[site]], so leave out origin and preset" -}}
{{- end -}}
{{- if and .Values.preset (not .Values.origin) -}}
  {{- fail "preset goes with origin" -}}
{{- end -}}
{{- if and (gt (int .Values.replicaCount) 1) (not .Values.nats.urls) -}}
  {{- fail "more than one replica needs nats.urls, or a purge would reach only one of them" -}}
{{- end -}}
{{- if and $config.cluster (not .Values.nats.urls) -}}
  {{- fail "config has [cluster], which needs nats.urls" -}}
{{- end -}}
{{- if and $config.disk (not .Values.persistence.enabled) -}}
  {{- fail "config has [disk], which needs persistence.enabled" -}}
{{- end -}}
{{- if $config.tls -}}
  {{- fail "remove [tls] from config, since the ingress ends TLS" -}}
{{- end -}}
{{- if and .Values.existingSecret .Values.secrets -}}
  {{- fail "set secrets or existingSecret, and not both" -}}
{{- end -}}
{{- $taken := concat (list "admin-token" "cluster-secret") (keys .Values.secrets) -}}
{{- range $name := keys .Values.files .Values.secrets -}}
  {{- if or (eq $name "edge.toml") (and (hasKey $.Values.files $name) (has $name $taken)) -}}
    {{- fail (printf "there would be two files called %s; rename the one in files or secrets" $name) -}}
  {{- end -}}
{{- end -}}
{{- $ownKeys := dict
    "server.listen" "service.port"
    "server.trusted_proxies" "trustedProxies"
    "server.shutdown_delay" "drain.delaySeconds"
    "server.shutdown_timeout" "drain.timeoutSeconds"
    "admin.listen" "service.adminPort"
    "admin.token" "secrets.admin-token"
    "disk.path" "persistence"
    "cluster.nats" "nats.urls"
    "cluster.secret" "secrets.cluster-secret"
    "cluster.listen" ""
    "cluster.advertise" ""
    "cluster.node" ""
-}}
{{- range $key, $value := $ownKeys -}}
  {{- $path := splitList "." $key -}}
  {{- if hasKey (get $config (first $path) | default dict) (last $path) -}}
    {{- fail (printf "remove %s from config, since the chart sets it%s" $key (and $value (printf "; see the value %s" $value))) -}}
  {{- end -}}
{{- end -}}
{{- if and (hasKey ($config.server | default dict) "trusted_headers") (not .Values.trustedProxies) -}}
  {{- fail "config has server.trusted_headers, which needs trustedProxies" -}}
{{- end -}}
{{- range $config.compat -}}
  {{- if not (regexMatch `^(0\.0\.0\.0|\[::\])?:[0-9]+$` (toString .listen)) -}}
    {{- fail (printf "other pods could not reach the [[compat]] port %v; write listen = \":6081\"" .listen) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* edge.toml: the value `config`, with what the chart adds. */}}
{{- define "selvedge.config" -}}
{{- $config := fromToml .Values.config -}}
{{- range $list := list "site" "compat" -}}
  {{- if kindIs "map" (get $config $list) -}}
    {{- $_ := set $config $list (list (get $config $list)) -}}
  {{- end -}}
{{- end -}}
{{- include "selvedge.check" (dict "Values" .Values "config" $config) -}}
{{- $everywhere := .Values.service.ipv6 | ternary "[::]" "0.0.0.0" -}}

{{- with .Values.origin -}}
  {{- $site := dict "origins" (list .) -}}
  {{- with $.Values.preset }}{{ $_ := set $site "preset" . }}{{ end -}}
  {{- $_ := set $config "site" (list $site) -}}
{{- end -}}

{{- $server := $config.server | default dict -}}
{{- $_ := set $config "server" $server -}}
{{- $_ = set $server "listen" (printf "%s:8080" $everywhere) -}}
{{- $_ = set $server "shutdown_delay" (printf "%ds" (int .Values.drain.delaySeconds)) -}}
{{- $_ = set $server "shutdown_timeout" (printf "%ds" (int .Values.drain.timeoutSeconds)) -}}
{{- if .Values.trustedProxies -}}
  {{- $_ = set $server "trusted_proxies" .Values.trustedProxies -}}
{{- else -}}
  {{- /* The scheme is part of the key, so a pod that lies about it misleads only itself. */ -}}
  {{- $private := list "10.0.0.0/8" "100.64.0.0/10" "127.0.0.0/8" "172.16.0.0/12" "192.168.0.0/16" "fc00::/7" "::1/128" -}}
  {{- $_ = set $server "trusted_proxies" $private -}}
  {{- $_ = set $server "trusted_headers" (list "x-forwarded-proto") -}}
{{- end -}}

{{- $admin := $config.admin | default dict -}}
{{- $_ = set $config "admin" $admin -}}
{{- $_ = set $admin "listen" (printf "%s:8081" $everywhere) -}}
{{- $_ = set $admin "token" (dict "file" "admin-token") -}}

{{- /* These shares make a plan of 0.7 of the limit plus 40 MiB. Below 256 MiB, the edge's own defaults fit better. */ -}}
{{- $cache := $config.cache | default dict -}}
{{- $limit := dig "limits" "memory" "" (.Values.resources | default dict) -}}
{{- $mebibytes := and $limit (div (include "selvedge.bytes" $limit) 1048576) | default 0 -}}
{{- if and (ge $mebibytes 256) (not $cache.memory) -}}
  {{- $_ = set $config "cache" $cache -}}
  {{- $_ = set $cache "memory" (printf "%dMiB" (div (mul $mebibytes 2) 5)) -}}
  {{- $_ = set $cache "visitor_memory" ($cache.visitor_memory | default (printf "%dMiB" (div $mebibytes 4))) -}}
{{- end -}}

{{- /* A fifth is left for the file system, the journal and writes under way. The subfolder keeps clear of lost+found. */ -}}
{{- if .Values.persistence.enabled -}}
  {{- $disk := $config.disk | default dict -}}
  {{- $room := div (mul (div (include "selvedge.bytes" .Values.persistence.size) 1048576) 4) 5 -}}
  {{- $_ = set $config "disk" $disk -}}
  {{- $_ = set $disk "path" "/var/cache/selvedge/store" -}}
  {{- $_ = set $disk "size" ($disk.size | default (printf "%dMiB" $room)) -}}
{{- end -}}

{{- /* A node takes its name and its address from its pod. Two releases on one NATS get two clusters. */ -}}
{{- with .Values.nats.urls -}}
  {{- $cluster := $config.cluster | default dict -}}
  {{- $name := printf "%s_%s" $.Release.Namespace ($.Release.Name | replace "." "_") -}}
  {{- if gt (len $name) 64 }}{{ $name = printf "%s_%s" (trunc 55 $name) (sha256sum $name | trunc 8) }}{{ end -}}
  {{- $_ = set $config "cluster" $cluster -}}
  {{- $_ = set $cluster "name" ($cluster.name | default $name) -}}
  {{- $_ = set $cluster "nats" . -}}
  {{- $_ = set $cluster "listen" (printf "%s:8082" $everywhere) -}}
  {{- $_ = set $cluster "secret" (dict "file" "cluster-secret") -}}
{{- end -}}

{{- toToml $config -}}
{{- end -}}

{{/* A digest of the settings that a reload cannot change. The pods are replaced when it changes, and only then. */}}
{{- define "selvedge.restartDigest" -}}
{{- $config := include "selvedge.config" . | fromToml -}}
{{- $fixed := list (pick $config "cache" "disk" "cluster") (pick $config.server "listen" "threads") -}}
{{- range $config.site -}}
  {{- if .memory }}{{ $fixed = append $fixed (list (.name | default .hosts) .memory) }}{{ end -}}
{{- end -}}
{{- range $config.compat }}{{ $fixed = append $fixed .listen }}{{ end -}}
{{- toJson $fixed | sha256sum -}}
{{- end -}}

{{/* The numbers of the [[compat]] ports, which sites may share, as a JSON list. */}}
{{- define "selvedge.compatPorts" -}}
{{- $ports := list -}}
{{- range (include "selvedge.config" . | fromToml).compat -}}
  {{- $ports = append $ports (regexFind "[0-9]+$" .listen) -}}
{{- end -}}
{{- toJson (uniq $ports) -}}
{{- end -}}
