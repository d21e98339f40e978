# Prometheus alert rules. They use only adbandit's own metrics, so any job label will do.
groups:
  - name: adbandit
    rules:
      - alert: AdbanditNoWorkers
        # Every worker reports this gauge, and it goes stale when a scrape fails.
        expr: absent(adbandit_waiting)
        for: 2m
        labels: { severity: page }
        annotations: { summary: "No worker is up, so impressions get no answer." }
      - alert: AdbanditWorkerWaiting
        expr: adbandit_waiting == 1
        for: 2m
        labels: { severity: page }
        annotations: { summary: "A worker waits for a server. Its /readyz says why." }
      - alert: AdbanditCampaignsFenced
        expr: max(adbandit_fenced_campaigns) > 0
        for: 2m
        labels: { severity: page }
        annotations: { summary: "Campaigns await a repair, so their impressions get no ad." }
      - alert: AdbanditRecordsExpired
        expr: sum(increase(adbandit_expired_records_total[15m])) > 0
        labels: { severity: page }
        annotations: { summary: "Records left Kafka before they were read." }
      - alert: AdbanditLagging
        expr: max(adbandit_lag_records) > 50000
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "The workers are falling behind." }
      - alert: AdbanditSlowDecisions
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(adbandit_decision_latency_seconds_bucket[5m])))
          > 0.25
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "One decision in a hundred takes over 250 ms." }
      - alert: AdbanditPlansOld
        expr: max(adbandit_plan_age_seconds) > 300
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "A campaign is not learning. `adbandit stats` says why." }
      - alert: AdbanditDeadLetters
        expr: sum(increase(adbandit_dead_letters_total[15m])) > 0
        labels: { severity: ticket }
        annotations: { summary: "Records cannot be used. See `adbandit dead-letters list`." }
      - alert: AdbanditClicksNotCredited
        expr: >-
          sum(rate(adbandit_feedback_total{outcome=~"late|unmatched"}[15m]))
          > sum(rate(adbandit_feedback_total{outcome="credited"}[15m]))
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "Most clicks are late or unmatched." }
      - alert: AdbanditGatewayWithoutAds
        expr: >-
          sum(rate(adbandit_gateway_not_shown_total[5m]))
          + sum(rate(adbandit_gateway_refused_total{reason=~"overloaded|unavailable"}[5m]))
          > 0.05 * sum(rate(adbandit_gateway_decide_seconds_count[5m]))
        for: 5m
        labels: { severity: page }
        annotations: { summary: "Over one HTTP request in twenty is too late or is refused." }
