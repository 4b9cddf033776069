apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "selvedge.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "selvedge.labels" . | nindent 4 }}
data:
  {{- dict "edge.toml" (include "selvedge.config" .) | toYaml | nindent 2 }}
  {{- with .Values.files }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
