// The conversation dashboard: the calls and consultations of a single conversation, and the timeline of one call.

import { METRIC, SPEND } from '../../analysis/query/metrics';
import type { FieldSpec } from '../grafana/panels';
import { buildDashboardLink } from '../grafana/variables';
import { DASHBOARD_UID } from '../types';
import { CELL_VALUE, COLOR, MILLISECONDS, SIGNED_USD, USD } from './common/field-styles';
import {
  buildConversationNote,
  buildConversationStatQuery,
  CONSULTATIONS_QUERY,
  RUNNING_COST_QUERY,
  SUMMARY_QUERY,
  TURNS_QUERY,
  WATERFALL_QUERY,
} from './conversation-queries';
import type { DashboardDefinition } from './types';

/** Links a column of call IDs to this dashboard, with the clicked call selected. */
const CALL_LINK: FieldSpec = {
  link: buildDashboardLink(DASHBOARD_UID.conversation, {
    conversation: '${conversation:percentencode}',
    call: CELL_VALUE,
  }),
  width: 280,
};

export const CONVERSATION_DASHBOARD: DashboardDefinition = {
  uid: DASHBOARD_UID.conversation,
  title: 'Conversation details',
  description: 'What happened in each turn of a conversation?',
  variables: {
    conversation: { label: 'Conversation', description: 'costliest' },
    call: { label: 'Call', description: 'costliest' },
  },
  panels: [
    {
      kind: 'table',
      title: 'Conversation',
      description:
        'The selected conversation, or by default the costliest in the time range and filters. All of its calls are shown, regardless of the range and filters.',
      emptyMessage: 'Conversation not found.',
      width: 24,
      height: 4,
      sql: SUMMARY_QUERY,
      fields: { Conversation: { width: 300 }, Duration: MILLISECONDS },
    },
    {
      kind: 'stat',
      title: 'Spend',
      description: 'The cost of all priced iterations, plus tool fees.',
      width: 8,
      unit: 'currencyUSD',
      ...buildConversationStatQuery({ ...SPEND, 'tool fees': METRIC.toolCost }),
    },
    {
      kind: 'stat',
      title: 'Savings vs. baseline',
      description: 'An estimate. A negative value means that this conversation cost more than the baseline.',
      width: 8,
      ...buildConversationStatQuery({ estimate: METRIC.savings, baseline: METRIC.baselineCost }),
      fields: { estimate: SIGNED_USD, baseline: USD },
    },
    {
      kind: 'stat',
      title: 'Consultations',
      description: 'Failed consultations are included.',
      width: 8,
      ...buildConversationStatQuery({
        total: METRIC.consultations,
        answered: METRIC.answeredConsultations,
        failed: METRIC.failedConsultations,
      }),
    },
    buildConversationNote(),
    {
      kind: 'lines',
      title: 'Cumulative cost vs. baseline',
      description: 'Calls that have no baseline cost add their actual cost to both lines.',
      width: 12,
      unit: 'currencyUSD',
      sql: RUNNING_COST_QUERY,
      fields: { Spend: { color: COLOR.advisor }, Baseline: { color: COLOR.baseline } },
    },
    {
      kind: 'waterfall',
      title: 'Call waterfall',
      description:
        'The selected call, or by default the costliest. If the call was not streamed, its step timings are estimates.',
      emptyMessage: 'This conversation has no such call.',
      width: 12,
      sql: WATERFALL_QUERY,
    },
    {
      kind: 'table',
      title: 'Consultation details',
      description: 'The first 1,000 consultations. Open a call to see its waterfall.',
      width: 24,
      sql: CONSULTATIONS_QUERY,
      fields: { Call: CALL_LINK, Pause: MILLISECONDS, Cost: USD },
    },
    {
      kind: 'table',
      title: 'Turns',
      description:
        'A total row, then one row per call. Calls after the first 1,000 are summed in one row. Context is the size of the last prompt that the executor read.',
      width: 24,
      height: 12,
      sql: TURNS_QUERY,
      fields: { Call: CALL_LINK, Executor: USD, Advisor: USD, 'Tool fees': USD, Spend: USD },
    },
  ],
};
