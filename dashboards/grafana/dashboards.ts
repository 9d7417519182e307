import {
  DashboardBuilder,
  DashboardCursorSync,
  DashboardLinkBuilder,
  DashboardLinkType,
  VariableRefresh,
  type Dashboard,
} from '@grafana/grafana-foundation-sdk/dashboard';
import { CONSULTATIONS_DASHBOARD } from '../definitions/consultations';
import { CONVERSATION_DASHBOARD } from '../definitions/conversation';
import { COST_DASHBOARD } from '../definitions/cost';
import { DATA_QUALITY_DASHBOARD } from '../definitions/data-quality';
import { EXPERIMENT_DASHBOARD } from '../definitions/experiment';
import { LATENCY_DASHBOARD } from '../definitions/latency';
import { OVERVIEW_DASHBOARD } from '../definitions/overview';
import type { DashboardDefinition } from '../definitions/types';
import { createPanelBuilder } from './panels';
import { createVariableBuilders } from './variables';

/** Every dashboard has this tag, and links to all dashboards that have it. */
const DASHBOARD_TAG = 'advisorscope';

/** Builds all dashboards in Grafana's classic JSON model. Both Grafana and the built-in viewer render them. */
export function buildDashboards(): Dashboard[] {
  return [
    OVERVIEW_DASHBOARD,
    CONSULTATIONS_DASHBOARD,
    LATENCY_DASHBOARD,
    COST_DASHBOARD,
    EXPERIMENT_DASHBOARD,
    CONVERSATION_DASHBOARD,
    DATA_QUALITY_DASHBOARD,
  ].map(buildDashboard);
}

function buildDashboard(definition: DashboardDefinition): Dashboard {
  const builder = new DashboardBuilder(definition.title)
    .uid(definition.uid)
    .description(definition.description)
    .tags([DASHBOARD_TAG])
    .readonly()
    .tooltip(DashboardCursorSync.Crosshair)
    .time({ from: 'now-7d', to: 'now' })
    .timezone('utc')
    .refresh('1m')
    .variables(createVariableBuilders(definition.variables ?? {}))
    .link(
      new DashboardLinkBuilder('advisorscope')
        .type(DashboardLinkType.Dashboards)
        .tags([DASHBOARD_TAG])
        .includeVars(true)
        .keepTime(true),
    );
  for (const [index, panel] of definition.panels.entries()) {
    const sourceIndex = definition.panels.findIndex(({ sql }) => sql === panel.sql);
    builder.withPanel(createPanelBuilder(panel, index + 1, sourceIndex + 1));
  }
  const dashboard = builder.build();

  // A data source variable that is never refreshed has no options, and the SDK has no setter for its `refresh`.
  const datasourceVariable = dashboard.templating.list![0]!;
  datasourceVariable.refresh = VariableRefresh.OnDashboardLoad;
  // The SDK's default `placement` would hide the links to the other dashboards in a menu.
  delete dashboard.links![0]!.placement;
  return dashboard;
}
