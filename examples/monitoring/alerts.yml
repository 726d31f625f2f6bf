groups:
  - name: pgherd
    rules:
      - alert: PgherdDown
        expr: up{job="pgherd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "pgherd on {{ $labels.instance }} does not answer."

      - alert: PgherdBackendDown
        expr: pgherd_backend_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.backend }}."

      - alert: PgherdClusterAtFault
        expr: pgherd_findings{code=~"no_primary|no_standby|split_brain|foreign_backend"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.code }}; `pgherd status` gives the remedy."

      - alert: PgherdStandbyLagging
        expr: pgherd_backend_lag_seconds > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} is {{ $value | humanizeDuration }} behind."

      - alert: PgherdWaitsTimeOut
        expr: increase(pgherd_pool_wait_timeouts_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Clients of {{ $labels.user }}@{{ $labels.database }} get no server within pool.wait_timeout."

      - alert: PgherdPoolSaturated
        expr: histogram_quantile(0.95, rate(pgherd_pool_wait_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.user }}@{{ $labels.database }} wait for a server; see pool.size."

      - alert: PgherdPinsAtLimit
        expr: pgherd_pool_pinned_clients >= (pgherd_pool_max_pinned_clients > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.user }}@{{ $labels.database }} is at pool.max_pinned; see `pgherd clients --pinned`."

      - alert: PgherdNearMaxConnections
        expr: sum by (backend) (pgherd_backend_servers) > 0.9 * min by (backend) (pgherd_backend_max_connections)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The poolers hold over 90% of the connections of {{ $labels.backend }}; see pool.backend_limit."

      - alert: PgherdListenQueueOverflows
        expr: increase(pgherd_listen_overflows_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The kernel drops connections to {{ $labels.instance }}; see listen.backlog."

      - alert: PgherdWorkersCrash
        expr: increase(pgherd_workers_crashed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.instance }} have died; its log says how."

      - alert: PgherdCannotCheckBackend
        expr: pgherd_findings{code="backend_unchecked"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A backend refuses the checks of {{ $labels.instance }}, so no failover can choose it."

      - alert: PgherdLeftPaused
        expr: pgherd_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is paused; `pgherd resume` ends that."
