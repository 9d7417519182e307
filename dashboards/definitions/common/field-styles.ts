// Colors, units and links for the `fields` of a panel. A field is Grafana's term for a result column.

import type { FieldSpec } from '../../grafana/panels';
import { buildDashboardLink } from '../../grafana/variables';
import { DASHBOARD_UID } from '../../types';

export const COLOR = {
  executor: '#4f8ff7',
  advisor: '#f5a142',
  baseline: '#8e95a3',
  other: '#a77bf3',
  good: '#3fb97f',
  bad: '#ee5d6c',
};

export const USD: FieldSpec = { unit: 'currencyUSD' };
export const SIGNED_USD: FieldSpec = { unit: 'currencyUSD', isSigned: true };
/** Displays a ratio as a percentage: 0.5 is 50%. */
export const PERCENT: FieldSpec = { unit: 'percentunit' };
export const WRAPPED_TEXT: FieldSpec = { isWrapped: true };
export const MILLISECONDS: FieldSpec = { unit: 'ms' };

/** The `fields` of a chart that has the series Executor and Advisor. */
export const ROLE_FIELDS = { Executor: { color: COLOR.executor }, Advisor: { color: COLOR.advisor } };

/** Grafana's data link variable for the URL-encoded value of the clicked table cell. */
export const CELL_VALUE = '${__value.raw:percentencode}';

/** Links a column of conversation IDs to the conversation dashboard. */
export const CONVERSATION_LINK: FieldSpec = {
  link: buildDashboardLink(DASHBOARD_UID.conversation, { conversation: CELL_VALUE }),
  width: 300,
};

/** Links a column of service names to the dashboard `dashboardUid`, filtered by the clicked service. */
export function createServiceLink(dashboardUid: string): FieldSpec {
  return { link: buildDashboardLink(dashboardUid, { service: CELL_VALUE }) };
}
