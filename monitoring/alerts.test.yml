# Unit tests of the rules: promtool test rules monitoring/alerts.test.yml
# Each rule meets a series that must fire it, and one that must not.
rule_files: [alerts.yml]
evaluation_interval: 15s
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="unisono",instance="a"}', values: 1 0 0 0}
      - {series: 'up{job="unisono",instance="restarted"}', values: 1 1 1 0}
      - {series: 'up{job="other",instance="a"}', values: 0 0 0 0}
    alert_rule_test:
      - alertname: UnisonoDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: unisono, instance: a}
            exp_annotations:
              summary: The daemon at a is dead, stuck or out of reach.
              action: Restart it. Its readers fail once holdover.max_age has passed.

  - interval: 1m
    input_series:
      - {series: 'unisono_state{host="a",state="stale"}', values: 0 1}
      - {series: 'unisono_state{host="b",state="stale"}', values: 1 0}
      - {series: 'unisono_state{host="b",state="synced"}', values: 0 1}
    alert_rule_test:
      - alertname: UnisonoStale
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, host: a, state: stale}
            exp_annotations:
              summary: a is stale, and its reads fail.
              action: Run `unisono doctor` there.

  - interval: 1m
    input_series:
      - {series: 'unisono_state{host="a",state="starting"}', values: 1 1 1 1}
      - {series: 'unisono_state{host="restarted",state="starting"}', values: 0 0 1 1}
    alert_rule_test:
      - alertname: UnisonoNotStarted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, host: a, state: starting}
            exp_annotations:
              summary: a has had no time since its daemon started.
              action: Run `unisono doctor` there.

  - interval: 15s
    input_series:
      - {series: 'unisono_state{host="a",state="holdover"}', values: 0 1 1}
      - {series: 'unisono_state{host="failover",state="holdover"}', values: 0 0 1}
    alert_rule_test:
      - alertname: UnisonoHoldover
        eval_time: 30s
        exp_alerts:
          - exp_labels: {severity: warning, host: a, state: holdover}
            exp_annotations:
              summary: a hears nothing from the root, and its bound grows.
              action: See that its parent runs, and a majority of the root candidates.

  - interval: 1m
    input_series:
      - {series: 'unisono_bound_seconds{host="a"}', values: 0.002x3}
      - {series: 'unisono_bound_seconds{host="b"}', values: 0.00002 0.00002 0.002 0.002}
    alert_rule_test:
      - alertname: UnisonoBoundWide
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, host: a}
            exp_annotations:
              summary: The bound of a is 2ms.
              action: See what it is made of in unisono_bound_part_seconds.

  - interval: 1m
    input_series:
      - {series: 'unisono_alarms_total{host="a"}', values: 0 0 1 1}
      - {series: 'unisono_alarms_total{host="restarted"}', values: 4 4 0 0}
    alert_rule_test:
      - alertname: UnisonoAssumptionBroken
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, host: a}
            exp_annotations:
              summary: A clock at or next to a broke an assumption of the bound.
              action: The daemon's log names the clock and the cause.

  - interval: 1m
    input_series:
      - {series: 'unisono_info{job="split",host="a",timeline="1"}', values: 1x2}
      - {series: 'unisono_info{job="split",host="b",timeline="2"}', values: 1x2}
      - {series: 'unisono_info{job="whole",host="a",timeline="3"}', values: 1x2}
      - {series: 'unisono_info{job="whole",host="b",timeline="3"}', values: 1x2}
      - {series: 'unisono_info{job="whole",host="starting",timeline=""}', values: 1x2}
    alert_rule_test:
      - alertname: UnisonoTimelinesSplit
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: split}
            exp_annotations:
              summary: The hosts of split are on 2 timelines, whose times cannot be compared.
              action: Give every host the same configuration.

  - interval: 1m
    input_series:
      - {series: 'unisono_timeline_changes_total{host="moved"}', values: 0x3 1x3}
      - {series: 'unisono_timeline_changes_total{host="stayed"}', values: 1x7}
    alert_rule_test:
      - alertname: UnisonoTimelineChanged
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, host: moved}
            exp_annotations:
              summary: moved has moved to another timeline, so cluster time may have jumped.
              action: Restart what compares times from before and after. The daemon's log names both timelines.

  - interval: 1m
    input_series:
      - {series: 'unisono_root_changes_total{job="restless",host="a"}', values: 0+1x15}
      - {series: 'unisono_root_changes_total{job="calm",host="a"}', values: 0x7 2x7}
    alert_rule_test:
      - alertname: UnisonoRootFlapping
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: restless}
            exp_annotations:
              summary: The root of restless keeps changing.
              action: Look for loss between the root candidates, or for one that is starved of the CPU.

  - interval: 1m
    input_series:
      - {series: 'unisono_parent_changes_total{host="a"}', values: 0+1x15}
      - {series: 'unisono_parent_changes_total{host="b"}', values: 0x7 4x7}
    alert_rule_test:
      - alertname: UnisonoParentFlapping
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, host: a}
            exp_annotations:
              summary: a keeps changing its parent.
              action: Look at its links in `unisono delays`.

  - interval: 1m
    input_series:
      - {series: 'unisono_link_loss_ratio{host="a",from="b",to="a"}', values: 0.2x6}
      - {series: 'unisono_link_loss_ratio{host="a",from="a",to="b"}', values: 0.01x6}
      - {series: 'unisono_link_worst_path_loss_ratio{host="a",from="b",to="a"}', values: 0.2x6}
      - {series: 'unisono_link_worst_path_loss_ratio{host="a",from="a",to="b"}', values: 0.3x6}
      - {series: 'unisono_link_loss_ratio{host="a",from="a",to="c"}', values: 0x2 0.08x3}
      - {series: 'unisono_link_worst_path_loss_ratio{host="a",from="a",to="c"}', values: 0x2 1x3}
    alert_rule_test:
      - alertname: UnisonoPathLossy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, from: a, to: b}
            exp_annotations:
              summary: One path from a to b loses 30% of its probes.
              action: Look for a spine or an uplink that all such links share. A ping may not cross it.
          - exp_labels: {severity: warning, host: a, from: a, to: c}
            exp_annotations:
              summary: One path from a to c loses 100% of its probes.
              action: Look for a spine or an uplink that all such links share. A ping may not cross it.
      - alertname: UnisonoLinkLossy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, from: b, to: a}
            exp_annotations:
              summary: 20% of the probes from b to a are lost.
              action: Look at the switches and queues in that direction. Most probes take the shortest path, so one spine may be the cause.

  - interval: 1m
    input_series:
      - {series: 'unisono_link_delay_seconds{host="a",from="b",to="a",statistic="min"}', values: 0.25x6}
      - {series: 'unisono_link_delay_seconds{host="a",from="b",to="a",statistic="p99"}', values: 0.375x6}
      - {series: 'unisono_link_delay_seconds{host="a",from="a",to="b",statistic="min"}', values: 0.25x6}
      - {series: 'unisono_link_delay_seconds{host="a",from="a",to="b",statistic="p99"}', values: 0.2501x6}
      - {series: 'unisono_link_path_spread_seconds{host="a",from="a",to="b"}', values: 0.002x6}
      - {series: 'unisono_link_path_spread_seconds{host="a",from="b",to="a"}', values: 0.000004x6}
    alert_rule_test:
      - alertname: UnisonoLinkSlow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, from: b, to: a}
            exp_annotations:
              summary: Probes from b to a wait up to 125ms in queues.
              action: Look at the switches and queues in that direction.
      - alertname: UnisonoPathSlow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, from: a, to: b}
            exp_annotations:
              summary: One path from a to b is 2ms slower than the best.
              action: Look for a spine or an uplink whose queue never drains, or for a detour.

  - interval: 1m
    input_series:
      - {series: 'unisono_packets_rejected_total{host="a",cause="forged"}', values: 0+60x8}
      - {series: 'unisono_packets_rejected_total{host="a",cause="no_session"}', values: 0+60x8}
      - {series: 'unisono_packets_rejected_total{host="scanned",cause="malformed"}', values: 0x6 3 3}
    alert_rule_test:
      - alertname: UnisonoPacketsRejected
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, cause: forged}
            exp_annotations:
              summary: a keeps rejecting packets as forged.
              action: Give every host the same key, configuration and release.

  - interval: 1m
    input_series:
      - {series: 'unisono_system_offset_seconds{host="a"}', values: -3+0x16}
      - {series: 'unisono_system_offset_seconds{host="b"}', values: 0.04x16}
    alert_rule_test:
      - alertname: UnisonoSystemClockFar
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, host: a}
            exp_annotations:
              summary: The system clock of a is 3s from cluster time.
              action: Check NTP on this host or, if every host says so, on the root candidates.

  - interval: 1m
    input_series:
      - {series: 'unisono_system_clock_wrong{host="a"}', values: 1x6}
      - {series: 'unisono_system_clock_wrong{host="b"}', values: 0x6}
      - {series: 'unisono_utc_bound_seconds{host="a",job="unisono"}', values: 0.2x6}
      - {series: 'unisono_utc_bound_seconds{host="b",job="unisono"}', values: 0.001 stale}
      - {series: 'unisono_bound_seconds{host="a",job="unisono"}', values: 0.00001x6}
      - {series: 'unisono_bound_seconds{host="b",job="unisono"}', values: 0.00001x6}
      - {series: 'unisono_bound_seconds{host="never",job="other"}', values: 0.00001x6}
      - {series: 'unisono_utc_reference_up{host="a",job="unisono",reference="a"}', values: 1x6}
      - {series: 'unisono_utc_reference_up{host="a",job="unisono",reference="b"}', values: 0x6}
      - {series: 'unisono_utc_reference_up{host="never",job="other",reference="c"}', values: 0x6}
    alert_rule_test:
      - alertname: UnisonoSystemClockWrong
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, host: a}
            exp_annotations:
              summary: The system clock of a is over 100 ms wrong.
              action: Check its NTP or PTP. `unisono status --all` shows by how much.
      - alertname: UnisonoUtcLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, host: b, job: unisono}
            exp_annotations:
              summary: b has lost its bound to UTC, and reads of UTC fail.
              action: "`unisono status` names what each reference lacks."
      - alertname: UnisonoUtcBoundWide
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, host: a, job: unisono}
            exp_annotations:
              summary: The bound of a to UTC is 200ms.
              action: Give the references nearer sources.
      - alertname: UnisonoReferenceDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: unisono, reference: b}
            exp_annotations:
              summary: The reference b gives no UTC, or is outvoted.
              action: "`unisono status` names what it lacks."
