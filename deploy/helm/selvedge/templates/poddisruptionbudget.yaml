{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "selvedge.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "selvedge.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "selvedge.selector" . | nindent 6 }}
{{- end }}
