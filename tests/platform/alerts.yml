rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="kubernetes-pods",pod="other"}', values: "1x20" }
      - { series: 'up{job="kubernetes-pods",pod="a"}', values: "1x4 0x15" }
      - { series: 'up{job="kubernetes-pods",pod="b"}', values: "1x10 0x9" }
      - { series: 'adbandit_waiting{job="kubernetes-pods",pod="a"}', values: "0x4 stale" }
      - { series: 'adbandit_waiting{job="kubernetes-pods",pod="b"}', values: "0x10 stale" }
      - { series: 'adbandit_dead_letters_total{reason="tombstone"}', values: "0x10 1x10" }
    alert_rule_test:
      - { eval_time: 10m, alertname: AdbanditNoWorkers, exp_alerts: [] }
      - { eval_time: 10m, alertname: AdbanditDeadLetters, exp_alerts: [] }
      - eval_time: 15m
        alertname: AdbanditNoWorkers
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "No worker is up, so impressions get no answer." }
      - eval_time: 15m
        alertname: AdbanditDeadLetters
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "Records cannot be used. See `adbandit dead-letters list`." }
  - interval: 1m
    input_series:
      - { series: 'adbandit_fenced_campaigns{pod="a"}', values: "0 1 1 0 0 2x5" }
      - { series: 'adbandit_fenced_campaigns{pod="b"}', values: "0x4 1x5" }
    alert_rule_test:
      - { eval_time: 2m, alertname: AdbanditCampaignsFenced, exp_alerts: [] }
      - { eval_time: 6m, alertname: AdbanditCampaignsFenced, exp_alerts: [] }
      - eval_time: 7m
        alertname: AdbanditCampaignsFenced
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "Campaigns await a repair, so their impressions get no ad." }
  - interval: 1m
    input_series:
      - { series: adbandit_gateway_decide_seconds_count, values: "0+1000x30" }
      - { series: 'adbandit_gateway_not_shown_total{cause="deadline"}', values: "0+10x30" }
      - { series: 'adbandit_gateway_refused_total{reason="invalid_field"}', values: "0+500x30" }
      - { series: 'adbandit_gateway_refused_total{reason="overloaded"}', values: "0x14 100+100x15" }
    alert_rule_test:
      - { eval_time: 14m, alertname: AdbanditGatewayWithoutAds, exp_alerts: [] }
      - eval_time: 28m
        alertname: AdbanditGatewayWithoutAds
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "Over one HTTP request in twenty is too late or is refused." }
  - interval: 1m
    input_series:
      - { series: 'adbandit_plan_age_seconds{pod="a"}', values: "7x20" }
      - { series: 'adbandit_plan_age_seconds{pod="b"}', values: "0+60x20" }
    alert_rule_test:
      - { eval_time: 10m, alertname: AdbanditPlansOld, exp_alerts: [] }
      - eval_time: 12m
        alertname: AdbanditPlansOld
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "A campaign is not learning. `adbandit stats` says why." }
