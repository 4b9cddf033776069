{{- /*
Not a Deployment, which starts a new pod before it ends the old one. Without NATS, a purge would reach only one of the two.
*/ -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "selvedge.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "selvedge.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  serviceName: {{ include "selvedge.name" . }}-pods
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "selvedge.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "selvedge.selector" . | nindent 8 }}
        {{- include "selvedge.purgeGroup" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        selvedge/restart-digest: {{ include "selvedge.restartDigest" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 10 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "selvedge.selector" . | nindent 14 }}
      containers:
        - name: selvedge
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --watch]
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8080
            - name: admin
              containerPort: 8081
            {{- if .Values.nats.urls }}
            - name: peers
              containerPort: 8082
            {{- end }}
            {{- range include "selvedge.compatPorts" . | fromJsonArray }}
            - name: compat-{{ . }}
              containerPort: {{ . }}
            {{- end }}
          {{- /* It answers once it has opened its disk, and has caught up with the cluster's purges. */}}
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
          {{- /* A restart costs the cache, so it takes a minute of silence. */}}
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: config
              mountPath: /etc/selvedge
              readOnly: true
            {{- if .Values.persistence.enabled }}
            - name: cache
              mountPath: /var/cache/selvedge
            {{- end }}
      volumes:
        {{- /* One volume, so that a file and the secrets that it names change together. */}}
        - name: config
          projected:
            sources:
              - configMap:
                  name: {{ include "selvedge.name" . }}
              - secret:
                  name: {{ include "selvedge.secretName" . }}
  {{- if .Values.persistence.enabled }}
  {{- /* A pod that is away for long may miss purges that no log holds, as while the release has no NATS. */}}
  persistentVolumeClaimRetentionPolicy:
    whenScaled: Delete
    whenDeleted: Delete
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size | quote }}
  {{- end }}
