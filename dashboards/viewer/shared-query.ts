// Panels that share one query: each refers to the panel that runs it, and selects its own columns from the result.

import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import type { PanelData } from './protocol';

/** Returns the ID of the panel whose query supplies the data of `panel`. That may be `panel` itself. */
export function getSourcePanelId(panel: Panel): number {
  const target = panel.targets![0] as unknown as { panelId?: number };
  return target.panelId ?? panel.id!;
}

/** Selects and renames the columns of `data` as the panel's `organize` transformation does in Grafana. */
export function selectPanelColumns(panel: Panel, data: PanelData): PanelData {
  const transformation = panel.transformations?.find(({ id }) => id === 'organize');
  if (!transformation) return data;
  const { renameByName } = transformation.options as { renameByName: Record<string, string> };
  const isSelected = (_item: unknown, index: number): boolean => data.columns[index]!.name in renameByName;
  return {
    ...data,
    columns: data.columns.filter(isSelected).map((column) => ({ ...column, name: renameByName[column.name]! })),
    rows: data.rows.map((row) => row.filter(isSelected)),
  };
}
