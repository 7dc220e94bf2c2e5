# Prometheus alert rules. They expect the scrape job to be called cow-indexer.
groups:
  - name: cow-indexer
    rules:
      - alert: CowIndexerDown
        expr: absent(up{job="cow-indexer"} == 1)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No cow-indexer process answers.

      - alert: CowIndexerDatabaseDown
        expr: cow_indexer_database_up == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Postgres."

      - alert: CowIndexerChainLags
        expr: min by (chain) (cow_indexer_lag_seconds) > 300 unless on (chain) cow_indexer_paused == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "The newest block of {{ $labels.chain }} is {{ $value | humanizeDuration }} old."

      - alert: CowIndexerBackfillStalled
        expr: ponder_sync_is_realtime == 0 and delta(ponder_historical_completed_blocks[15m]) < 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The history of {{ $labels.chain }} is incomplete, and hardly growing."

      - alert: CowIndexerActorKeepsFailing
        expr: increase(cow_indexer_actor_restarts_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.actor }} {{ $labels.chain }} keeps being rebuilt. /api/actors has its last error."

      - alert: CowIndexerRpcEndpointFails
        expr: avg_over_time(cow_indexer_rpc_endpoint_healthy[10m]) < 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "RPC endpoint {{ $labels.endpoint }} of {{ $labels.chain }} mostly fails."

      - alert: CowIndexerOrderbookFails
        expr: >
          sum by (chain) (rate(cow_indexer_orderbook_requests_total{outcome!="ok"}[10m]))
          / sum by (chain) (rate(cow_indexer_orderbook_requests_total[10m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Most orderbook requests of {{ $labels.chain }} fail. Fills still show; postings and fees wait."

      - alert: CowIndexerOrdersNotPosted
        expr: >
          max by (chain) (cow_indexer_open_obstacles{kind="not_posted"})
          > 5 + 2 * max by (chain) (quantile_over_time(0.5, cow_indexer_open_obstacles{kind="not_posted"}[1d]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} valid orders on {{ $labels.chain }} are not in the orderbook. The watch-tower may be down."

      - alert: CowIndexerPosterStepsIn
        expr: sum by (chain) (increase(cow_indexer_postings_total{outcome="posted"}[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "The backup poster keeps posting orders on {{ $labels.chain }}. The watch-tower may be down."

      # Refusals are left out, because anyone can create orders that the orderbook refuses.
      - alert: CowIndexerPostsFail
        expr: >
          sum by (chain) (increase(cow_indexer_postings_total{outcome=~"failed|unanswered"}[10m])) > 5
          unless sum by (chain) (increase(cow_indexer_postings_total{outcome=~"posted|duplicate"}[10m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No post on {{ $labels.chain }} gets through. The table `posting` has the orderbook's answers."

      # Not by the rate of deliveries: healthy receivers would hide a dead one.
      - alert: CowIndexerWebhooksStuck
        expr: >
          cow_indexer_webhook_backlog >= cow_indexer_webhook_backlog offset 15m
          and min_over_time(cow_indexer_webhook_backlog[15m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} events wait for webhooks, and do not get fewer. `cow-indexer webhook list` says why."

      - alert: CowIndexerApiErrors
        expr: >
          sum(rate(cow_indexer_http_request_seconds_count{status="5XX", route!~"/readyz?"}[5m]))
          / sum(rate(cow_indexer_http_request_seconds_count{route!~"/readyz?"}[5m])) > 0.05
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests fail."
