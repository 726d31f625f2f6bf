apiVersion: v1
kind: Service
metadata:
  name: {{ include "pgherd.name" . }}
  labels: {{- include "pgherd.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "pgherd.labels" . | nindent 4 }}
  ports:
    - name: postgresql
      port: {{ .Values.service.port }}
      targetPort: postgresql
---
# Gives each pod a name, by which the others pass on cancel requests, even while it drains.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "pgherd.name" . }}-peers
  labels: {{- include "pgherd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "pgherd.labels" . | nindent 4 }}
  ports:
    - name: postgresql
      port: 6432
    - name: api
      port: 6480
