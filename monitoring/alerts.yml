# Prometheus alert rules. They expect one scrape job for each cluster, with a name that starts with "unisono".
groups:
  - name: unisono
    rules:
      - alert: UnisonoDown
        expr: up{job=~"unisono.*"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The daemon at {{ $labels.instance }} is dead, stuck or out of reach."
          action: Restart it. Its readers fail once holdover.max_age has passed.

      - alert: UnisonoStale
        expr: unisono_state{state="stale"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} is stale, and its reads fail."
          action: Run `unisono doctor` there.

      - alert: UnisonoNotStarted
        expr: unisono_state{state="starting"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} has had no time since its daemon started."
          action: Run `unisono doctor` there.

      # A failover is over well within this time.
      - alert: UnisonoHoldover
        expr: unisono_state{state="holdover"} == 1
        for: 15s
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} hears nothing from the root, and its bound grows."
          action: See that its parent runs, and a majority of the root candidates.

      # Set this to what your programs can bear.
      - alert: UnisonoBoundWide
        expr: unisono_bound_seconds > 0.001
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The bound of {{ $labels.host }} is {{ $value | humanizeDuration }}."
          action: See what it is made of in unisono_bound_part_seconds.

      - alert: UnisonoAssumptionBroken
        expr: increase(unisono_alarms_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "A clock at or next to {{ $labels.host }} broke an assumption of the bound."
          action: The daemon's log names the clock and the cause.

      - alert: UnisonoTimelinesSplit
        expr: count by (job) (count by (job, timeline) (unisono_info{timeline!=""})) > 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The hosts of {{ $labels.job }} are on {{ $value }} timelines, whose times cannot be compared."
          action: Give every host the same configuration.

      - alert: UnisonoTimelineChanged
        expr: increase(unisono_timeline_changes_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} has moved to another timeline, so cluster time may have jumped."
          action: Restart what compares times from before and after. The daemon's log names both timelines.

      - alert: UnisonoRootFlapping
        expr: max by (job) (increase(unisono_root_changes_total[15m])) > 3
        labels:
          severity: warning
        annotations:
          summary: "The root of {{ $labels.job }} keeps changing."
          action: Look for loss between the root candidates, or for one that is starved of the CPU.

      - alert: UnisonoParentFlapping
        expr: increase(unisono_parent_changes_total[15m]) > 10
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} keeps changing its parent."
          action: Look at its links in `unisono delays`.

      - alert: UnisonoLinkLossy
        expr: unisono_link_loss_ratio > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the probes from {{ $labels.from }} to {{ $labels.to }} are lost."
          action: Look at the switches and queues in that direction. Most probes take the shortest path, so one spine may be the cause.

      - alert: UnisonoPathLossy
        expr: unisono_link_worst_path_loss_ratio > 0.1 and unisono_link_worst_path_loss_ratio > 2 * unisono_link_loss_ratio
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "One path from {{ $labels.from }} to {{ $labels.to }} loses {{ $value | humanizePercentage }} of its probes."
          action: Look for a spine or an uplink that all such links share. A ping may not cross it.

      # Set this and the next to what your fabric should do.
      - alert: UnisonoLinkSlow
        expr: unisono_link_delay_seconds{statistic="p99"} - ignoring (statistic) unisono_link_delay_seconds{statistic="min"} > 0.001
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Probes from {{ $labels.from }} to {{ $labels.to }} wait up to {{ $value | humanizeDuration }} in queues."
          action: Look at the switches and queues in that direction.

      - alert: UnisonoPathSlow
        expr: unisono_link_path_spread_seconds > 0.0001
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "One path from {{ $labels.from }} to {{ $labels.to }} is {{ $value | humanizeDuration }} slower than the best."
          action: Look for a spine or an uplink whose queue never drains, or for a detour.

      # The other causes are left out, since every restart of a peer brings a few such packets.
      - alert: UnisonoPacketsRejected
        expr: rate(unisono_packets_rejected_total{cause!~"no_session|replayed"}[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} keeps rejecting packets as {{ $labels.cause }}."
          action: Give every host the same key, configuration and release.

      - alert: UnisonoSystemClockFar
        expr: abs(unisono_system_offset_seconds) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The system clock of {{ $labels.host }} is {{ $value | humanizeDuration }} from cluster time."
          action: Check NTP on this host or, if every host says so, on the root candidates.

      - alert: UnisonoSystemClockWrong
        expr: unisono_system_clock_wrong == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The system clock of {{ $labels.host }} is over 100 ms wrong."
          action: Check its NTP or PTP. `unisono status --all` shows by how much.

      # A cluster that has never had UTC may not want it.
      - alert: UnisonoUtcLost
        expr: unisono_bound_seconds and max_over_time(unisono_utc_bound_seconds[1d]) unless unisono_utc_bound_seconds
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} has lost its bound to UTC, and reads of UTC fail."
          action: "`unisono status` names what each reference lacks."

      # Set this to what your programs can bear.
      - alert: UnisonoUtcBoundWide
        expr: unisono_utc_bound_seconds > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The bound of {{ $labels.host }} to UTC is {{ $value | humanizeDuration }}."
          action: Give the references nearer sources.

      - alert: UnisonoReferenceDown
        expr: max by (job, reference) (unisono_utc_reference_up) == 0 and on (job) count by (job) (unisono_utc_bound_seconds)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The reference {{ $labels.reference }} gives no UTC, or is outvoted."
          action: "`unisono status` names what it lacks."
