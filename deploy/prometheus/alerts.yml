# Alert rules for Prometheus. The first expects the scrape job to be named selvedge.
groups:
  - name: selvedge
    rules:
      - alert: SelvedgeDown
        expr: up{job="selvedge"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot read the edge at {{ $labels.instance }}
      - alert: SelvedgeOriginDown
        expr: selvedge_origin_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The origin {{ $labels.origin }} of {{ $labels.site }} is down
      - alert: SelvedgeOriginHangs
        expr: selvedge_origin_silent_seconds > 20
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The origin {{ $labels.origin }} of {{ $labels.site }} answers nothing
      - alert: SelvedgeOriginSlow
        expr: selvedge_origin_overdue_requests >= 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The origin {{ $labels.origin }} of {{ $labels.site }} keeps many requests waiting
      - alert: SelvedgeOriginFailing
        expr: |
          rate(selvedge_site_origin_errors_total[5m]) > 0.1 * rate(selvedge_site_origin_requests_total[5m])
          and increase(selvedge_site_origin_errors_total[5m]) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the requests to the origin of {{ $labels.site }} fail
      - alert: SelvedgeVisitorErrors
        expr: |
          sum without (class) (rate(selvedge_site_responses_total{class="5xx"}[5m]))
            - rate(selvedge_site_unknown_path_refusals_total[5m])
            > 0.02 * sum without (class) (rate(selvedge_site_responses_total[5m]))
          and sum without (class) (increase(selvedge_site_responses_total{class="5xx"}[5m])) >= 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 2% of the answers of {{ $labels.site }} are server errors
      - alert: SelvedgeOriginBusy
        expr: increase(selvedge_site_shed_requests_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests for {{ $labels.site }} find no room at its origin
      - alert: SelvedgeRefusesConnections
        expr: increase(selvedge_refused_connections_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The edge at {{ $labels.instance }} refuses connections
      - alert: SelvedgePurgeWidened
        expr: increase(selvedge_widened_purges_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A purge on {{ $labels.instance }} took a whole site for lack of room
      - alert: SelvedgeDiskDown
        expr: selvedge_disk_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} is out of use
      - alert: SelvedgeCutOff
        expr: selvedge_cluster_current == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The node at {{ $labels.instance }} is out of touch with its cluster
      - alert: SelvedgeMemberSilent
        expr: selvedge_cluster_silent_members > 0 and selvedge_cluster_current == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The node at {{ $labels.instance }} hears nothing from another
      - alert: SelvedgePlacementDiffers
        expr: selvedge_cluster_disagreeing_members > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The node at {{ $labels.instance }} has another placement than some others
