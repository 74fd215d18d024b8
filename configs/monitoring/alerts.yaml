# Prometheus rules for p11accel. They expect a scrape job named p11accel.
groups:
  - name: p11accel
    rules:
      - alert: P11accelOffloadStopped
        # It did over one operation a minute in the last day, and does none now.
        # Its own past firing keeps it going once that day is out of the window.
        # Programs that keep their work under `offload: when-faster` go on asking what to keep.
        expr: |
          sum by (instance) (rate(p11accel_operations_total[10m])) == 0
          and on (instance) (
            sum by (instance) (increase(p11accel_operations_total[1d])) > 1440
            or max by (instance) (max_over_time(ALERTS{alertname="P11accelOffloadStopped", alertstate="firing"}[1d]))
          )
          unless on (instance) rate(p11accel_advised_total[10m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Offload stopped on {{ $labels.instance }}"
          action: "If the proxy still has traffic, it is computing for itself. Run `p11accel doctor` on its configuration, and look for it in `p11accel top`."

      - alert: P11accelHardwareVerdictLost
        expr: |
          p11accel_verdict{verdict="hardware"} == 0
          and on (instance, provider, algorithm) (
            max_over_time(p11accel_verdict{verdict="hardware"}[1d]) == 1
            or max_over_time(ALERTS{alertname="P11accelHardwareVerdictLost", alertstate="firing"}[1d])
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Hardware verdict lost for {{ $labels.algorithm }} on {{ $labels.provider }}"
          action: "Run `p11accel verify --provider {{ $labels.provider }}`. Its reason says whether the device or only its counter stopped."

      - alert: P11accelStoredKeyInSoftware
        expr: sum by (instance, provider) (p11accel_stored_key_verdicts{verdict=~"software|partial"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A key stored on {{ $labels.provider }} does not reach its device"
          action: "Run `p11accel status` as root for its name, and then `p11accel verify --key NAME`."

      - alert: P11accelProofOld
        # With `shared: true`, drowned rechecks leave the verdict standing. An idle provider is not rechecked.
        expr: |
          time() - max by (instance, provider) (p11accel_verdict_proved_timestamp_seconds) > 86400
          and on (instance, provider) sum by (instance, provider) (rate(p11accel_operations_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No probe has proved {{ $labels.provider }} for a day"
          action: "Other traffic on the device could be covering for software. Run `p11accel verify --provider {{ $labels.provider }}` when it is quieter."

      - alert: P11accelDegraded
        expr: p11accel_degraded == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "p11accel on {{ $labels.instance }} is degraded"
          action: "Run `p11accel status` as root. It lists each problem."

      - alert: P11accelRequestsFailing
        # Every reason but the next alert's, and those that are ordinary answers.
        expr: |
          sum by (instance, reason) (increase(p11accel_refusals_total{
            reason!~"denied|unknown_key|invalid|version|bad_signature|decryption_failed|exists|unsupported"}[10m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Requests on {{ $labels.instance }} keep failing: {{ $labels.reason }}"
          action: "Run `p11accel status` as root. The daemon's log gives the cause, and `p11accel top` the caller."

      - alert: P11accelRequestsRefused
        # Any local user can cause these.
        expr: sum by (instance, reason) (increase(p11accel_refusals_total{reason=~"denied|unknown_key|invalid|version"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests on {{ $labels.instance }} keep being refused: {{ $labels.reason }}"
          action: "The daemon's log names the user and the process. Check the key's name and its `allow`."

      - alert: P11accelFallingBack
        expr: sum by (instance) (increase(p11accel_fallbacks_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Programs on {{ $labels.instance }} keep computing for themselves"
          action: "The proxy's error log has a line from p11accel with the cause, such as a key that the daemon declines."

      - alert: P11accelKeyUseUnrecorded
        expr: increase(p11accel_key_uses_unrecorded_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Uses of keys on {{ $labels.instance }} are missing from the log"
          action: "Whatever reads the daemon's log is stuck or too slow. Restart it, or set `log.key_use: summary`."

      - alert: P11accelProviderDown
        expr: p11accel_provider_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Provider {{ $labels.provider }} is down"
          action: "Run `p11accel status` for the cause. The daemon retries by itself, except after a rejected PIN."

      - alert: P11accelOverloaded
        expr: increase(p11accel_expired_total[5m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests expire in the queue of {{ $labels.provider }}"
          action: "Add a provider and set `policy: balanced`, or raise the token's `sessions`."

      - alert: P11accelDown
        expr: up{job="p11accel"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "p11accel on {{ $labels.instance }} does not answer"
          action: "Run `systemctl status p11accel`. Meanwhile named keys fail, and transparent keys use the proxy's processor."
