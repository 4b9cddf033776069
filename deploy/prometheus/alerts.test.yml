# promtool test rules alerts.test.yml
# Each alert must be quiet at 19 minutes, and firing at 40.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="edge",job="selvedge"}', values: 1x20 0x20}
    alert_rule_test:
      - {alertname: SelvedgeDown, eval_time: 19m}
      - alertname: SelvedgeDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, instance: edge, job: selvedge}
            exp_annotations: {summary: "Prometheus cannot read the edge at edge"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_origin_up{instance="edge",site="shop",origin="http://web"}', values: 1x20 0x20}
    alert_rule_test:
      - {alertname: SelvedgeOriginDown, eval_time: 19m}
      - alertname: SelvedgeOriginDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, instance: edge, site: shop, origin: "http://web"}
            exp_annotations: {summary: "The origin http://web of shop is down"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_origin_silent_seconds{instance="edge",site="shop",origin="http://web"}', values: 3x20 60+60x20}
    alert_rule_test:
      - {alertname: SelvedgeOriginHangs, eval_time: 19m}
      - alertname: SelvedgeOriginHangs
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, instance: edge, site: shop, origin: "http://web"}
            exp_annotations: {summary: "The origin http://web of shop answers nothing"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_origin_overdue_requests{instance="edge",site="shop",origin="http://web"}', values: 3x20 30x20}
    alert_rule_test:
      - {alertname: SelvedgeOriginSlow, eval_time: 19m}
      - alertname: SelvedgeOriginSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: edge, site: shop, origin: "http://web"}
            exp_annotations: {summary: "The origin http://web of shop keeps many requests waiting"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_site_origin_errors_total{instance="edge",site="shop"}', values: 0+5x20 150+50x20}
      - {series: 'selvedge_site_origin_requests_total{instance="edge",site="shop"}', values: 0+100x41}
    alert_rule_test:
      - {alertname: SelvedgeOriginFailing, eval_time: 19m}
      - alertname: SelvedgeOriginFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: edge, site: shop}
            exp_annotations: {summary: "Over a tenth of the requests to the origin of shop fail"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_site_responses_total{instance="edge",site="shop",class="5xx"}', values: 0+510x20 10800+600x20}
      - {series: 'selvedge_site_unknown_path_refusals_total{instance="edge",site="shop"}', values: 0+500x41}
      - {series: 'selvedge_site_responses_total{instance="edge",site="shop",class="2xx"}', values: 0+1000x41}
    alert_rule_test:
      - {alertname: SelvedgeVisitorErrors, eval_time: 19m}
      - alertname: SelvedgeVisitorErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, instance: edge, site: shop}
            exp_annotations: {summary: "Over 2% of the answers of shop are server errors"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_site_shed_requests_total{instance="edge",site="shop"}', values: 0x5 7x14 8+1x20}
    alert_rule_test:
      - {alertname: SelvedgeOriginBusy, eval_time: 19m}
      - alertname: SelvedgeOriginBusy
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: edge, site: shop}
            exp_annotations: {summary: "Requests for shop find no room at its origin"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_refused_connections_total{instance="edge"}', values: 0x5 7x14 8+1x20}
    alert_rule_test:
      - {alertname: SelvedgeRefusesConnections, eval_time: 19m}
      - alertname: SelvedgeRefusesConnections
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: edge}
            exp_annotations: {summary: "The edge at edge refuses connections"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_widened_purges_total{instance="edge"}', values: 0x30 1x10}
    alert_rule_test:
      - {alertname: SelvedgePurgeWidened, eval_time: 19m}
      - alertname: SelvedgePurgeWidened
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: edge}
            exp_annotations: {summary: "A purge on edge took a whole site for lack of room"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_disk_up{instance="edge"}', values: 1x20 0x20}
    alert_rule_test:
      - {alertname: SelvedgeDiskDown, eval_time: 19m}
      - alertname: SelvedgeDiskDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: edge}
            exp_annotations: {summary: "The disk of edge is out of use"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_cluster_current{instance="edge"}', values: 1x20 0x20}
    alert_rule_test:
      - {alertname: SelvedgeCutOff, eval_time: 19m}
      - alertname: SelvedgeCutOff
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, instance: edge}
            exp_annotations: {summary: "The node at edge is out of touch with its cluster"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_cluster_silent_members{instance="edge"}', values: 1x41}
      - {series: 'selvedge_cluster_current{instance="edge"}', values: 0x20 1x20}
    alert_rule_test:
      - {alertname: SelvedgeMemberSilent, eval_time: 19m}
      - alertname: SelvedgeMemberSilent
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: edge}
            exp_annotations: {summary: "The node at edge hears nothing from another"}
  - interval: 1m
    input_series:
      - {series: 'selvedge_cluster_disagreeing_members{instance="edge"}', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: SelvedgePlacementDiffers, eval_time: 19m}
      - alertname: SelvedgePlacementDiffers
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: edge}
            exp_annotations: {summary: "The node at edge has another placement than some others"}
