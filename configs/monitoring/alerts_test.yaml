# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  # Host a stops, b goes on, and c was never busy.
  - interval: 1m
    input_series:
      - series: 'p11accel_operations_total{instance="a",provider="cpu",statistic="rsaprivate"}'
        values: '0+600x30 18000x30'
      - series: 'p11accel_operations_total{instance="b",provider="cpu",statistic="rsaprivate"}'
        values: '0+600x60'
      - series: 'p11accel_operations_total{instance="c",provider="cpu",statistic="rsaprivate"}'
        values: '0 5x60'
    alert_rule_test:
      - {eval_time: 35m, alertname: P11accelOffloadStopped, exp_alerts: []}
      - eval_time: 55m
        alertname: P11accelOffloadStopped
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "Offload stopped on a"
              action: "If the proxy still has traffic, it is computing for itself. Run `p11accel doctor` on its configuration, and look for it in `p11accel top`."

  # Both hosts move to a key that when-faster keeps. Later b's proxy stops using the library.
  - interval: 1m
    input_series:
      - series: 'p11accel_operations_total{instance="a",provider="cpu",statistic="rsaprivate"}'
        values: '0+600x30 18000x60'
      - series: 'p11accel_operations_total{instance="b",provider="cpu",statistic="rsaprivate"}'
        values: '0+600x30 18000x60'
      - series: 'p11accel_advised_total{instance="a"}'
        values: '0+30x90'
      - series: 'p11accel_advised_total{instance="b"}'
        values: '0+30x60 1800x30'
    alert_rule_test:
      - {eval_time: 55m, alertname: P11accelOffloadStopped, exp_alerts: []}
      - eval_time: 85m
        alertname: P11accelOffloadStopped
        exp_alerts:
          - exp_labels: {severity: critical, instance: b}
            exp_annotations:
              summary: "Offload stopped on b"
              action: "If the proxy still has traffic, it is computing for itself. Run `p11accel doctor` on its configuration, and look for it in `p11accel top`."

  # RSA-2048 loses its verdict, after a blip. RSA-4096 never had one.
  - interval: 1m
    input_series:
      - series: 'p11accel_verdict{instance="a",provider="card0",algorithm="rsa2048",verdict="hardware"}'
        values: '1x5 0 0 1x12 0x20'
      - series: 'p11accel_verdict{instance="a",provider="card0",algorithm="rsa4096",verdict="hardware"}'
        values: '0x40'
    alert_rule_test:
      - {eval_time: 12m, alertname: P11accelHardwareVerdictLost, exp_alerts: []}
      - eval_time: 30m
        alertname: P11accelHardwareVerdictLost
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, provider: card0, algorithm: rsa2048, verdict: hardware}
            exp_annotations:
              summary: "Hardware verdict lost for rsa2048 on card0"
              action: "Run `p11accel verify --provider card0`. Its reason says whether the device or only its counter stopped."

  # One restart's worth is no alert, and a steady trickle is.
  - interval: 1m
    input_series:
      - series: 'p11accel_fallbacks_total{instance="a"}'
        values: '0 0 50x28 50+1x30'
    alert_rule_test:
      - {eval_time: 20m, alertname: P11accelFallingBack, exp_alerts: []}
      - eval_time: 55m
        alertname: P11accelFallingBack
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Programs on a keep computing for themselves"
              action: "The proxy's error log has a line from p11accel with the cause, such as a key that the daemon declines."

  # A quick recovery is no alert.
  - interval: 1m
    input_series:
      - series: 'p11accel_provider_up{provider="card0"}'
        values: '1 0 1 1 0x10'
    alert_rule_test:
      - {eval_time: 2m, alertname: P11accelProviderDown, exp_alerts: []}
      - eval_time: 8m
        alertname: P11accelProviderDown
        exp_alerts:
          - exp_labels: {severity: warning, provider: card0}
            exp_annotations:
              summary: "Provider card0 is down"
              action: "Run `p11accel status` for the cause. The daemon retries by itself, except after a rejected PIN."

  # Expiry must last.
  - interval: 1m
    input_series:
      - series: 'p11accel_expired_total{provider="card0"}'
        values: '0+10x30'
    alert_rule_test:
      - {eval_time: 8m, alertname: P11accelOverloaded, exp_alerts: []}
      - eval_time: 20m
        alertname: P11accelOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, provider: card0}
            exp_annotations:
              summary: "Requests expire in the queue of card0"
              action: "Add a provider and set `policy: balanced`, or raise the token's `sessions`."

  # The scrape fails.
  - interval: 1m
    input_series:
      - series: 'up{job="p11accel",instance="a"}'
        values: '1 1 0x10'
    alert_rule_test:
      - {eval_time: 3m, alertname: P11accelDown, exp_alerts: []}
      - eval_time: 6m
        alertname: P11accelDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: p11accel}
            exp_annotations:
              summary: "p11accel on a does not answer"
              action: "Run `systemctl status p11accel`. Meanwhile named keys fail, and transparent keys use the proxy's processor."

  # A failed reload that is mended at once is no alert.
  - interval: 1m
    input_series:
      - series: 'p11accel_degraded{instance="a"}'
        values: '0 1 1 0 1x20'
    alert_rule_test:
      - {eval_time: 7m, alertname: P11accelDegraded, exp_alerts: []}
      - eval_time: 20m
        alertname: P11accelDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "p11accel on a is degraded"
              action: "Run `p11accel status` as root. It lists each problem."

  # Neither ordinary answers nor one burst is an alert.
  - interval: 1m
    input_series:
      - {series: 'p11accel_refusals_total{instance="a",reason="unavailable"}', values: '0+1x30'}
      - {series: 'p11accel_refusals_total{instance="a",reason="denied"}', values: '0+1x30'}
      - {series: 'p11accel_refusals_total{instance="a",reason="deadline"}', values: '0 500x29'}
      - {series: 'p11accel_refusals_total{instance="a",reason="bad_signature"}', values: '0+99x30'}
      - {series: 'p11accel_refusals_total{instance="a",reason="decryption_failed"}', values: '0+99x30'}
      - {series: 'p11accel_refusals_total{instance="a",reason="exists"}', values: '0+99x30'}
      - {series: 'p11accel_refusals_total{instance="a",reason="unsupported"}', values: '0+99x30'}
    alert_rule_test:
      - {eval_time: 9m, alertname: P11accelRequestsFailing, exp_alerts: []}
      - eval_time: 20m
        alertname: P11accelRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, reason: unavailable}
            exp_annotations:
              summary: "Requests on a keep failing: unavailable"
              action: "Run `p11accel status` as root. The daemon's log gives the cause, and `p11accel top` the caller."
      - eval_time: 20m
        alertname: P11accelRequestsRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: denied}
            exp_annotations:
              summary: "Requests on a keep being refused: denied"
              action: "The daemon's log names the user and the process. Check the key's name and its `allow`."

  # Alerts that look back a day last as long as their fault, which here ends at hour 27.
  - interval: 5m
    input_series:
      - series: 'p11accel_operations_total{instance="a",provider="card0",statistic="rsaprivate"}'
        values: '0+3000x12 36000x311 39000+3000x24'
      - series: 'p11accel_verdict{instance="a",provider="card0",algorithm="rsa2048",verdict="hardware"}'
        values: '1x12 0x311 1x24'
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 26h30m
        exp_samples:
          - {labels: '{alertname="P11accelOffloadStopped"}', value: 1}
          - {labels: '{alertname="P11accelHardwareVerdictLost"}', value: 1}
      - {expr: ALERTS, eval_time: 28h, exp_samples: []}

  # card1 is idle, so nothing rechecks it.
  - interval: 5m
    input_series:
      - {series: 'p11accel_stored_key_verdicts{instance="a",provider="card0",verdict="software"}', values: '0x12 1x12 0x300'}
      - {series: 'p11accel_stored_key_verdicts{instance="a",provider="card0",verdict="hardware"}', values: '2x324'}
      - {series: 'p11accel_verdict_proved_timestamp_seconds{instance="a",provider="card0",algorithm="rsa2048"}', values: '60x324'}
      - {series: 'p11accel_verdict_proved_timestamp_seconds{instance="a",provider="card1",algorithm="rsa2048"}', values: '60x324'}
      - {series: 'p11accel_operations_total{instance="a",provider="card0",statistic="rsaprivate"}', values: '0+3000x324'}
      - {series: 'p11accel_operations_total{instance="a",provider="card1",statistic="rsaprivate"}', values: '0x324'}
    promql_expr_test:
      - expr: count by (alertname, provider) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples: [{labels: '{alertname="P11accelStoredKeyInSoftware",provider="card0"}', value: 1}]
      - {expr: ALERTS, eval_time: 23h, exp_samples: []}
      - expr: count by (alertname, provider) (ALERTS{alertstate="firing"})
        eval_time: 26h
        exp_samples: [{labels: '{alertname="P11accelProofOld",provider="card0"}', value: 1}]
