{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "selvedge.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "selvedge.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- /* The job is then called selvedge, which the alert rules expect. */}}
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "selvedge.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
      authorization:
        credentials:
          name: {{ include "selvedge.secretName" . }}
          key: admin-token
{{- end }}
