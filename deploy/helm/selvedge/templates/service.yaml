apiVersion: v1
kind: Service
metadata:
  name: {{ include "selvedge.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "selvedge.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "selvedge.selector" . | nindent 4 }}
    {{- include "selvedge.purgeGroup" . | nindent 4 }}
    {{- if not .Values.nats.urls }}
    {{- /* A second pod, as from `kubectl scale`, would not hear of the first one's purges. */}}
    statefulset.kubernetes.io/pod-name: {{ include "selvedge.name" . }}-0
    {{- end }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
      appProtocol: http
    - name: admin
      port: {{ .Values.service.adminPort }}
      targetPort: admin
      appProtocol: http
    {{- range include "selvedge.compatPorts" . | fromJsonArray }}
    - name: compat-{{ . }}
      port: {{ . }}
    {{- end }}
---
{{- /* A StatefulSet needs this one. It gives each pod a name, by which its own status page can be reached. */}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "selvedge.name" . }}-pods
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "selvedge.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "selvedge.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8081
      targetPort: admin
