{{- if not .Values.existingSecret }}
{{- $installed := (lookup "v1" "Secret" .Release.Namespace (include "selvedge.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "selvedge.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "selvedge.labels" . | nindent 4 }}
data:
  {{- range $name := list "admin-token" "cluster-secret" }}
  {{- if not (hasKey $.Values.secrets $name) }}
  {{ $name }}: {{ get $installed $name | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
  {{- end }}
  {{- range $name, $text := .Values.secrets }}
  {{ $name | quote }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
