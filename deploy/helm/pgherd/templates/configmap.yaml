{{- if not .Values.settings.backends }}
{{- fail "give settings.backends, such as [postgresql://pooler@db:5432]" }}
{{- end }}
{{- $name := include "pgherd.name" . }}
{{- $peers := dict }}
{{- range untilStep 1 (int (add1 .Values.replicas)) 1 }}
{{- $_ := set $peers (toString .) (printf "%s-%d.%s-peers:6432" $name . $name) }}
{{- end }}
{{- /* The kubelet's probes come from outside the pod. All else in the API needs the token. */}}
{{- $api := dict "host" "0.0.0.0" "port" 6480 "allow_plain_http" true }}
{{- $fixed := dict "listen" (dict "port" 6432) "api" $api "cluster" (dict "peers" $peers) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "pgherd.labels" . | nindent 4 }}
data:
  pgherd.toml: | {{- mergeOverwrite (deepCopy .Values.settings) $fixed | toToml | nindent 4 }}
