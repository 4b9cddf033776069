{{/* Kubernetes adds up to 11 characters to a StatefulSet's name, in a label that may have 63. */}}
{{- define "selvedge.name" -}}
{{- $name := contains "selvedge" .Release.Name | ternary .Release.Name (printf "%s-selvedge" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "selvedge.secretName" -}}
{{- .Values.existingSecret | default (include "selvedge.name" .) -}}
{{- end -}}

{{- define "selvedge.selector" -}}
app.kubernetes.io/name: selvedge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "selvedge.labels" -}}
{{ include "selvedge.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/*
Pods with the same value of this label hear of each other's purges. The Service selects by it, so that during a change
from one replica to a cluster, or back, or to another NATS, no visitor reaches a pod that a purge has passed by.
The first URL stands for its NATS, so that servers can be added without a gap.
*/}}
{{- define "selvedge.purgeGroup" -}}
{{- $cluster := (include "selvedge.config" . | fromToml).cluster -}}
selvedge/purge-group: {{ if $cluster }}{{ list $cluster.name (first $cluster.nats) | toJson | sha256sum | trunc 16 | quote }}{{ else }}alone{{ end }}
{{- end -}}
