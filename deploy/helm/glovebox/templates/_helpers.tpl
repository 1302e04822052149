{{- define "glovebox.labels" -}}
app.kubernetes.io/name: glovebox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "glovebox.sandboxes" -}}
{{- $name := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- if eq $name .Release.Namespace }}
{{- fail "sandboxes.namespace must not be the server's own" }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "glovebox.config" -}}
{{- $_ := required "set config.sandbox.image to the image that code runs in" .Values.config.sandbox.image }}
{{- $service := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- $hosts := list .Release.Name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) }}
{{- $cluster := dict "namespace" (include "glovebox.sandboxes" .) "guest_image" .Values.image }}
{{- $ours := dict
  "sandbox" (dict "backend" "kubernetes" "kubernetes" $cluster)
  "storage" (dict "database_from_env" "GLOVEBOX_DATABASE")
  "http" (dict "hosts" (concat $hosts (dig "http" "hosts" list .Values.config))) }}
{{- if .Values.policy }}
{{- $_ := set $ours "policy" "/etc/glovebox/policy.yaml" }}
{{- end }}
{{- mergeOverwrite (deepCopy .Values.config) $ours | toYaml }}
{{- end }}
