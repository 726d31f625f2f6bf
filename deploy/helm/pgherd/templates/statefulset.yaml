{{- $name := include "pgherd.name" . }}
{{- $delay := include "pgherd.seconds" (list . "drain_delay") }}
{{- $timeout := include "pgherd.seconds" (list . "drain_timeout") }}
{{- $scheme := ternary "HTTPS" "HTTP" (hasKey (.Values.settings.api | default dict) "cert_file") }}
# It stores nothing, but a cancel request finds its way by the pod's number.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "pgherd.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-peers
  podManagementPolicy: Parallel
  minReadySeconds: 5
  ordinals:
    start: 1
  selector:
    matchLabels: {{- include "pgherd.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pgherd.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: {{ add $delay $timeout 10 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "pgherd.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: pgherd
          image: "{{ required "give image.repository" .Values.image.repository }}:{{ required "give image.tag" .Values.image.tag }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --watch, /etc/pgherd/pgherd.toml]
          env:
            - name: PGHERD_CLUSTER__INSTANCE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: postgresql
              containerPort: 6432
            - name: api
              containerPort: 6480
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          # Whole volumes: a subPath is never updated.
          volumeMounts:
            - name: settings
              mountPath: /etc/pgherd
              readOnly: true
            - name: tmp
              mountPath: /tmp
            {{- range $index, $secret := .Values.secrets }}
            - name: secret-{{ $index }}
              mountPath: /run/secrets/{{ $secret }}
              readOnly: true
            {{- end }}
      volumes:
        - name: settings
          configMap:
            name: {{ $name }}
        - name: tmp
          emptyDir:
            medium: Memory
            sizeLimit: 16Mi
        {{- range $index, $secret := .Values.secrets }}
        - name: secret-{{ $index }}
          secret:
            secretName: {{ $secret }}
            defaultMode: 0440
        {{- end }}
