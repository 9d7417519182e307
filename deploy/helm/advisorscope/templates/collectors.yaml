{{- range $role := list "receiver" "consumer" }}
{{- $own := get $.Values $role }}
{{- $name := printf "%s-%s" $.Release.Name $role }}
{{- $labels := dict "app.kubernetes.io/name" "advisorscope" "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/component" $role | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations:
        checksum/config: {{ toYaml $.Values.config | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      # A Service named advisorscope would otherwise set ADVISORSCOPE_PORT to its address.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: {{ $role }}
          image: {{ $.Values.image | quote }}
          args:
            - serve
            - --role={{ $role }}
            - --config=/etc/advisorscope/config.yaml
            - {{ printf "--kafka=%s" (join "," $.Values.kafka) | quote }}
            {{- if eq $role "consumer" }}
            - {{ printf "--clickhouse=%s" $.Values.clickhouse | quote }}
            {{- end }}
          envFrom:
            - secretRef: { name: {{ $.Values.secret | quote }} }
          {{- with $.Values.env }}
          env:
            {{- range $key, $value := . }}
            - { name: {{ $key | quote }}, value: {{ toString $value | quote }} }
            {{- end }}
          {{- end }}
          ports:
            - { name: http, containerPort: 4318 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: {{ append $.Values.volumeMounts (dict "name" "config" "mountPath" "/etc/advisorscope") | toJson }}
      volumes: {{ append $.Values.volumes (dict "name" "config" "configMap" (dict "name" (printf "%s-config" $.Release.Name))) | toJson }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ $labels }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  selector: {{ $labels }}
  ports:
    - { name: http, port: 4318, targetPort: http }
{{- end }}
