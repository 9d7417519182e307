import type { PanelSpec } from '../grafana/panels';
import type { VariableSpec } from '../grafana/variables';

/** The declarative description of a dashboard, from which grafana/dashboards.ts builds the Grafana JSON. */
export interface DashboardDefinition {
  uid: string;
  title: string;
  /** The viewer shows this as the page heading. */
  description: string;
  /** Variables of this dashboard only, by name. They follow the variables that all dashboards share. */
  variables?: Record<string, VariableSpec>;
  /** In layout order. A panel's ID is its index plus 1. */
  panels: PanelSpec[];
}
