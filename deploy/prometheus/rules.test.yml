# Each alert one evaluation before it fires, and at the moment that it does. A sample a minute.
# No case depends on a sample at a range's left edge, which Prometheus 2 includes and 3 does not.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a loop that stops turning at 5m is stalled
    interval: 1m
    input_series:
      - &a
        series: betastream_info{job="j", instance="a", model="shop"}
        values: 1+0x90
      - &b
        series: betastream_info{job="j", instance="b", model="shop"}
        values: 1+0x90
      - &c
        series: betastream_info{job="j", instance="c", model="news"}
        values: 1+0x90
      - series: betastream_last_poll_timestamp_seconds{job="j", instance="a"}
        values: 0+60x5 300+0x20
      - series: betastream_last_poll_timestamp_seconds{job="j", instance="b"}
        values: 0+60x26
    alert_rule_test:
      - {eval_time: 8m, alertname: BetastreamStalled, exp_alerts: []}
      - eval_time: 9m
        alertname: BetastreamStalled
        exp_alerts:
          - exp_labels: {severity: critical, model: shop, instance: a}
            exp_annotations:
              summary: Consumer a of shop makes no progress.
              runbook_url: docs/runbook.md#betastreamstalled

  - name: a loop that turns and leaves its lag is stalled, unless Redis is away or it has none
    interval: 1m
    input_series:
      - *a
      - *b
      - *c
      - series: betastream_lag_events{job="j", instance="a", topic="t", partition="0"}
        values: 0+0x9 50+0x20
      - series: betastream_events_total{job="j", instance="a", outcome="applied"}
        values: 7+0x30
      - series: betastream_server_up{job="j", instance="a", server="redis"}
        values: 1+0x30
      - series: betastream_lag_events{job="j", instance="b", topic="t", partition="1"}
        values: 50+0x30
      - series: betastream_events_total{job="j", instance="b", outcome="applied"}
        values: 7+0x30
      - series: betastream_server_up{job="j", instance="b", server="redis"}
        values: 0+0x30
      - series: betastream_lag_events{job="j", instance="c", topic="t", partition="2"}
        values: 0+0x30
      - series: betastream_events_total{job="j", instance="c", outcome="applied"}
        values: 7+0x30
      - series: betastream_server_up{job="j", instance="c", server="redis"}
        values: 1+0x30
    alert_rule_test:
      - {eval_time: 11m, alertname: BetastreamStalled, exp_alerts: []}
      - eval_time: 12m
        alertname: BetastreamStalled
        exp_alerts:
          - exp_labels: {severity: critical, model: shop, instance: a}
            exp_annotations:
              summary: Consumer a of shop makes no progress.
              runbook_url: docs/runbook.md#betastreamstalled

  - name: the last consumer goes at 10m, and the API does not stand in for it
    interval: 1m
    input_series:
      - series: betastream_info{job="j", instance="a", model="shop"}
        values: 1+0x4 stale
      - series: betastream_info{job="j", instance="b", model="shop"}
        values: 1+0x9 stale
      - series: betastream_info{job="j", instance="api", model="shop"}
        values: 1+0x30
      - series: betastream_last_poll_timestamp_seconds{job="j", instance="a"}
        values: 0+60x4 stale
      - series: betastream_last_poll_timestamp_seconds{job="j", instance="b"}
        values: 0+60x9 stale
    alert_rule_test:
      - {eval_time: 11m, alertname: BetastreamNoConsumers, exp_alerts: []}
      - eval_time: 12m
        alertname: BetastreamNoConsumers
        exp_alerts:
          - exp_labels: {severity: critical, model: shop}
            exp_annotations:
              summary: No consumer of shop answers.
              runbook_url: docs/runbook.md#betastreamnoconsumers

  - name: lag passes 10,000 at 6m; a partition counts once, and a shrinking backlog is no alert
    interval: 1m
    input_series:
      - *a
      - *b
      - *c
      - series: betastream_lag_events{job="j", instance="a", topic="t", partition="0"}
        values: 0+1000x30
      - series: betastream_lag_events{job="j", instance="b", topic="t", partition="0"}
        values: 0+1000x30
      - series: betastream_lag_events{job="j", instance="b", topic="t", partition="1"}
        values: 0+1000x30
      - series: betastream_lag_events{job="j", instance="c", topic="t", partition="0"}
        values: 900000-1000x30
    alert_rule_test:
      - {eval_time: 15m, alertname: BetastreamLagGrowing, exp_alerts: []}
      - eval_time: 16m
        alertname: BetastreamLagGrowing
        exp_alerts:
          - exp_labels: {severity: warning, model: shop}
            exp_annotations:
              summary: shop is 32k events behind, and losing ground.
              runbook_url: docs/runbook.md#betastreamlaggrowing

  - name: Redis goes at 5m; one missed answer is no alert
    interval: 1m
    input_series:
      - *a
      - *b
      - *c
      - series: betastream_server_up{job="j", instance="a", server="redis"}
        values: 1+0x4 0+0x10
      - series: betastream_server_up{job="j", instance="b", server="redis"}
        values: 1+0x4 0 1+0x10
      - series: betastream_server_up{job="j", instance="c", server="kafka"}
        values: 0+0x15
    alert_rule_test:
      - {eval_time: 5m, alertname: BetastreamRedisUnreachable, exp_alerts: []}
      - eval_time: 6m
        alertname: BetastreamRedisUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, model: shop, instance: a}
            exp_annotations:
              summary: Consumer a of shop cannot reach Redis.
              runbook_url: docs/runbook.md#betastreamredisunreachable

  - name: Kafka goes at 5m
    interval: 1m
    input_series:
      - *a
      - *b
      - *c
      - series: betastream_server_up{job="j", instance="a", server="kafka"}
        values: 1+0x4 0+0x10
      - series: betastream_server_up{job="j", instance="b", server="redis"}
        values: 0+0x15
    alert_rule_test:
      - {eval_time: 6m, alertname: BetastreamKafkaUnreachable, exp_alerts: []}
      - eval_time: 7m
        alertname: BetastreamKafkaUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, model: shop, instance: a}
            exp_annotations:
              summary: Consumer a of shop cannot reach Kafka.
              runbook_url: docs/runbook.md#betastreamkafkaunreachable

  - name: dead letters start at 11m; the share is over all of a namespace's consumers
    interval: 1m
    input_series:
      - *a
      - *b
      - *c
      - series: betastream_events_total{job="j", instance="a", outcome="applied"}
        values: 0+600x30
      - series: betastream_events_total{job="j", instance="a", outcome="dead_letter"}
        values: 0+0x10 300+300x19
      - series: betastream_events_total{job="j", instance="b", outcome="applied"}
        values: 0+2100x30
      - series: betastream_events_total{job="j", instance="c", outcome="applied"}
        values: 0+995x30
      - series: betastream_events_total{job="j", instance="c", outcome="dead_letter"}
        values: 0+5x30
    alert_rule_test:
      - {eval_time: 20m, alertname: BetastreamDeadLetterShare, exp_alerts: []}
      - eval_time: 21m
        alertname: BetastreamDeadLetterShare
        exp_alerts:
          - exp_labels: {severity: warning, model: shop}
            exp_annotations:
              summary: shop cannot use 10% of its messages.
              runbook_url: docs/runbook.md#betastreamdeadlettershare

  - name: a consumer that starts at 5m and finds a loss reports it for an hour
    interval: 1m
    input_series:
      - *a
      - *b
      - *c
      - series: betastream_last_loss_timestamp_seconds{job="j", instance="a"}
        values: _x5 300+0x80
      - series: betastream_last_loss_timestamp_seconds{job="j", instance="c"}
        values: 0+0x85
    alert_rule_test:
      - {eval_time: 4m, alertname: BetastreamDataLost, exp_alerts: []}
      - eval_time: 5m
        alertname: BetastreamDataLost
        exp_alerts:
          - exp_labels: {severity: critical, model: shop}
            exp_annotations:
              summary: shop found within the last hour that events were lost.
              runbook_url: docs/runbook.md#betastreamdatalost
      - eval_time: 64m
        alertname: BetastreamDataLost
        exp_alerts:
          - exp_labels: {severity: critical, model: shop}
            exp_annotations:
              summary: shop found within the last hour that events were lost.
              runbook_url: docs/runbook.md#betastreamdatalost
      - {eval_time: 65m, alertname: BetastreamDataLost, exp_alerts: []}

  - name: no event after the first rate at 1m; one idle consumer among busy ones is no alert
    interval: 1m
    input_series:
      - series: betastream_info{job="j", instance="a", model="shop"}
        values: 1+0x30
      - series: betastream_info{job="j", instance="c", model="news"}
        values: 1+0x30
      - series: betastream_info{job="j", instance="d", model="news"}
        values: 1+0x30
      - series: betastream_events_total{job="j", instance="a", outcome="applied"}
        values: 500+0x30
      - series: betastream_events_total{job="j", instance="a", outcome="ignored"}
        values: 0+60x30
      - series: betastream_events_total{job="j", instance="c", outcome="applied"}
        values: 0+60x30
      - series: betastream_events_total{job="j", instance="d", outcome="applied"}
        values: 0+0x30
    alert_rule_test:
      - {eval_time: 10m, alertname: BetastreamNoEvents, exp_alerts: []}
      - eval_time: 11m
        alertname: BetastreamNoEvents
        exp_alerts:
          - exp_labels: {severity: warning, model: shop}
            exp_annotations:
              summary: shop has applied no event for at least 10 minutes.
              runbook_url: docs/runbook.md#betastreamnoevents

  - name: two items are damaged at 5m, and both consumers say so
    interval: 1m
    input_series:
      - *a
      - *b
      - *c
      - series: betastream_damaged_items{job="j", instance="a"}
        values: 0+0x4 2+0x10
      - series: betastream_damaged_items{job="j", instance="b"}
        values: 0+0x4 2+0x10
    alert_rule_test:
      - {eval_time: 9m, alertname: BetastreamDamagedItems, exp_alerts: []}
      - eval_time: 10m
        alertname: BetastreamDamagedItems
        exp_alerts:
          - exp_labels: {severity: warning, model: shop}
            exp_annotations:
              summary: shop holds the updates of 2 damaged items.
              runbook_url: docs/runbook.md#betastreamdamageditems
