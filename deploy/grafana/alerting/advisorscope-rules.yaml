apiVersion: 1
groups:
  - orgId: 1
    name: advisorscope
    folder: advisorscope
    interval: 1m
    rules:
      - uid: advisorscope-runaway-conversation
        title: Runaway conversation
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: critical
          rule: runaway-conversation
        annotations:
          summary: '{{ $labels.service }}: a conversation made {{ printf "%.1f" $values.A.Value }} consultations in 24 hours, and advice cost {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }}.'
          description: Set max_uses on the advisor tool, or maxConsultations in withConversation.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-24h&to=now"
          runbook: docs/alerts.md#runaway-conversation
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(if(count() = 1, max(c.consultationCount), maxIf(c.consultationCount, c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15))), 0)) AS "value", toFloat64(ifNull(if(count() = 1, max(c.advisorCost), sumIf(c.advisorCost, c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15))), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(if(c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15), c.consultationCount, 0), 0), c.conversation)) AS "topConversation", ifNull(sumIf(c.shortWindowConsultationCount, c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15)) > 0, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost", sumIf(u.consultations, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND NOT u.outcome = 'max_uses_exceeded') AS "shortWindowConsultationCount", sumIf(u.calls, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND u.offered) AS "shortWindowEnabledCallCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.role = 'advisor') AND (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (countIf(c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15)) > 0) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(if(count() = 1, max(c.consultationCount), maxIf(c.consultationCount, c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15))), 0)) AS "value", toFloat64(ifNull(if(count() = 1, max(c.advisorCost), sumIf(c.advisorCost, c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15))), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(if(c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15), c.consultationCount, 0), 0), c.conversation)) AS "topConversation", ifNull(sumIf(c.shortWindowConsultationCount, c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15)) > 0, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost", sumIf(u.consultations, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND NOT u.outcome = 'max_uses_exceeded') AS "shortWindowConsultationCount", sumIf(u.calls, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND u.offered) AS "shortWindowEnabledCallCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.role = 'advisor') AND (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (countIf(c.conversation != '' AND (c.consultationCount > 10 OR c.advisorCost > 15)) > 0) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-consultation-rate
        title: Consultation rate over its limit
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: consultation-rate
        annotations:
          summary: '{{ $labels.service }}: {{ printf "%.1f" $values.A.Value }} consultations per 100 calls in 24 hours, costing {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }}.'
          description: Tell the executor in its system prompt when to consult. Set max_uses on the advisor tool, or maxConsultations in withConversation.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-24h&to=now"
          runbook: docs/alerts.md#consultation-rate
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull((100 * sum(c.consultationCount)) / nullIf(sum(c.enabledCallCount), 0), 0)) AS "value", toFloat64(ifNull(sum(c.advisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.advisorCost, 0), c.conversation)) AS "topConversation", ifNull(100 * (sum(c.shortWindowConsultationCount)) / nullIf(sum(c.shortWindowEnabledCallCount), 0) > 25, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost", sumIf(u.calls, u.offered) AS "enabledCallCount", sumIf(u.consultations, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND NOT u.outcome = 'max_uses_exceeded') AS "shortWindowConsultationCount", sumIf(u.calls, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND u.offered) AS "shortWindowEnabledCallCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING ((100 * sum(c.consultationCount)) / nullIf(sum(c.enabledCallCount), 0) > 25 AND sum(c.enabledCallCount) >= 50) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull((100 * sum(c.consultationCount)) / nullIf(sum(c.enabledCallCount), 0), 0)) AS "value", toFloat64(ifNull(sum(c.advisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.advisorCost, 0), c.conversation)) AS "topConversation", ifNull(100 * (sum(c.shortWindowConsultationCount)) / nullIf(sum(c.shortWindowEnabledCallCount), 0) > 25, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost", sumIf(u.calls, u.offered) AS "enabledCallCount", sumIf(u.consultations, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND NOT u.outcome = 'max_uses_exceeded') AS "shortWindowConsultationCount", sumIf(u.calls, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND u.offered) AS "shortWindowEnabledCallCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING ((100 * sum(c.consultationCount)) / nullIf(sum(c.enabledCallCount), 0) > 25 AND sum(c.enabledCallCount) >= 50) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-rate-jump
        title: Consultation rate spike
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: rate-jump
        annotations:
          summary: '{{ $labels.service }}: the consultation rate is {{ printf "%.1f" $values.A.Value }} times the rate of the past week, costing {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }} in the last hour or two.'
          description: Find what changed with "advisorscope report --compare". Set max_uses on the advisor tool, or maxConsultations in withConversation.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-168h&to=now"
          runbook: docs/alerts.md#rate-jump
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 604800
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(((sum(c.recentConsultationCount)) / nullIf(sum(c.recentEnabledCallCount), 0)) / nullIf((greatest(1, sum(c.consultationCount - c.recentConsultationCount))) / nullIf(sum(c.enabledCallCount - c.recentEnabledCallCount), 0), 0), 0)) AS "value", toFloat64(ifNull(sum(c.recentAdvisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.recentAdvisorCost, 0), c.conversation)) AS "topConversation", ifNull(((sum(c.shortWindowConsultationCount)) / nullIf(sum(c.shortWindowEnabledCallCount), 0)) / nullIf((greatest(1, sum(c.consultationCount - c.recentConsultationCount))) / nullIf(sum(c.enabledCallCount - c.recentEnabledCallCount), 0), 0) > 3, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", sumIf(u.calls, u.offered) AS "enabledCallCount", sumIf(u.consultations, u.time >= toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 1 HOUR) AND NOT u.outcome = 'max_uses_exceeded') AS "recentConsultationCount", sumIf(u.calls, u.time >= toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 1 HOUR) AND u.offered) AS "recentEnabledCallCount", round(sumIf(u.cost, u.time >= toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 1 HOUR) AND u.role = 'advisor'), 10) AS "recentAdvisorCost", sumIf(u.consultations, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND NOT u.outcome = 'max_uses_exceeded') AS "shortWindowConsultationCount", sumIf(u.calls, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND u.offered) AS "shortWindowEnabledCallCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (((sum(c.recentConsultationCount)) / nullIf(sum(c.recentEnabledCallCount), 0)) / nullIf((greatest(1, sum(c.consultationCount - c.recentConsultationCount))) / nullIf(sum(c.enabledCallCount - c.recentEnabledCallCount), 0), 0) > 3 AND sum(c.recentConsultationCount) >= 10 AND sum(c.enabledCallCount - c.recentEnabledCallCount) >= 50) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 604800
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(((sum(c.recentConsultationCount)) / nullIf(sum(c.recentEnabledCallCount), 0)) / nullIf((greatest(1, sum(c.consultationCount - c.recentConsultationCount))) / nullIf(sum(c.enabledCallCount - c.recentEnabledCallCount), 0), 0), 0)) AS "value", toFloat64(ifNull(sum(c.recentAdvisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.recentAdvisorCost, 0), c.conversation)) AS "topConversation", ifNull(((sum(c.shortWindowConsultationCount)) / nullIf(sum(c.shortWindowEnabledCallCount), 0)) / nullIf((greatest(1, sum(c.consultationCount - c.recentConsultationCount))) / nullIf(sum(c.enabledCallCount - c.recentEnabledCallCount), 0), 0) > 3, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", sumIf(u.calls, u.offered) AS "enabledCallCount", sumIf(u.consultations, u.time >= toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 1 HOUR) AND NOT u.outcome = 'max_uses_exceeded') AS "recentConsultationCount", sumIf(u.calls, u.time >= toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 1 HOUR) AND u.offered) AS "recentEnabledCallCount", round(sumIf(u.cost, u.time >= toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 1 HOUR) AND u.role = 'advisor'), 10) AS "recentAdvisorCost", sumIf(u.consultations, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND NOT u.outcome = 'max_uses_exceeded') AS "shortWindowConsultationCount", sumIf(u.calls, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE) AND u.offered) AS "shortWindowEnabledCallCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (((sum(c.recentConsultationCount)) / nullIf(sum(c.recentEnabledCallCount), 0)) / nullIf((greatest(1, sum(c.consultationCount - c.recentConsultationCount))) / nullIf(sum(c.enabledCallCount - c.recentEnabledCallCount), 0), 0) > 3 AND sum(c.recentConsultationCount) >= 10 AND sum(c.enabledCallCount - c.recentEnabledCallCount) >= 50) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-past-break-even
        title: Advisor spend is past break-even
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: past-break-even
        annotations:
          summary: '{{ $labels.service }}: calls in 24 hours cost an estimated {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }} ({{ printf "%.1f" $values.A.Value }}%) more than the all-Opus baseline.'
          description: Set caching or max_uses on the advisor tool; "advisorscope advise" estimates the savings of each.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-24h&to=now"
          runbook: docs/alerts.md#past-break-even
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull((100 * sum(c.excessCost)) / nullIf(sum(c.baselineCost), 0), 0)) AS "value", toFloat64(ifNull(sum(c.excessCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.excessCost, 0), c.conversation)) AS "topConversation", ifNull(sum(c.shortWindowExcessCost) > 0, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", round(sumIf(u.cost - u.baseline_cost, 1), 10) AS "excessCost", round(sumIf(u.cost - u.baseline_cost, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE)), 10) AS "shortWindowExcessCost", if(countIf(u.compared) = 0, NULL, round(sumIf(u.baseline_cost, u.compared), 10)) AS "baselineCost", sum(u.calls) AS "comparedCallCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.compared) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.excessCost) > 1 AND sum(c.comparedCallCount) >= 50) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull((100 * sum(c.excessCost)) / nullIf(sum(c.baselineCost), 0), 0)) AS "value", toFloat64(ifNull(sum(c.excessCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.excessCost, 0), c.conversation)) AS "topConversation", ifNull(sum(c.shortWindowExcessCost) > 0, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", round(sumIf(u.cost - u.baseline_cost, 1), 10) AS "excessCost", round(sumIf(u.cost - u.baseline_cost, u.time >= toStartOfFiveMinutes(toDateTime($__toTime_ms, 'UTC') - INTERVAL 50 MINUTE)), 10) AS "shortWindowExcessCost", if(countIf(u.compared) = 0, NULL, round(sumIf(u.baseline_cost, u.compared), 10)) AS "baselineCost", sum(u.calls) AS "comparedCallCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.compared) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.excessCost) > 1 AND sum(c.comparedCallCount) >= 50) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-advisor-failing
        title: Advisor is failing
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: critical
          rule: advisor-failing
        annotations:
          summary: '{{ $labels.service }}: {{ printf "%.1f" $values.A.Value }}% of consultations failed in 6 hours, while the service spent {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }}.'
          description: Look up the error code on the Consultations dashboard, then change the advisor tool's model or raise that model's rate limit.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-6h&to=now"
          runbook: docs/alerts.md#advisor-failing
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 21600
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(100 * (sum(c.failureCount)) / nullIf(sum(c.consultationCount), 0), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.failureCount, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", round(sumIf(u.cost, 1), 10) AS "totalCost", sumIf(u.consultations, u.failed AND NOT u.outcome = 'max_uses_exceeded') AS "failureCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING ((sum(c.failureCount)) / nullIf(sum(c.consultationCount), 0) > 0.2 AND sum(c.consultationCount) >= 10) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 21600
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(100 * (sum(c.failureCount)) / nullIf(sum(c.consultationCount), 0), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.failureCount, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", round(sumIf(u.cost, 1), 10) AS "totalCost", sumIf(u.consultations, u.failed AND NOT u.outcome = 'max_uses_exceeded') AS "failureCount" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING ((sum(c.failureCount)) / nullIf(sum(c.consultationCount), 0) > 0.2 AND sum(c.consultationCount) >= 10) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-pipeline-blind
        title: Calls are not reaching the store
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: critical
          rule: pipeline-blind
        annotations:
          summary: '{{ $labels.service }}: calls, spans or messages that were dropped, rejected, damaged or late in the last hour: {{ printf "%.1f" $values.A.Value }}. The spend in that hour is {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }}.'
          description: The Data quality dashboard names the cause. Check the agents' ADVISORSCOPE_ENDPOINT and the consumers' logs.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-1h&to=now"
          runbook: docs/alerts.md#pipeline-blind
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 3600
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.lostCount), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.totalCost, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", 0.0 AS "lostCount", round(sumIf(u.cost, 1), 10) AS "totalCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE 1 GROUP BY u.service, u.conversation UNION ALL SELECT if(u.service = '', 'advisorscope', toString(u.service)) AS "service", '' AS "conversation", 1 AS "isLowerBound", toFloat64(multiIf(u.kind = 'lag', u.count > 300, u.kind = 'uninstrumented', 0, u.count)) AS "lostCount", 0.0 AS "totalCost" FROM notices AS u WHERE u.time >= $__fromTime_ms) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.lostCount) > 0) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 3600
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.lostCount), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.totalCost, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", 0.0 AS "lostCount", round(sumIf(u.cost, 1), 10) AS "totalCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE 1 GROUP BY u.service, u.conversation UNION ALL SELECT if(u.service = '', 'advisorscope', toString(u.service)) AS "service", '' AS "conversation", 1 AS "isLowerBound", toFloat64(multiIf(u.kind = 'lag', u.count > 300, u.kind = 'uninstrumented', 0, u.count)) AS "lostCount", 0.0 AS "totalCost" FROM notices AS u WHERE u.time >= $__fromTime_ms) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.lostCount) > 0) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-ingest-stopped
        title: A steady service has stopped sending calls
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: ingest-stopped
        annotations:
          summary: '{{ $labels.service }}: no calls for over an hour, after {{ printf "%.1f" $values.A.Value }} calls costing {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }} in a day with no idle hour.'
          description: Check that the agent is running, then check its ADVISORSCOPE_ENDPOINT and the consumers' lag.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-26h&to=now"
          runbook: docs/alerts.md#ingest-stopped
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 93600
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.calls), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(toUnixTimestamp(c.lastActiveHour), 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sum(u.calls) AS "calls", round(sumIf(u.cost, 1), 10) AS "totalCost", groupUniqArray(toStartOfHour(u.time)) AS "activeHours", max(toStartOfHour(u.time)) AS "lastActiveHour" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE 1 GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (max(c.lastActiveHour) < toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 1 HOUR) AND sum(c.calls) >= 50 AND uniqExactArray(c.activeHours) > dateDiff('hour', toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 25 HOUR), max(c.lastActiveHour)) AND uniqExactArray(c.activeHours) >= 12) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 93600
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.calls), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(toUnixTimestamp(c.lastActiveHour), 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sum(u.calls) AS "calls", round(sumIf(u.cost, 1), 10) AS "totalCost", groupUniqArray(toStartOfHour(u.time)) AS "activeHours", max(toStartOfHour(u.time)) AS "lastActiveHour" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE 1 GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (max(c.lastActiveHour) < toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 1 HOUR) AND sum(c.calls) >= 50 AND uniqExactArray(c.activeHours) > dateDiff('hour', toStartOfHour(toDateTime($__toTime_ms, 'UTC') - INTERVAL 25 HOUR), max(c.lastActiveHour)) AND uniqExactArray(c.activeHours) >= 12) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-cache-wasted
        title: Advisor cache is ineffective
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: cache-wasted
        annotations:
          summary: '{{ $labels.service }}: {{ printf "%.1f" $values.A.Value }} conversations in 24 hours consulted repeatedly with no cache reads, or paid for writes that were never read; those prompts cost {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }}.'
          description: 'Set caching on the advisor tool as "advisorscope advise" recommends, and keep clear_thinking at keep: "all".'
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-24h&to=now"
          runbook: docs/alerts.md#cache-wasted
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(countIf((c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) OR (c.cacheReadTokens = 0 AND c.cacheWriteTokens > 0)), 0)) AS "value", toFloat64(ifNull(sumIf(c.promptCost, (c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) OR (c.cacheReadTokens = 0 AND c.cacheWriteTokens > 0)), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(if((c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) OR (c.cacheReadTokens = 0 AND c.cacheWriteTokens > 0), c.promptCost, 0), 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, u.answered) AS "answeredCount", sum(u.cache_read_tokens) AS "cacheReadTokens", sum(u.cache_write_5m_tokens + u.cache_write_1h_tokens) AS "cacheWriteTokens", round(sumIf(u.prompt_cost, 1), 10) AS "promptCost", if(countIf((1) AND u.price_key != '' AND NOT u.unpriced) = 0, NULL, round(sumIf(u.prompt_tokens * u.input_rate - u.prompt_cost, 1), 10)) AS "cacheSavings" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.role = 'advisor') AND (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (countIf(c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) >= 3 OR (countIf((c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) OR (c.cacheReadTokens = 0 AND c.cacheWriteTokens > 0)) >= 3 AND sum(c.cacheSavings) < 0)) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(countIf((c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) OR (c.cacheReadTokens = 0 AND c.cacheWriteTokens > 0)), 0)) AS "value", toFloat64(ifNull(sumIf(c.promptCost, (c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) OR (c.cacheReadTokens = 0 AND c.cacheWriteTokens > 0)), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(if((c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) OR (c.cacheReadTokens = 0 AND c.cacheWriteTokens > 0), c.promptCost, 0), 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, u.answered) AS "answeredCount", sum(u.cache_read_tokens) AS "cacheReadTokens", sum(u.cache_write_5m_tokens + u.cache_write_1h_tokens) AS "cacheWriteTokens", round(sumIf(u.prompt_cost, 1), 10) AS "promptCost", if(countIf((1) AND u.price_key != '' AND NOT u.unpriced) = 0, NULL, round(sumIf(u.prompt_tokens * u.input_rate - u.prompt_cost, 1), 10)) AS "cacheSavings" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.role = 'advisor') AND (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (countIf(c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) >= 3 OR (countIf((c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= 3) OR (c.cacheReadTokens = 0 AND c.cacheWriteTokens > 0)) >= 3 AND sum(c.cacheSavings) < 0)) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-huge-read
        title: Advisor prompt is too large
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: huge-read
        annotations:
          summary: '{{ $labels.service }}: a consultation read {{ printf "%.1f" $values.A.Value }} tokens; consultations over the limit cost {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }} in 24 hours.'
          description: Compact earlier with context_management, or set caching on the advisor tool.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-24h&to=now"
          runbook: docs/alerts.md#huge-read
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(max(c.promptTokens), 0)) AS "value", toFloat64(ifNull(sumIf(c.totalCost, c.promptTokens > 250000), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.promptTokens, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", u.unpriced OR u.status = 'incomplete' AS "isLowerBound", u.prompt_tokens AS "promptTokens", u.cost AS "totalCost" FROM steps(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), baseline = 'opus', prices = 'shared') AS u WHERE (u.lane = 1) AND (u.offer_known)) AS c WHERE 1 GROUP BY c.service HAVING (countIf(c.promptTokens > 250000) > 0) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(max(c.promptTokens), 0)) AS "value", toFloat64(ifNull(sumIf(c.totalCost, c.promptTokens > 250000), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.promptTokens, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", u.unpriced OR u.status = 'incomplete' AS "isLowerBound", u.prompt_tokens AS "promptTokens", u.cost AS "totalCost" FROM steps(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), baseline = 'opus', prices = 'shared') AS u WHERE (u.lane = 1) AND (u.offer_known)) AS c WHERE 1 GROUP BY c.service HAVING (countIf(c.promptTokens > 250000) > 0) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-slow-or-stalled
        title: Consultations are slow or interrupted
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: slow-or-stalled
        annotations:
          summary: '{{ $labels.service }}: pauses reach {{ printf "%.1f" $values.A.Value }} s (p95), or streams are interrupted during a pause; advice cost {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }} in 6 hours.'
          description: Set max_tokens on the advisor tool, and keep the client's stream idle timeout above the pause.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-6h&to=now"
          runbook: docs/alerts.md#slow-or-stalled
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 21600
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(greatest(0.001, ifNotFinite(quantileExactInclusiveArray(0.95)(c.pauseSeconds), 0)), 0)) AS "value", toFloat64(ifNull(sum(c.advisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(arrayMax(c.pauseSeconds), 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost", groupArrayIf(u.pause_ms / 1000, (u.answered AND u.pause_source = 'live') OR u.outcome = 'interrupted') AS "pauseSeconds", sumIf(u.consultations, u.outcome = 'interrupted') AS "interruptedCount" FROM steps(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), baseline = 'opus', prices = 'shared') AS u WHERE (u.lane = 1) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING ((quantileExactInclusiveArray(0.95)(c.pauseSeconds) > 120 AND sum(length(c.pauseSeconds)) >= 10) OR sum(c.interruptedCount) >= 3) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 21600
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(greatest(0.001, ifNotFinite(quantileExactInclusiveArray(0.95)(c.pauseSeconds), 0)), 0)) AS "value", toFloat64(ifNull(sum(c.advisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(arrayMax(c.pauseSeconds), 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost", groupArrayIf(u.pause_ms / 1000, (u.answered AND u.pause_source = 'live') OR u.outcome = 'interrupted') AS "pauseSeconds", sumIf(u.consultations, u.outcome = 'interrupted') AS "interruptedCount" FROM steps(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), baseline = 'opus', prices = 'shared') AS u WHERE (u.lane = 1) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING ((quantileExactInclusiveArray(0.95)(c.pauseSeconds) > 120 AND sum(length(c.pauseSeconds)) >= 10) OR sum(c.interruptedCount) >= 3) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-gone-quiet
        title: Advisor is enabled but never consulted
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: gone-quiet
        annotations:
          summary: '{{ $labels.service }}: {{ printf "%.1f" $values.A.Value }} calls costing {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }} had the advisor enabled in 24 hours, and none consulted it.'
          description: Tell the executor in its system prompt when to consult, or remove the advisor tool.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-24h&to=now"
          runbook: docs/alerts.md#gone-quiet
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.enabledCallCount), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.enabledCallCount, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.calls, u.offered AND u.status != 'failed') AS "enabledCallCount", sum(u.consultations) AS "consultationCount", round(sumIf(u.cost, 1), 10) AS "totalCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.consultationCount) = 0 AND sum(c.enabledCallCount) >= greatest(1, 2 * 50)) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.enabledCallCount), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.enabledCallCount, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.calls, u.offered AND u.status != 'failed') AS "enabledCallCount", sum(u.consultations) AS "consultationCount", round(sumIf(u.cost, 1), 10) AS "totalCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.consultationCount) = 0 AND sum(c.enabledCallCount) >= greatest(1, 2 * 50)) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-hitting-caps
        title: Consultations are hitting their caps
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: hitting-caps
        annotations:
          summary: '{{ $labels.service }}: {{ printf "%.1f" $values.A.Value }}% of consultations were rejected or truncated in 24 hours; advice cost {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }}.'
          description: Raise max_uses or max_tokens on the advisor tool, or tell the executor to consult less.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-24h&to=now"
          runbook: docs/alerts.md#hitting-caps
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(100 * (sum(c.cappedCount)) / nullIf(sum(c.consultationCount), 0), 0)) AS "value", toFloat64(ifNull(sum(c.advisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.cappedCount, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, u.outcome = 'max_uses_exceeded' OR u.outcome = 'truncated') AS "cappedCount", sum(u.consultations) AS "consultationCount", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.role = 'advisor') AND (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING ((sum(c.cappedCount)) / nullIf(sum(c.consultationCount), 0) > 0.1 AND sum(c.consultationCount) >= 10) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(100 * (sum(c.cappedCount)) / nullIf(sum(c.consultationCount), 0), 0)) AS "value", toFloat64(ifNull(sum(c.advisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.cappedCount, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, u.outcome = 'max_uses_exceeded' OR u.outcome = 'truncated') AS "cappedCount", sum(u.consultations) AS "consultationCount", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.role = 'advisor') AND (u.offer_known) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING ((sum(c.cappedCount)) / nullIf(sum(c.consultationCount), 0) > 0.1 AND sum(c.consultationCount) >= 10) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-self-advising
        title: A model is advising itself
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: self-advising
        annotations:
          summary: "{{ $labels.service }}: {{ printf \"%.1f\" $values.A.Value }} consultations costing {{ if gt $values.B.Value 0.0 }}at least {{ printf \"%.2f\" $values.B.Value }} USD{{ else }}an unknown amount{{ end }} went to the executor's own model in 24 hours."
          description: Change the advisor tool's model, or remove the tool.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-24h&to=now"
          runbook: docs/alerts.md#self-advising
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.consultationCount), 0)) AS "value", toFloat64(ifNull(sum(c.advisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.advisorCost, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.role = 'advisor') AND (u.offer_known) AND (u.advisor = u.executor) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.consultationCount) >= greatest(1, 3)) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.consultationCount), 0)) AS "value", toFloat64(ifNull(sum(c.advisorCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.advisorCost, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.consultations, NOT u.outcome = 'max_uses_exceeded') AS "consultationCount", round(sumIf(u.prompt_cost + u.output_cost, u.role = 'advisor'), 10) AS "advisorCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE (u.role = 'advisor') AND (u.offer_known) AND (u.advisor = u.executor) GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.consultationCount) >= greatest(1, 3)) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
      - uid: advisorscope-unpriced-model
        title: A model has no price
        condition: C
        for: 0s
        noDataState: OK
        execErrState: Error
        labels:
          severity: warning
          rule: unpriced-model
        annotations:
          summary: '{{ $labels.service }}: {{ printf "%.1f" $values.A.Value }} calls in 24 hours used a model with no price, so the spend is {{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }}.'
          description: The Data quality dashboard names the model. Add it under prices.models in the config file.
          worst_conversation: "{{ externalURL }}d/advisorscope-conversation?var-service={{ $labels.service | urlquery }}&from=now-24h&to=now"
          runbook: docs/alerts.md#unpriced-model
        data:
          - refId: A
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: A
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, value FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.unpricedCallCount), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.unpricedCallCount, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.calls, u.call_unpriced) AS "unpricedCallCount", round(sumIf(u.cost, 1), 10) AS "totalCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE 1 GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.unpricedCallCount) > 0) AND 1 ORDER BY service) WHERE isOngoing
          - refId: B
            datasourceUid: advisorscope
            relativeTimeRange:
              from: 86400
              to: 0
            model:
              refId: B
              editorType: sql
              pluginVersion: 4.20.0
              format: 1
              queryType: table
              rawSql: SELECT service, dollars FROM (SELECT CAST(c.service AS String) AS "service", toFloat64(ifNull(sum(c.unpricedCallCount), 0)) AS "value", toFloat64(ifNull(sum(c.totalCost), 0)) AS "dollars", max(c.isLowerBound) AS "isLowerBound", argMax(c.conversation, (c.conversation != '', ifNull(c.unpricedCallCount, 0), c.conversation)) AS "topConversation", ifNull(1, 0) AS "isOngoing" FROM (SELECT toString(u.service) AS "service", u.conversation AS "conversation", max(u.unpriced OR u.status = 'incomplete') AS "isLowerBound", sumIf(u.calls, u.call_unpriced) AS "unpricedCallCount", round(sumIf(u.cost, 1), 10) AS "totalCost" FROM switched_usage(from = toString(greatest(toDecimal64($__fromTime_ms, 3), 1000000800)), to = toString(greatest(toDecimal64($__toTime_ms, 3), 1000000800)), step = 3600, tagged = 1, baseline = 'opus', prices = 'shared') AS u WHERE 1 GROUP BY u.service, u.conversation) AS c WHERE 1 GROUP BY c.service HAVING (sum(c.unpricedCallCount) > 0) AND 1 ORDER BY service) WHERE isOngoing
          - refId: C
            datasourceUid: __expr__
            relativeTimeRange:
              from: 0
              to: 0
            model:
              refId: C
              type: threshold
              expression: A
              conditions:
                - evaluator:
                    type: gt
                    params:
                      - 0
deleteRules:
  - orgId: 1
    uid: advisorscope-budget-burn
  - orgId: 1
    uid: advisorscope-tag-budget-burn
