groups:
  - name: trommel
    rules:
      - alert: TrommelDown
        expr: up{job="trommel"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "trommel on {{ $labels.instance }} does not answer."

      - alert: TrommelServerErrors
        expr: sum by (instance) (rate(trommel_requests_total{status="5xx"}[10m])) / sum by (instance) (rate(trommel_requests_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in a 5xx, from the upstream or from trommel."

      - alert: TrommelFaults
        expr: sum by (instance, kind) (increase(trommel_faults_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The fault {{ $labels.kind }} keeps recurring. The log has its cause."

      - alert: TrommelSlow
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(trommel_added_latency_seconds_bucket[10m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One request in twenty waits over two seconds in trommel. Look at the judge's latency."

      - alert: TrommelJudgeFailing
        expr: sum by (instance) (rate(trommel_judgments_total{outcome!="answered"}[15m])) / sum by (instance) (rate(trommel_judgments_total[15m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most inquiries to the judge get no full answer. Check its key and its address."

      # The gauge starts again at zero with the process, so a drop across a restart is no loss.
      - alert: TrommelLosingMoney
        expr: sum by (instance) (delta(trommel_net_saved_dollars[6h])) < -0.1 unless on (instance) resets(trommel_added_latency_seconds_count[6h]) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Over six hours, trommel has cost more than it saved, by its own estimate."

      # Replicas share a store, and so give the same figures.
      - alert: TrommelBudgetSpent
        expr: max by (job, scope, period) (trommel_budgets_reached) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.period }} budget ({{ $labels.scope }}) is spent. The admin page says whose."
