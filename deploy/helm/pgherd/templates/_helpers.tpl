{{- define "pgherd.name" -}}
{{- $name := ternary .Release.Name (printf "%s-pgherd" .Release.Name) (contains "pgherd" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "pgherd.labels" -}}
app.kubernetes.io/name: pgherd
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end -}}

{{/* Takes the root and the name of a setting under workers. */}}
{{- define "pgherd.seconds" -}}
{{- $value := get (first .).Values.settings.workers (last .) | toString -}}
{{- if not (regexMatch "^[0-9]+$" $value) -}}
{{- fail (printf "settings.workers.%s must be a whole number of seconds" (last .)) -}}
{{- end -}}
{{- $value -}}
{{- end -}}
