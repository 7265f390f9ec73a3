# Only betastream_info names the namespace (as `model`), so each rule joins with it.
groups:
  - name: betastream
    rules:
      - record: model:betastream_consumers:count
        expr: |
          count by (model) (
            betastream_info and on (job, instance) betastream_last_poll_timestamp_seconds
          )

      # During a rebalance two consumers may report one partition.
      - record: model:betastream_lag_events:sum
        expr: |
          sum by (model) (max by (model, topic, partition) (
            betastream_lag_events * on (job, instance) group_left (model) betastream_info
          ))

      - record: model_outcome:betastream_events:rate5m
        expr: |
          sum by (model, outcome) (
            rate(betastream_events_total[5m]) * on (job, instance) group_left (model) betastream_info
          )

      # Either the loop hangs, or it turns and cannot write to a Redis that answers.
      - alert: BetastreamStalled
        expr: |
          group by (model, instance) (betastream_info and on (job, instance) (
            timestamp(betastream_last_poll_timestamp_seconds)
              - betastream_last_poll_timestamp_seconds > 60
            or on (job, instance) (
              sum by (job, instance) (betastream_lag_events) > 0
              and sum by (job, instance) (rate(betastream_events_total[2m])) == 0
              and on (job, instance) betastream_server_up{server="redis"} == 1
            )
          ))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Consumer {{ $labels.instance }} of {{ $labels.model }} makes no progress."
          runbook_url: docs/runbook.md#betastreamstalled

      # Every other alert needs a consumer to report it.
      - alert: BetastreamNoConsumers
        expr: |
          last_over_time(model:betastream_consumers:count[6h])
          unless model:betastream_consumers:count
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No consumer of {{ $labels.model }} answers."
          runbook_url: docs/runbook.md#betastreamnoconsumers

      - alert: BetastreamLagGrowing
        expr: |
          model:betastream_lag_events:sum > 10000
          and deriv(model:betastream_lag_events:sum[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is {{ $value | humanize }} events behind, and losing ground."
          runbook_url: docs/runbook.md#betastreamlaggrowing

      - alert: BetastreamRedisUnreachable
        expr: |
          group by (model, instance) (
            betastream_info and on (job, instance) betastream_server_up{server="redis"} == 0
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Consumer {{ $labels.instance }} of {{ $labels.model }} cannot reach Redis."
          runbook_url: docs/runbook.md#betastreamredisunreachable

      - alert: BetastreamKafkaUnreachable
        expr: |
          group by (model, instance) (
            betastream_info and on (job, instance) betastream_server_up{server="kafka"} == 0
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Consumer {{ $labels.instance }} of {{ $labels.model }} cannot reach Kafka."
          runbook_url: docs/runbook.md#betastreamkafkaunreachable

      - alert: BetastreamDeadLetterShare
        expr: |
          sum by (model) (model_outcome:betastream_events:rate5m{outcome="dead_letter"})
          / sum by (model) (model_outcome:betastream_events:rate5m) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} cannot use {{ $value | humanizePercentage }} of its messages."
          runbook_url: docs/runbook.md#betastreamdeadlettershare

      # By its time: betastream_lost_events may have risen before a new consumer's first scrape.
      - alert: BetastreamDataLost
        expr: |
          time() - max by (model) (
            (betastream_last_loss_timestamp_seconds > 0)
            * on (job, instance) group_left (model) betastream_info
          ) < 3600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} found within the last hour that events were lost."
          runbook_url: docs/runbook.md#betastreamdatalost

      - alert: BetastreamNoEvents
        expr: sum by (model) (model_outcome:betastream_events:rate5m{outcome="applied"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has applied no event for at least 10 minutes."
          runbook_url: docs/runbook.md#betastreamnoevents

      - alert: BetastreamDamagedItems
        expr: |
          max by (model) (
            betastream_damaged_items * on (job, instance) group_left (model) betastream_info
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} holds the updates of {{ $value }} damaged items."
          runbook_url: docs/runbook.md#betastreamdamageditems
